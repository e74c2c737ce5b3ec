"""What the reference files of HeteroFL, the LoRA methods and IFCA don't show."""

from dataclasses import replace

import numpy as np
import pytest

import fedreg
from fedreg import tree
from fedreg.testing.toys import WithAdapter
from fedreg_standard import LocalSGD
from fedreg_standard.algorithms.heterofl import HeteroFLClient
from fedreg_standard.models.layers import Conv, Dense, Relu
from fedreg_standard.models.networks import CNN, ResNet8
from tests.toys import assert_close, devices_file, faulty, random_task, run, saved_runs

IMAGES = random_task([5, 4], shape=(6, 6))
BY_INDEX = faulty(HeteroFLClient, holds=lambda s, ctx, w: {"dense0/bias": ctx.client.index > 0})


def test_a_narrow_client_trains_what_a_narrow_resnet_would(quickest, monkeypatch):
    """Group norm undoes the division by the share, but for its epsilon."""
    monkeypatch.setattr(ResNet8, "widths", (8, 16))
    options = {"model": "resnet8", "batch_size": 3, "client_lr": 0.01}
    wide = fedreg.get("heterofl", quickest, client_settings="width_share:0.5", **options).build(
        IMAGES
    )
    start = tree.map(np.asarray, wide.initialize().weights)
    found, costs = wide.next(wide.initialize(), [0])
    monkeypatch.setattr(ResNet8, "widths", (4, 8))
    shapes = fedreg.get("fedavg", quickest, **options).build(IMAGES).initialize().weights

    def held(weights):
        return {k: np.asarray(w)[tuple(map(slice, shapes[k].shape))] for k, w in weights.items()}

    narrow = fedreg.get("fedavg", quickest, init=held(start), **options).build(IMAGES)
    expected, narrow_costs = narrow.next(narrow.initialize(), [0])
    assert_close(held(found.weights), expected.weights, 1e-5)
    assert costs["bytes_up"] == costs["bytes_down"] == narrow_costs["bytes_up"]


def test_after_a_convolution_a_client_holds_its_channels_at_every_pixel(quickest, monkeypatch):
    monkeypatch.setattr(
        CNN, "layers", lambda s, d: [Conv("conv0", 10, 5), Relu(), Dense("dense0", 3)]
    )
    devices = devices_file({0: 0, 1: 0}, ",8,8")  # A megabyte a second.
    process = fedreg.get(
        "heterofl", quickest, model="cnn", client_settings="width_share:0.3", devices=devices
    ).build(IMAGES)
    start, (state, metrics) = process.initialize(), run(process)
    moved = np.asarray(state.weights["dense0/kernel"] != start.weights["dense0/kernel"])
    assert np.flatnonzero(moved.reshape(4, 10, 3).any(axis=(0, 2))).tolist() == [0, 1, 2]
    size = 4 * (3 * 25 + 3 + 4 * 3 * 3 + 3)
    assert (metrics["bytes_up"], metrics["simulated_s"]) == (
        2 * size,
        pytest.approx(2 * size / 1e6),
    )


def adapted(backend, name, **options):
    options = {"model": WithAdapter(), "client_settings": "rank:1+2+none"} | options
    return fedreg.get(name, backend, **options).build(random_task([5, 4, 6]))


@pytest.mark.parametrize(("name", "ranks_down"), [("flexlora", 1 + 3), ("flora", 2 * (1 + 3))])
def test_bytes_follow_the_rank(quickest, name, ranks_down):
    """A rank has 4 + 3 numbers, and the bias 3. By default a client has the adapter's 3 ranks."""
    process = adapted(quickest, name)
    _, metrics = process.next(process.initialize(), [0, 2])
    assert metrics["bytes_up"] == 4 * (7 * (1 + 3) + 2 * 3)
    assert metrics["bytes_down"] == 4 * (7 * ranks_down + 2 * 3)


def test_flora_draws_each_a_anew_and_keeps_a_trained_adapter(quickest):
    process = adapted(quickest, "flora", client_settings="rank:1")
    start = process.initialize()
    states = [process.next(replace(start, round=r), [c])[0] for r, c in ((0, 0), (1, 0), (0, 1))]
    changes = [np.asarray(each.weights["base"] - start.weights["base"]) for each in states]
    ranks = [np.linalg.matrix_rank(each, 1e-6) for each in (*changes, np.concatenate(changes))]
    assert ranks == [1, 1, 1, 3]
    init = {"up": np.ones((3, 3)), "base": np.ones((3, 4))}
    trained = adapted(quickest, "flora", init=init, client_lr=0)
    before, after = trained.initialize(), run(trained)[0]
    assert not np.asarray(after.weights["up"]).any()
    assert trained.evaluate(after)["loss"] == pytest.approx(trained.evaluate(before)["loss"])


@pytest.mark.parametrize(
    ("name", "options", "reason"),
    [
        ("heterofl", {"model": "linear"}, "no hidden layers"),
        ("heterofl", {"batch_norm": True}, "Statistics"),
        ("heterofl", {"aggregator": "median"}, "needs the aggregator mean"),
        ("heterofl", {"compressor": "sign"}, "A compressor takes an update as a whole"),
        ("flexlora", {}, "no LoRA adapters"),
        ("flexlora", {"model": WithAdapter(), "frozen": "down"}, "down is frozen"),
        ("flora", {"model": WithAdapter(), "client_settings": "rank:1+4"}, "the adapters have 3"),
        ("heterofl", {"client_update": BY_INDEX}, "but not ctx.client.index"),
        ("ifca", {"aggregator": "clip"}, "needs the aggregator mean"),
        ("ifca", {"evaluation": "test-set"}, "no one model for all clients"),
        ("feddf", {}, "needs rows on the server"),
    ],
)
def test_a_run_that_would_be_another_method_is_refused(quickest, name, options, reason):
    with pytest.raises((fedreg.InputError, fedreg.PartError), match=reason):
        fedreg.get(name, quickest, **options).build(random_task([5, 4, 6]))


def test_ifca_finds_the_clusters_and_its_saved_run_predicts_with_each(cli, quickest):
    """Clients a and c label by the sign of x, and b and d by the opposite."""
    x, client = np.random.default_rng(0).normal(size=(200, 1)), np.arange(200) % 4
    labels, names = (x[:, 0] > 0) ^ (client % 2), np.array([*"abcd"])[client]
    np.savez("data.npz", x_train=x, y_train=labels, client_train=names)
    options = "--data data.npz --rounds 6 --set model=linear --set client_lr=1 --set clusters=3"
    printed = cli("bench", "-a", "ifca", "-b", quickest, *options.split()).stdout
    (record,) = saved_runs()
    assert record["score"] > 0.95
    assert "global_accuracy" not in record["metrics"]
    shared = printed.partition("Clients that share a model")[2]
    assert ("a, c" in shared, "b, d" in shared) == (True, True)
    counters, size = record["counters"], 4 * 4
    assert (counters["bytes_up"], counters["bytes_down"]) == (24 * size, 24 * 3 * size)
    model = fedreg.load("fedreg-results").model()
    assert [model.predict(np.array([[2.0]]), client=each)[0] for each in "abcd"] == [1, 0, 1, 0]
    with pytest.raises(fedreg.InputError, match="each client has its own model"):
        model.predict(np.array([[2.0]]))


def test_clients_may_differ_in_which_weights_are_their_own(quickest):
    def own_weights(self, ctx, weights, state):
        return {"dense0/bias": ctx.xp.asarray([0.0, 99.0])} if ctx.client.index == 1 else {}

    fedreg.register("odd")(faulty(LocalSGD, own_weights=own_weights))
    rows = {"x_train": np.arange(30.0)[:, None] / 30, "y_train": np.arange(30) // 25}
    options = {"client_update": "odd", "model": "linear", "rounds": 1, "client_lr": 1}
    results = fedreg.bench(
        "fedavg", quickest, data=rows | {"client_train": np.arange(30) % 3}, **options
    )
    assert [results.model().predict(np.zeros((1, 1)), client=c)[0] for c in "012"] == [0, 1, 0]
