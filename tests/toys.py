"""Tiny tasks and parts, whose results can be worked out by hand. They run on every back end."""

import json
from pathlib import Path

import numpy as np

import fedreg
from fedreg import tree
from fedreg.data.clients import federate
from fedreg.engine.executors.stacks import on_host
from fedreg.protocol import (
    ClientOutput,
    ClientUpdate,
    Dataset,
    DataSpec,
    Examples,
    Mean,
    Model,
    Phase,
    ServerOutput,
    ServerUpdate,
    Task,
)
from fedreg.registry import catalog
from fedreg_standard.tasks.generation import Generative
from fedreg_standard.tasks.ratings import RatingsTask


def task_of(train, test=None, classes=2, **options):
    """Return a task of two `Examples`, which no reader has checked."""

    class Given(Task):
        holdout, keep_copies = "none", True

        def read(self):
            return Dataset(DataSpec(train.columns["x"].shape[1:], classes), train, test)

    return Given(**options)


def examples(x, y=None, clients=None):
    x = np.asarray(x, np.float32)
    x = x[:, None] if x.ndim == 1 else x
    y = np.zeros(len(x), np.int32) if y is None else np.asarray(y, np.int32)
    return Examples({"x": x, "y": y}, None if clients is None else np.asarray(clients))


def rated(users, items, ratings):
    columns = {"item": np.asarray(items, np.int32), "y": np.asarray(ratings, np.float32)}
    return Examples(columns, np.asarray(users))


def ratings_task(train, test=None, items=9):
    class Given(RatingsTask):
        holdout, keep_copies = "none", True

        def read(self):
            return Dataset(DataSpec((), items=items), train, test)

    return Given()


def holding(**values):
    """Return a task in which each named client holds some numbers."""
    owners = [name for name, held in values.items() for _ in held]
    return task_of(examples(np.concatenate(list(values.values())), clients=owners))


def random_task(sizes, shape=(4,), classes=3, **options):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(sum(sizes), *shape)), rng.integers(classes, size=sum(sizes))
    train = examples(x, y, np.repeat(np.arange(len(sizes)), sizes))
    return task_of(train, examples(x[:7], y[:7]), classes, **options)


def token_task(sizes, by_token=True):
    """Return texts of 2 to 6 ids below 7. The test texts are the training ones."""
    rng, count = np.random.default_rng(0), sum(sizes)
    is_real = np.arange(6) < rng.integers(2, 7, (count, 1))
    x, y = rng.integers(1, 7, (2, count, 6))
    columns = {"x": x * is_real, "y": np.where(is_real, y, -1) if by_token else y[:, 0]}
    rows = Examples(columns, np.repeat(np.arange(len(sizes)), sizes))

    class Given(Task):
        keep_copies = True

        def read(self):
            return Dataset(DataSpec((6,), 7, vocab_size=7, has_token_labels=by_token), rows, rows)

    return Given()


class OneWeight(Model):
    def init(self, data, rng):
        return {"w": np.zeros(())}


class Quadratic(OneWeight):
    """The loss is (w - x)^2 / 2, so the gradient is w - x."""

    def apply(self, ctx, weights, batch, training):
        return weights["w"] - batch["x"][:, 0], {}

    def loss(self, ctx, outputs, batch):
        return outputs * outputs / 2

    def metrics(self, ctx):
        return {}


class EveryKind(Model):
    """Its statistic is the batch's plain variance, which any padding would change."""

    def init(self, data, rng):
        return {"w": np.ones(2), "frozen": np.full(2, 3.0), "variance": 1.0, "batches": 0}

    def kind(self, name):
        return {"w": "trainable", "frozen": "frozen"}.get(name, "statistic")

    def apply(self, ctx, weights, batch, training):
        statistics = {"variance": ctx.xp.std(batch["x"]) ** 2, "batches": weights["batches"] + 1}
        return batch["x"] * weights["w"] * weights["frozen"], statistics


class SendMean(ClientUpdate):
    """Sends the mean of the client's numbers as its delta, weighted by how many there are."""

    batch_size: int = 32

    def phases(self, ctx):
        return [Phase("train", self.batch_size)]

    def begin(self, ctx, broadcast, state):
        return Mean(0.0, 0.0)

    def step(self, ctx, broadcast, carry, batch):
        total = ctx.xp.sum(batch["x"][:, 0] * batch["mask"])
        return Mean(carry.total + total, carry.examples + ctx.xp.sum(batch["mask"]))

    def end(self, ctx, broadcast, carry):
        mean = carry.total / ctx.xp.maximum(carry.examples, 1)
        return ClientOutput({"w": mean}, carry.examples, {"x": carry})


def toy(backend, task, seed=0, **options):
    """Build a process around `SendMean`, with every client in every round."""
    defaults = {"model": OneWeight(), "client_update": SendMean(), "clients_per_round": "all"}
    return fedreg.get("fedavg", backend=backend, **defaults | options).build(task, seed=seed)


class SendRow(SendMean):
    """Sends the client's row, as the weight `w` and the extra `tail`, weighted by its size."""

    def begin(self, ctx, broadcast, state):
        return ctx.xp.zeros(ctx.data.input_shape), 0.0

    def step(self, ctx, broadcast, carry, batch):
        return batch["x"][0], carry[1] + ctx.xp.sum(batch["mask"])

    def end(self, ctx, broadcast, carry):
        row, examples = carry
        return ClientOutput({"w": row[:-1]}, examples, extras={"tail": row[-1]})


class Row(Model):
    def init(self, data, rng):
        return {"w": np.zeros(data.input_shape[0] - 1)}


class ShowAggregate(ServerUpdate):
    def apply(self, ctx, weights, state, aggregate):
        return ServerOutput(aggregate.delta, metrics=aggregate.extras)


def sending(backend, rows, sizes=None, **options):
    """Build a process in which client `i` sends `rows[i]`, with the weight `sizes[i]`."""
    owners = np.repeat(np.arange(len(rows)), sizes or 1)
    task = task_of(examples(np.float32(rows)[owners], clients=owners))
    parts = {"model": Row(), "client_update": SendRow(), "server_update": ShowAggregate()}
    return toy(backend, task, **parts | options)


def aggregate_of(process, client_ids=None, state=None):
    """Return the row that a round of `sending` gives the server."""
    state, metrics = process.next(state or process.initialize(), client_ids)
    return [*np.asarray(state.weights["w"]).tolist(), metrics["server_tail"]]


def run(process, rounds=1):
    state = process.initialize()
    for _ in range(rounds):
        state, metrics = process.next(state)
    return state, metrics


def gap(one, other):
    """Return the largest difference between two sets of weights."""
    assert one.keys() == other.keys()
    return max(np.abs(one[name] - other[name]).max() for name in one)


def assert_close(found, expected, tolerance=1e-5):
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], value, rtol=0, atol=tolerance, err_msg=name)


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


def faulty(base, **methods):
    return type("Faulty", (base,), methods)()


def everything(state):
    """Return all that a state holds, to the bit."""
    arrays = tree.leaves(
        [state.weights, state.server, state.aggregator, state.clients, state.visits]
    )
    arrays += tree.leaves(
        [state.sampler, [[*map(on_host, f.parcel or ())] for f in state.in_flight]]
    )
    clock = state.simulated_s, state.in_flight
    return state.round, state.counters, clock, [np.asarray(each).tobytes() for each in arrays]


def racing(backend, task=None, buffer="fedbuff-buffer", **options):
    """`fast` arrives at 1, 2, 3 and so on, and `slow` at 2.5, 5 and so on."""
    devices = devices_file({"fast": 1, "slow": 2.5})
    task = task or holding(fast=[1], slow=[10])
    return toy(backend, task, buffer=buffer, devices=devices, **options)


def devices_file(speeds, rates=""):
    """Write each client's seconds an example. `rates` are everyone's, as in `,8,16`."""
    header = "client,seconds_per_example" + ",up_mbps,down_mbps" * bool(rates)
    lines = (f"{client},{speed}{rates}" for client, speed in speeds.items())
    Path("devices.csv").write_text("\n".join([header, *lines]))
    return "devices.csv"


SMALL_GAN = {"noise_size": 3, "generator_hidden": 5, "discriminator_hidden": 5, "leak": 0}


def generation_task(x, clients):
    class Given(Generative):
        holdout = "none"

        def read(self):
            return Dataset(DataSpec(np.shape(x)[1:]), Examples({"x": np.float32(x)}, clients))

    return Given()


def saved_runs(folder="fedreg-results"):
    def refuse(constant):
        raise AssertionError(f"{constant} is not strict JSON")

    return json.loads(Path(folder, "results.json").read_text(), parse_constant=refuse)["runs"]


def small_npz(path="small.npz", **changes):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60, 3))
    arrays = {"x_train": x, "y_train": (x[:, 0] > 0).astype(int)} | changes
    np.savez(path, **{name: array for name, array in arrays.items() if array is not None})
    return Path(path)


def federated(task, dataset, seed, **more):
    partition = catalog.load().find("partition", task.partition).load()()
    return federate(task, partition, dataset, seed, **more)
