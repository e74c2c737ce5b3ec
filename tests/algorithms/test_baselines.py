"""FedSGD, the adaptive servers, FedProx and SCAFFOLD."""

import numpy as np
import pytest

import fedreg
from tests.toys import (
    Quadratic,
    assert_close,
    examples,
    holding,
    rated,
    ratings_task,
    run,
    task_of,
)


def test_fedsgd_with_all_clients_is_gradient_descent(quickest):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(221, 4)), rng.integers(3, size=221)
    task = task_of(examples(x, y, np.repeat([0, 1, 2], [1, 70, 150])), classes=3)
    options = {"model": "linear", "client_lr": 0.5, "weight_decay": 0.1}
    process = fedreg.get("fedsgd", quickest, **options).build(task)
    kernel, bias = np.float64(process.initialize().weights["dense0/kernel"]), np.zeros(3)
    for _ in range(3):
        odds = np.exp(x @ kernel + bias)
        error = (odds / odds.sum(axis=1, keepdims=True) - np.eye(3)[y]) / len(x)
        kernel = kernel - 0.5 * (x.T @ error + 0.1 * kernel)
        bias = bias - 0.5 * (error.sum(axis=0) + 0.1 * bias)
    assert_close(run(process, 3)[0].weights, {"dense0/kernel": kernel, "dense0/bias": bias})


@pytest.mark.parametrize("option", ["batch_size", "epochs", "steps", "client_momentum"])
def test_no_option_turns_fedsgd_into_fedavg(option):
    with pytest.raises(fedreg.InputError, match=f"{option} fits no run here"):
        fedreg.get("fedsgd", "torch", **{option: 2}).build(holding(a=[1]))


def scaffold(backend, task, **options):
    options = {"model": Quadratic(), "client_lr": 0.5, "batch_size": 1} | options
    return fedreg.get("scaffold", backend, **options).build(task)


def figures(state):
    controls = {id: float(kept["control"]["w"]) for id, kept in state.clients.items()}
    return float(state.weights["w"]), float(state.server["control"]["w"]), controls


@pytest.mark.parametrize("aggregator", ["mean", "median"])
def test_scaffold_by_hand(quickest, aggregator):
    task = holding(a=[4, 4], b=[-2], c=[8, 8], idle=[0])
    process = scaffold(quickest, task, aggregator=aggregator)
    # a goes 0, 2, 3 and b goes 0, -1. Their controls are -3 / (2 * 0.5) and 1 / 0.5.
    state, metrics = process.next(process.initialize(), ["a", "b"])
    assert figures(state) == (1, (-3 + 2) / 4, {"a": -3, "b": 2})
    assert (metrics["bytes_up"], metrics["bytes_down"]) == (16, 16)
    # a's gradient gains -0.25 + 3, so it goes 1, 1.125, 1.1875. c's gains -0.25: 1, 4.625, 6.4375.
    state, _ = process.next(state, ["a", "c"])
    controls = {"a": -3 + 0.25 - 0.1875, "b": 2, "c": 0.25 - 5.4375}
    assert figures(state) == ((1.1875 + 6.4375) / 2, sum(controls.values()) / 4, controls)


def test_scaffolds_control_stays_the_clients_mean_when_some_fail(quickest):
    task = holding(a=[4, 4, 1], b=[-2], c=[8, 7], d=[np.nan], e=[3])
    faults = {"client_dropout": 0.3, "sampling": "poisson", "clients_per_round": 3}
    state, _ = run(scaffold(quickest, task, client_momentum=0.5, **faults), 12)
    _, shared, controls = figures(state)
    assert state.counters["num_absent_clients"] and state.counters["num_dropped_updates"]
    assert shared == pytest.approx(sum(controls.values()) / 5, abs=1e-5)


def test_scaffold_reaches_the_optimum_that_fedavg_drifts_from(quickest):
    task = holding(a=[0] * 8, b=[6])
    options = {"model": Quadratic(), "client_lr": 0.1, "batch_size": 1, "weighting": "uniform"}
    drifted, _ = run(fedreg.get("fedavg", quickest, **options).build(task), 60)
    corrected, _ = run(scaffold(quickest, task, **options), 60)
    assert float(drifted.weights["w"]) == pytest.approx(0.6 / (1.1 - 0.9**8), abs=1e-4)
    assert float(corrected.weights["w"]) == pytest.approx(3, abs=1e-4)


@pytest.mark.parametrize("swap", [{"server_update": "server-sgd"}, {"client_update": "local-sgd"}])
def test_half_of_scaffold_is_refused(quickest, swap):
    with pytest.raises(fedreg.InputError, match=r"scaffold-\w+ needs the control"):
        run(scaffold(quickest, holding(a=[1]), **swap))


@pytest.mark.parametrize("name", ["fedsgd", "fedprox", "scaffold"])
def test_local_weights_stay_on_their_client(quickest, name):
    task = ratings_task(rated([0, 0, 1], [0, 1, 2], [5, 3, 1]))
    state, _ = run(fedreg.get(name, quickest, factors=2).build(task), 2)
    assert state.weights.keys() == {"items/embedding"}
    assert "user/embedding" in repr(state.clients["0"])
