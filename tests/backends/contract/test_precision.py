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


SEEN = {"float32": X, "tf32": 1 + 2**-7 + 2**-10, "bfloat16": 1 + 2**-7}


@pytest.mark.parametrize(
    ("precision", "execution"),
    [("float32", "lanes"), ("tf32", "lanes"), ("bfloat16", "lanes"), ("bfloat16", "vectorized")],
)
def test_a_step_sees_rounded_inputs_and_the_score_does_not(backend, precision, execution):
    has = {"jax": [*SEEN], "tff": ["float32"]}.get(backend, ["float32", "bfloat16"])
    if precision not in has:
        message = rf"precision={precision} on a CPU\. It has {' and '.join(has)}"
        with pytest.raises(NotOnBackend, match=message):
            build(backend, precision=precision)
        return
    chosen = {} if precision == "float32" else {"precision": precision}
    process, seen = build(backend, execution=execution, **chosen), SEEN[precision]
    state, _ = run(process)
    # Both classes start at 1/2, so the step is half the input.
    assert np.asarray(state.weights["dense0/kernel"]).tolist() == [[seen / 2, -seen / 2]]
    assert process.evaluate(state)["loss"] == pytest.approx(np.log1p(np.exp(-seen * X - 1)), 2e-6)
    assert process.runtime["precision"] == precision
