"""`precision` rounds the inputs of the clients' products, and nothing else."""

import numpy as np
import pytest

import fedreg
from fedreg.errors import NotOnBackend
from tests.toys import examples, run, task_of

X = 1 + 2**-7 + 2**-10 + 2**-13
"""TF32 has 10 bits after the point, and bfloat16 has 7."""


def build(backend, **options):
    rows = examples([X], clients=[0])
    init = {"dense0/kernel": np.zeros((1, 2)), "dense0/bias": np.zeros(2)}
    algorithm = fedreg.get("fedavg", backend, model="linear", client_lr=1, init=init, **options)
    return algorithm.build(task_of(rows, rows))


@pytest.mark.slow_except("lanes")
@pytest.mark.parametrize("execution", ["lanes", "vectorized"])
@pytest.mark.parametrize(
    ("backend", "precision", "seen"),
    [
        ("jax", "tf32", 1 + 2**-7 + 2**-10),
        ("jax", "bfloat16", 1 + 2**-7),
        ("tf", "bfloat16", 1 + 2**-7),
        ("torch", "bfloat16", 1 + 2**-7),
    ],
)
def test_a_step_sees_rounded_inputs_and_the_score_does_not(backend, precision, seen, execution):
    process = build(backend, precision=precision, execution=execution)
    state, _ = run(process)
    # Both classes start at 1/2, so the step is half the input.
    assert np.asarray(state.weights["dense0/kernel"]).tolist() == [[seen / 2, -seen / 2]]
    assert process.evaluate(state)["loss"] == pytest.approx(np.log1p(np.exp(-seen * X - 1)), 2e-6)
    assert process.runtime["precision"] == precision


def test_the_default_is_float32(backend):
    process = build(backend)
    assert np.asarray(run(process)[0].weights["dense0/kernel"]).tolist() == [[X / 2, -X / 2]]
    assert process.runtime["precision"] == "float32"


def test_a_back_end_that_lacks_one_says_so():
    with pytest.raises(
        NotOnBackend, match=r"precision=tf32 on a CPU\. It has float32 and bfloat16"
    ):
        build("tf", precision="tf32")
