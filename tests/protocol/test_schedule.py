import types

import numpy as np
import pytest

import fedreg
from fedreg.protocol import Schedule
from fedreg.registry import catalog
from tests.toys import Quadratic, holding, random_task, run, toy


@pytest.mark.parametrize(
    ("text", "factors"),
    [
        ("constant", [1, 1, 1, 1, 1]),
        ("from:3:0.5", [1, 1, 0.5, 0.5, 0.5]),
        ("step:2:0.1", [1, 1, 0.1, 0.1, 0.01]),
        ("exponential:0.5", [1, 0.5, 0.25, 0.125, 0.0625]),
        ("cosine:3", [1, 0.75, 0.25, 0, 0]),
        ("inverse-sqrt", [1, 2**-0.5, 3**-0.5, 0.5, 5**-0.5]),
        ("warmup:4", [0.25, 0.5, 0.75, 1, 1]),
        (" Warmup:2 + from:4:1e+1", [0.5, 1, 1, 10, 10]),
    ],
)
def test_the_factors(quickest, text, factors):
    xp = catalog.load().find("backend", quickest).load().xp
    contexts = [types.SimpleNamespace(xp=xp, round=xp.asarray(round)) for round in range(1, 6)]
    rates = [float(Schedule(text).apply(ctx, 2.0)) for ctx in contexts]
    np.testing.assert_allclose(rates, 2 * np.array(factors), atol=1e-6)


@pytest.mark.parametrize(
    "text",
    ["cosine", "cosine:0", "cosine:1.5", "cos:3", "step:5", "from:2:-1", "from:2:nan", "", 3],
)
def test_a_bad_schedule_is_refused_with_the_forms(text):
    with pytest.raises(fedreg.InputError, match=r"client_lr_schedule=.*cosine:ROUNDS"):
        fedreg.get("fedavg", client_lr_schedule=text)


def test_a_client_first_sampled_late_gets_the_rounds_rate_in_a_new_process(quickest):
    options = {"model": Quadratic(), "client_lr": 0.5, "client_lr_schedule": "from:5:0.5"}
    task = holding(early=[0], late=[8])
    first, second = (fedreg.get("fedavg", quickest, **options).build(task) for _ in range(2))
    state, _ = first.next(first.initialize(), ["early"])
    compile_s = first.compile_s
    for _ in range(6):
        state, _ = first.next(state, ["early"])
    assert first.compile_s == compile_s
    assert float(second.next(state, ["late"])[0].weights["w"]) == 0.25 * 8


def test_the_servers_rate_follows_its_schedule(quickest):
    state, _ = run(toy(quickest, holding(a=[8]), server_lr_schedule="step:2:0.5"), 5)
    assert float(state.weights["w"]) == 8 + 8 + 4 + 4 + 2


@pytest.mark.parametrize(
    ("algorithm", "rate"),
    [
        ("flars", "server_lr"),
        ("fedadam", "server_lr"),
        ("fedsgd", "client_lr"),
        ("scaffold", "client_lr"),
    ],
)
def test_a_rate_that_has_fallen_to_zero_moves_nothing(quickest, algorithm, rate):
    options = {"model": "linear", f"{rate}_schedule": "cosine:1"}
    options |= {"server_momentum": 0} if algorithm == "flars" else {}
    process = fedreg.get(algorithm, quickest, **options).build(random_task([5, 9]))
    moved, _ = run(process)
    still, metrics = process.next(moved)
    assert metrics["updates"] == 2
    assert np.asarray(moved.weights["dense0/bias"]).any()
    np.testing.assert_allclose(
        still.weights["dense0/bias"], moved.weights["dense0/bias"], atol=1e-7
    )
