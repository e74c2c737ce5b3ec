import types

import numpy as np
import pytest

import fedreg
from fedreg.protocol import Aggregate
from fedreg_standard.algorithms.flars import FlarsServer
from tests.toys import assert_close, examples, random_task, run, task_of


def server_step(w, g, n, private=False, **options):
    ctx = types.SimpleNamespace(xp=np, private=private)
    aggregate = Aggregate({"w": -g}, {"norm/w": w.dtype.type(n)}, 1)
    return FlarsServer(**options).apply(ctx, {"w": w}, {"w": np.zeros_like(w)}, aggregate)


@pytest.mark.parametrize("momentum", [0, 0.9])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-6), (np.float64, 1e-14)])
class TestByHand:
    def test_one_step(self, dtype, tolerance, momentum):
        ones = np.ones((3, 3), dtype)
        options = {"server_lr": 0.1, "eeta": 0.1, "epsilon": 1e-5, "server_momentum": momentum}
        output, v = server_step(ones, ones, 3, **options), -0.1 * 0.1 * 3 / (3 + 1e-5)
        assert output.weights["w"].dtype == dtype
        assert_close(output.state, {"w": v * ones}, tolerance)
        assert_close(output.weights, {"w": (1 + v) * ones}, tolerance)

    def test_a_tiny_gradient_caps_the_rate(self, dtype, tolerance, momentum):
        ones = np.ones((3, 3), dtype)
        output = server_step(ones, 1e-4 * ones, 3e-4, server_momentum=momentum)
        assert output.metrics == {"rate/w": 1}
        assert_close(output.weights, {"w": (1 - 1e-4) * ones}, tolerance)


@pytest.mark.parametrize(("norm", "private"), [(-2, True), (1e-9, True), (0, True), (-2, False)])
def test_a_noised_norm_is_at_least_that_of_the_mean_gradient(norm, private):
    output = server_step(np.full(4, 1.0), np.full(4, 5.0), norm, private)
    assert output.metrics["rate/w"] == pytest.approx(0.01 * 2 / 10)


def test_a_zero_bias_moves_at_the_full_rate_and_the_rates_are_reported(quickest):
    process = fedreg.get("flars", quickest, model="linear").build(random_task([5, 9]))
    state, metrics = run(process)
    assert metrics["server_rate/dense0/bias"] == 1
    assert 0 < metrics["server_rate/dense0/kernel"] < 1
    assert np.all(np.asarray(state.weights["dense0/bias"]) != 0)


def test_an_infinite_update_twice_changes_nothing(quickest):
    task = task_of(examples([np.inf, 1], [0, 1], clients=["bad", "good"]))
    process = fedreg.get("flars", quickest, hidden=3).build(task)
    state = start = process.next(process.initialize(), ["good"])[0]
    for _ in range(2):
        state, metrics = process.next(state, ["bad"])
    assert metrics["dropped"] == 1
    assert_close(state.weights, start.weights, 0)
    assert_close(state.server, start.server, 0)


def test_the_server_names_the_client_update_that_it_needs(quickest):
    algorithm = fedreg.get("flars", quickest, client_update="local-sgd", hidden=2)
    process = algorithm.build(random_task([3]))
    with pytest.raises(fedreg.InputError, match="flars-client"):
        run(process)
