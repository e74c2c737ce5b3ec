import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import fedreg
from fedreg.protocol import DataSpec
from fedreg_standard.models import LAYERED
from tests.toys import assert_close, examples, random_task, run, task_of


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("linear", 785 * 10),
        ("mlp", 785 * 200 + 201 * 200 + 201 * 10),
        ("cnn", 10 * 32 + 289 * 64 + 9217 * 128 + 129 * 10),
        ("lenet", 26 * 6 + 151 * 16 + 257 * 120 + 121 * 84 + 85 * 10),
    ],
)
def test_number_of_weights_on_28x28_images(name, count):
    weights = LAYERED[name]().init(DataSpec((28, 28), 10), np.random.default_rng(0))
    assert sum(weight.size for weight in weights.values()) == count


@pytest.mark.parametrize(("name", "count"), [("resnet8", 78_042), ("resnet18", 11_173_962)])
def test_the_resnets_have_as_many_weights_as_their_usual_forms_for_cifar(name, count):
    weights = LAYERED[name]().init(DataSpec((32, 32, 3), 10), np.random.default_rng(0))
    assert sum(weight.size for weight in weights.values()) == count


def numpy_logits(name, weights, x):
    for conv in ("conv0", "conv1"):
        kernel = weights[f"{conv}/kernel"]
        windows = sliding_window_view(x, kernel.shape[:2], axis=(1, 2))
        x = np.maximum(np.einsum("nhwcij,ijcf->nhwf", windows, kernel) + weights[f"{conv}/bias"], 0)
        if name == "lenet" or conv == "conv1":
            x = sliding_window_view(x, (2, 2), axis=(1, 2))[:, ::2, ::2].max(axis=(4, 5))
    x = x.reshape(len(x), -1)
    for index in range(len(weights) // 2 - 2):
        x = np.maximum(x, 0) @ weights[f"dense{index}/kernel"] + weights[f"dense{index}/bias"]
    return x


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cnn", "lenet"])
def test_convolutional_scores_match_numpy_on_odd_sized_colour_images(backend, name):
    task = random_task([9, 6], shape=(19, 21, 3))
    process = fedreg.get("fedavg", backend, model=name, batch_size=4, client_lr=0.01).build(task)
    state, _ = run(process)
    x, y = task.dataset.test.columns.values()
    logits = numpy_logits(name, {k: np.asarray(v, float) for k, v in state.weights.items()}, x)
    loss = np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(len(y)), y]
    expected = {"loss": loss.mean(), "accuracy": (logits.argmax(axis=1) == y).mean()}
    scores = process.evaluate(state)
    assert_close({name: scores[name] for name in expected}, expected)


@pytest.mark.slow_except("linear")
@pytest.mark.parametrize(("name", "rounds"), [("linear", 20), ("mlp", 2), ("cnn", 1), ("lenet", 1)])
def test_the_back_ends_reach_the_same_weights(name, rounds):
    pytest.importorskip("jax", minversion="0.6")
    task = random_task([9, 6, 2, 12], shape=(16, 16))
    options = {"model": name, "batch_size": 4, "clients_per_round": 2, "client_lr": 0.01}
    jax, tf = (
        run(fedreg.get("fedavg", b, **options).build(task, seed=3), rounds)[0]
        for b in ("jax", "tf")
    )
    assert_close(jax.weights, tf.weights)
    assert jax.counters == tf.counters


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cnn", "lenet"])
def test_the_back_ends_agree_on_a_black_background_where_relu_and_the_pool_have_ties(name):
    pytest.importorskip("jax", minversion="0.6")
    task = random_task([5, 3], shape=(19, 21))
    task.dataset.train.columns["x"][:, :9] = task.dataset.train.columns["x"][:, :, 13:] = 0
    options = {"model": name, "batch_size": 4, "client_lr": 0.05}
    jax, tf = (run(fedreg.get("fedavg", b, **options).build(task))[0] for b in ("jax", "tf"))
    assert_close(jax.weights, tf.weights, 1e-6)


def test_dropout_is_unbiased_fresh_for_each_client_and_round_and_off_in_evaluation(backend):
    # Each hidden unit outputs 1 and both logits are 0, so the step on the last kernel's first
    # column is lr * 0.5 * (that unit's output after dropout).
    init = {"dense0/kernel": np.ones((1, 2000)), "dense0/bias": np.zeros(2000)}
    init |= {"dense1/kernel": np.zeros((2000, 2)), "dense1/bias": np.zeros(2)}
    train = examples([1, 1], clients=[0, 1])
    options = {"hidden": 2000, "dropout": 0.25, "init": init, "client_lr": 2}
    process = fedreg.get("fedavg", backend, **options).build(task_of(train, examples([1e-3], [1])))
    start = process.initialize()
    later = process.next(start, [])[0]
    cases = [(start, 0), (start, 0), (start, 1), (later, 0)]
    states = [process.next(state, [client])[0] for state, client in cases]
    first, again, other_client, other_round = (
        np.asarray(s.weights["dense1/kernel"])[:, 0] for s in states
    )
    assert np.unique(first) == pytest.approx([0, 1 / 0.75])
    assert first.mean() == pytest.approx(1, abs=0.05)
    assert (first == again).all()
    for other in (other_client, other_round):
        assert (first == other).mean() == pytest.approx(0.75**2 + 0.25**2, abs=0.05)
    margin = 2 * (1e-3 * first.sum() + 1)
    assert process.evaluate(states[0])["loss"] == pytest.approx(np.logaddexp(0, margin), rel=1e-4)


def test_uint8_features_are_divided_by_255(backend):
    floats = examples([[0, 51], [255, 102]], [0, 1], [0, 0])
    pixels = examples([[0, 0], [0, 0]], [0, 1], [0, 0])
    pixels.columns["x"] = floats.columns["x"].astype(np.uint8)
    floats.columns["x"] /= 255
    algorithm = fedreg.get("fedavg", backend, model="linear")
    one, other = (run(algorithm.build(task_of(each)))[0].weights for each in (floats, pixels))
    assert_close(one, other, 1e-7)


@pytest.mark.parametrize(("shape", "cause"), [((64,), "needs images"), ((8, 8), "larger images")])
def test_lenet_refuses_data_that_it_cannot_take(shape, cause):
    with pytest.raises(fedreg.InputError, match=cause):
        LAYERED["lenet"]().init(DataSpec(shape, 2), np.random.default_rng(0))
