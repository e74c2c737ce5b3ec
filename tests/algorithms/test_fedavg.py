import numpy as np
import pytest

import fedreg
from fedreg.protocol import Model
from fedreg_standard import LocalSGD
from tests.toys import (
    assert_close,
    examples,
    random_task,
    run,
    softmax_sgd,
    task_of,
)


def test_a_clients_update_is_the_same_after_another_client(quickest):
    options = {"client_momentum": 0.9, "batch_size": 4, "weighting": "uniform", "dropout": 0.3}
    algorithm = fedreg.get("fedavg", quickest, hidden=5, execution="sequential", **options)
    process = algorithm.build(random_task([17, 9]))
    start = process.initialize()
    a, b, both = (process.next(start, ids)[0].weights for ids in ([0], [1], [0, 1]))
    assert_close(both, {name: (a[name] + b[name]) / 2 for name in a}, 1e-6)


def test_one_full_batch_a_client_is_centralized_gradient_descent(quickest):
    task = random_task([3, 20, 8])
    process = fedreg.get("fedavg", quickest, model="linear", batch_size="all").build(task)
    x, y = task.dataset.train.columns.values()
    expected = softmax_sgd(process.initialize().weights, x, y, 31, 4, 0.1, 0, 0)
    assert_close(run(process, 4)[0].weights, expected)


def test_weighting_by_a_function_of_the_metrics(quickest):
    def squared(metrics):
        return metrics["examples"] ** 2

    process = fedreg.get("fedavg", quickest, model="linear", weighting=squared).build(
        random_task([1, 3])
    )
    start = process.initialize()
    a, b, both = (process.next(start, ids)[0].weights for ids in ([0], [1], [0, 1]))
    assert_close(both, {name: 0.1 * a[name] + 0.9 * b[name] for name in a}, 1e-6)


def test_a_client_without_rows_is_never_called(quickest):
    task = task_of(examples([1, 2, 3, 4, 5], [1] * 5), clients=3, alpha=1e-4, min_client_size=0)
    process = fedreg.get("fedavg", quickest, model="linear", clients_per_round=3).build(task)
    _, metrics = process.next(process.initialize())
    assert (len(process.client_ids), metrics["clients"], metrics["updates"]) == (1, 1, 1)


@pytest.mark.parametrize("weighting", ["examples", "uniform"])
def test_a_client_without_a_step_weighs_nothing(quickest, weighting):
    train = examples([1, 2, 3, 4, 5], [1] * 5, [*"aaaab"])
    options = {"hidden": 2, "batch_norm": True, "weighting": weighting, "server_momentum": 0.9}
    process = fedreg.get("fedavg", quickest, **options).build(task_of(train))
    state, metrics = process.next(start := process.initialize())
    assert_close(state.weights, process.next(start, ["a"])[0].weights, 0)
    assert (metrics["updates"], metrics["dropped"], state.counters["num_empty_updates"]) == (
        1,
        0,
        1,
    )
    after, metrics = process.next(state, ["b"])
    assert_close(after.weights, state.weights, 0)
    assert_close(after.server, state.server, 0)
    assert after.counters["num_empty_rounds"] == 1
    assert "train_loss" not in metrics


def test_a_nan_in_one_clients_data_drops_only_that_client(quickest):
    task = task_of(examples([np.nan, 1, 2, 3], [0, 1, 0, 1], clients=[0, 1, 1, 1]))
    process = fedreg.get("fedavg", quickest, hidden=3, batch_size=2).build(task)
    state, metrics = run(process)
    assert_close(state.weights, process.next(process.initialize(), [1])[0].weights, 0)
    assert metrics["dropped"] == 1
    assert np.isfinite(metrics["train_loss"])


class LocalBias(Model):
    def init(self, data, rng):
        return {"shared": 0.0, "own": 0.0}

    def kind(self, name):
        return "local" if name == "own" else "trainable"

    def apply(self, ctx, weights, batch, training):
        return weights["shared"] + weights["own"] - batch["x"][:, 0], {}

    def loss(self, ctx, outputs, batch):
        return outputs**2 / 2

    def metrics(self, ctx):
        return {"error": lambda outputs, batch: ctx.xp.abs(outputs)}


def test_local_weights_stay_with_their_client_under_a_users_loss_and_metric(quickest):
    train = examples([4, -2], clients=["a", "b"])
    process = fedreg.get("fedavg", quickest, model=LocalBias(), client_lr=0.5).build(
        task_of(train, train)
    )
    state, metrics = run(process, 2)
    # Round 1: a moves both weights by 2 and b by -1, so shared = 0.5. Round 2: by 0.75 and -0.75.
    assert_close(state.weights, {"shared": 0.5})
    assert {id: float(kept["own"]) for id, kept in state.clients.items()} == {"a": 2.75, "b": -1.75}
    assert (metrics["train_error"], metrics["bytes_up"], metrics["bytes_down"]) == (1.5, 8, 8)
    with pytest.raises(fedreg.InputError, match="local weights"):
        process.evaluate(state)


def test_a_subclasss_state_cannot_pass_for_the_weights(quickest):
    class Unwrapped(LocalSGD):
        def init(self, ctx, weights):
            return weights

    algorithm = fedreg.get("fedavg", quickest, model="linear", client_update=Unwrapped())
    with pytest.raises(fedreg.PartError, match="Keep yours beside it"):
        algorithm.build(random_task([2]))
