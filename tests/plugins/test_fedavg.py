import numpy as np
import pytest

import fedreg
from fedreg.protocol import Model
from fedreg_standard import LocalSGD
from tests.toys import EveryKind, assert_close, assert_matches, examples, random_task, run, task_of

pytestmark = pytest.mark.slow_on("jax")


@pytest.mark.slow_except("tf.*lanes|-fedavg-(lanes|sequential|vectorized)")
@pytest.mark.parametrize("execution", ["lanes", "sequential", "vectorized"])
@pytest.mark.parametrize("name", ["fedavg", "fedavg-uniform", "fedavg-momentum"])
def test_matches_tensorflow_federated(backend, name, execution):
    assert_matches(name, backend, execution=execution)


def softmax_sgd(weights, x, y, batch_size, epochs, lr, momentum, decay, steps=None):
    """Softmax regression in NumPy, with no padding anywhere."""
    w = np.vstack([weights["dense0/kernel"], weights["dense0/bias"]]).astype(float)
    x, velocity = np.hstack([x, np.ones((len(x), 1))]), 0
    for start in (list(range(0, len(x), batch_size)) * epochs)[:steps]:
        rows, labels = x[start : start + batch_size], y[start : start + batch_size]
        chances = np.exp(rows @ w) / np.exp(rows @ w).sum(axis=1, keepdims=True)
        gradient = rows.T @ (chances - np.eye(w.shape[1])[labels]) / len(rows) + decay * w
        velocity = momentum * velocity + gradient
        w = w - lr * velocity
    return {"dense0/kernel": w[:-1], "dense0/bias": w[-1]}


@pytest.mark.parametrize("steps", [None, 3])
def test_padding_moves_nothing_and_each_example_counts_once_an_epoch(backend, steps):
    sizes = [1, 31, 32, 33]
    task = random_task(sizes)
    options = {"batch_size": 32, "epochs": 2, "client_momentum": 0.9, "weight_decay": 0.01}
    algorithm = fedreg.get("fedavg", backend, model="linear", shuffle=False, steps=steps, **options)
    process = algorithm.build(task)
    start, train = process.initialize(), task.dataset.train
    for client, size in enumerate(sizes):
        state, _ = process.next(start, [client])
        x, y = (train.columns[name][train.clients == client] for name in "xy")
        assert_close(state.weights, softmax_sgd(start.weights, x, y, 32, 2, 0.1, 0.9, 0.01, steps))
        assert state.counters["num_train_examples"] == (65 if steps and size == 33 else 2 * size)


def test_a_clients_update_is_the_same_after_another_client(backend):
    options = {"client_momentum": 0.9, "batch_size": 4, "weighting": "uniform", "dropout": 0.3}
    algorithm = fedreg.get("fedavg", backend, hidden=5, execution="sequential", **options)
    process = algorithm.build(random_task([17, 9]))
    start = process.initialize()
    a, b, both = (process.next(start, ids)[0].weights for ids in ([0], [1], [0, 1]))
    assert_close(both, {name: (a[name] + b[name]) / 2 for name in a}, 1e-6)


def test_one_full_batch_a_client_is_centralized_gradient_descent(backend):
    task = random_task([3, 20, 8])
    process = fedreg.get("fedavg", backend, model="linear", batch_size="all").build(task)
    x, y = task.dataset.train.columns.values()
    expected = softmax_sgd(process.initialize().weights, x, y, 31, 4, 0.1, 0, 0)
    assert_close(run(process, 4)[0].weights, expected)


def test_weighting_by_a_function_of_the_metrics(backend):
    def squared(metrics):
        return metrics["examples"] ** 2

    process = fedreg.get("fedavg", backend, model="linear", weighting=squared).build(
        random_task([1, 3])
    )
    start = process.initialize()
    a, b, both = (process.next(start, ids)[0].weights for ids in ([0], [1], [0, 1]))
    assert_close(both, {name: 0.1 * a[name] + 0.9 * b[name] for name in a}, 1e-6)


def test_a_client_without_rows_is_never_called(backend):
    task = task_of(examples([1, 2, 3, 4, 5], [1] * 5), clients=3, alpha=1e-4, min_client_size=0)
    process = fedreg.get("fedavg", backend, model="linear", clients_per_round=3).build(task)
    _, metrics = process.next(process.initialize())
    assert (len(process.client_ids), metrics["clients"], metrics["updates"]) == (1, 1, 1)


@pytest.mark.parametrize("weighting", ["examples", "uniform"])
def test_a_client_without_a_step_weighs_nothing(backend, weighting):
    train = examples([1, 2, 3, 4, 5], [1] * 5, [*"aaaab"])
    options = {"hidden": 2, "batch_norm": True, "weighting": weighting, "server_momentum": 0.9}
    process = fedreg.get("fedavg", backend, **options).build(task_of(train))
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


def test_a_nan_in_one_clients_data_drops_only_that_client(backend):
    task = task_of(examples([np.nan, 1, 2, 3], [0, 1, 0, 1], clients=[0, 1, 1, 1]))
    process = fedreg.get("fedavg", backend, hidden=3, batch_size=2).build(task)
    state, metrics = run(process)
    assert_close(state.weights, process.next(process.initialize(), [1])[0].weights, 0)
    assert metrics["dropped"] == 1
    assert np.isfinite(metrics["train_loss"])


def test_statistics_are_averaged_unpadded_and_pass_no_optimizer(backend):
    a, b = 0.1**0.5, 0.15**0.5  # Both (-a, a) and (-b, 0, b) have the variance 0.1.
    task = task_of(examples([-a, a, -b, 0, b], clients=[0, 0, 1, 1, 1]))
    options = {"server_momentum": 0.9, "server_lr": 2, "weight_decay": 0.1, "epochs": 2}
    process = fedreg.get("fedavg", backend, model=EveryKind(), **options).build(task)
    weights = run(process, 3)[0].weights
    assert float(weights["variance"]) == pytest.approx(0.1, abs=1e-6)
    assert np.asarray(weights["frozen"]).tolist() == [3, 3]
    assert np.asarray(weights["batches"]).dtype == np.int32
    assert int(weights["batches"]) == 6
    assert not np.allclose(weights["w"], 1)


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


def test_local_weights_stay_with_their_client_under_a_users_loss_and_metric(backend):
    train = examples([4, -2], clients=["a", "b"])
    process = fedreg.get("fedavg", backend, model=LocalBias(), client_lr=0.5).build(
        task_of(train, train)
    )
    state, metrics = run(process, 2)
    # Round 1: a moves both weights by 2 and b by -1, so shared = 0.5. Round 2: by 0.75 and -0.75.
    assert_close(state.weights, {"shared": 0.5})
    assert {id: float(kept["own"]) for id, kept in state.clients.items()} == {"a": 2.75, "b": -1.75}
    assert (metrics["train_error"], metrics["bytes_up"], metrics["bytes_down"]) == (1.5, 8, 8)
    with pytest.raises(fedreg.InputError, match="local weights"):
        process.evaluate(state)


def test_a_subclasss_state_cannot_pass_for_the_weights(backend):
    class Unwrapped(LocalSGD):
        def init(self, ctx, weights):
            return weights

    algorithm = fedreg.get("fedavg", backend, model="linear", client_update=Unwrapped())
    with pytest.raises(fedreg.PartError, match="Keep yours beside it"):
        algorithm.build(random_task([2]))


@pytest.mark.slow
def test_a_chain_of_additions_gives_the_same_bits_on_every_build(backend):
    class Chained(LocalSGD):
        def gradients(self, ctx, broadcast, carry, batch):
            slopes, forward = super().gradients(ctx, broadcast, carry, batch)
            start, now = broadcast.weights, carry.trained
            pulled = {k: g - 0.01 * start[k] + 0.1 * (now[k] - start[k]) for k, g in slopes.items()}
            return pulled, forward

    algorithm = fedreg.get("fedavg", backend, model="linear", client_update=Chained(), batch_size=2)
    ends = [run(algorithm.build(random_task([40] * 4, (64,))), 3)[0] for _ in range(6)]
    assert len({np.asarray(end.weights["dense0/kernel"]).tobytes() for end in ends}) == 1
