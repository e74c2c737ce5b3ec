"""Real Keras and Flax models."""

import functools
import sys
from dataclasses import replace
from pathlib import Path

import flax.linen as nn
import jax
import keras
import numpy as np
import pytest
from flax import nnx
from keras import layers
from pytest import approx

import fedreg
import fedreg.testing
from tests.toys import assert_close, examples, random_task, run, saved_runs, small_npz, task_of

pytestmark = pytest.mark.slow


class KerasCounter(keras.Layer):
    def build(self, shape):
        self.calls = self.add_weight((), "zeros", "int32", trainable=False, name="calls")

    def call(self, x, training=False):
        if training:
            self.calls.assign_add(1)
        return x


def keras_norm():
    norm, frozen = layers.BatchNormalization(momentum=0.0), layers.Dense(3, trainable=False)
    return keras.Sequential([norm, KerasCounter(), frozen, layers.Dense(2, name="head")])


class LinenNorm(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        calls = self.variable("counters", "calls", lambda: np.int32(0))
        kernel = self.variable("constants", "kernel", lambda: np.float32([[1, 2, 3]]))
        if train and not self.is_initializing():
            calls.value += 1
        x = nn.BatchNorm(use_running_average=not train, momentum=0.0)(x)
        return nn.Dense(2, name="head")(x @ kernel.value)


class NnxNorm(nnx.Module):
    def __init__(self, seed):
        rngs = nnx.Rngs(seed)
        self.norm, self.head = (
            nnx.BatchNorm(1, momentum=0.0, rngs=rngs),
            nnx.Linear(3, 2, rngs=rngs),
        )
        self.calls = nnx.Variable(jax.numpy.int32(0))
        self.kernel = nnx.Variable(jax.numpy.array([[1.0, 2, 3]]))

    def __call__(self, x, training):
        if training:
            self.calls[...] += 1
        return self.head(self.norm(x) @ self.kernel[...])


NORMS = {
    "keras": (
        "tf",
        keras_norm,
        "batch_normalization0/moving_variance keras_counter0/calls dense0/kernel",
    ),
    "linen": (
        "jax",
        lambda: LinenNorm(),
        "batch_stats/BatchNorm_0/var counters/calls constants/kernel",
    ),
    "nnx": ("jax", lambda seed: NnxNorm(seed), "norm/var calls kernel"),
}


@pytest.mark.parametrize("library", NORMS)
def test_statistics_skip_the_server_optimizer_and_frozen_weights_and_counters_survive(library):
    backend, make, names = NORMS[library]
    variance, counter, frozen = names.split()
    # Every batch has the variance 0.1, the short ones too unless they are padded.
    x = np.sqrt(0.1) * np.tile([1, -1], 8)
    task = task_of(examples(x, x > 0, [0] * 10 + [1] * 6), examples([5.0], [1]))
    options = {"batch_size": 6, "shuffle": False, "server_momentum": 0.9, "weight_decay": 0.1}
    process = fedreg.get("fedavg", backend, model=make, **options).build(task)
    start = state = process.initialize()
    assert np.asarray(start.weights[variance]) == [1]
    for round in (1, 2, 3):
        state, _ = process.next(state)
        assert np.asarray(state.weights[variance]) == approx([0.1], abs=1e-6)
        # The clients take 2 steps and 1, and the weighted mean of 1.6 is rounded.
        assert np.asarray(state.weights[counter]).item() == 2 * round
    assert np.asarray(state.weights[counter]).dtype == np.int32
    assert np.array_equal(state.weights[frozen], start.weights[frozen])
    assert not np.array_equal(state.weights["head/kernel"], start.weights["head/kernel"])
    # In training mode a lone example would be normalized to 0, whatever the statistics.
    wider = replace(state, weights=state.weights | {variance: 1e4 * state.weights[variance]})
    assert process.evaluate(wider)["loss"] != approx(process.evaluate(state)["loss"], abs=1e-3)


class KerasGlobalDropout(keras.Layer):
    def call(self, x, training=False):
        return keras.random.dropout(x, 0.5) if training else x


class LinenDropout(nn.Module):
    deterministic: bool = True

    @nn.compact
    def __call__(self, x):
        return nn.Dense(2, name="head")(nn.Dropout(0.5, deterministic=self.deterministic)(x))


def nnx_dropout():
    class Net(nnx.Module):
        def __init__(self, rngs):
            self.drop, self.head = nnx.Dropout(0.5, rngs=rngs), nnx.Linear(64, 2, rngs=rngs)

        def __call__(self, x):
            return self.head(self.drop(x))

    return Net(nnx.Rngs(0))


DROPOUTS = {
    "keras": (
        "tf",
        lambda: keras.Sequential([layers.Dropout(0.5, seed=1), layers.Dense(2, name="head")]),
    ),
    "keras-global": (
        "tf",
        lambda: keras.Sequential([KerasGlobalDropout(), layers.Dense(2, name="head")]),
    ),
    "linen": ("jax", lambda: LinenDropout()),
    "nnx": ("jax", nnx_dropout),
}


@pytest.mark.parametrize("library", DROPOUTS)
def test_dropout_is_reseeded_for_each_round_and_client_and_off_in_evaluation(library):
    backend, make = DROPOUTS[library]
    ones = examples(np.ones((2, 64)), clients=["a", "b"])
    process = fedreg.get("fedavg", backend, model=make).build(task_of(ones, ones))
    start = process.initialize()

    def mask(round, client):
        state, _ = process.next(replace(start, round=round), [client])
        return np.asarray(state.weights["head/kernel"] != start.weights["head/kernel"])[:, 0]

    masks = [mask(0, "a"), mask(0, "b"), mask(1, "a"), mask(0, "a")]
    assert start.weights.keys() == {"head/kernel", "head/bias"}
    assert all(16 < each.sum() < 48 for each in masks)
    assert [np.array_equal(masks[0], each) for each in masks[1:]] == [False, False, True]
    first, second = np.sum(start.weights["head/kernel"], axis=0)
    assert process.evaluate(start)["loss"] == approx(np.log1p(np.exp(second - first)), abs=1e-5)
    assert any("takes no seed" in note for note in process.notes) == (library == "nnx")


@pytest.mark.parametrize("library", NORMS)
def test_names_are_the_same_on_every_build_and_the_weights_follow_the_seed(library):
    backend, make, _ = NORMS[library]
    algorithm, task = fedreg.get("fedavg", backend, model=make), task_of(examples([1], clients=[0]))
    one, other, again = (
        algorithm.build(task, seed=seed).initialize().weights for seed in (0, 1, 0)
    )
    assert_close(again, one, 0)
    assert one.keys() == other.keys()
    assert not np.array_equal(one["head/kernel"], other["head/kernel"])


def test_nested_and_shared_keras_layers_get_one_name_each():
    def make(classes):
        inputs, shared = keras.Input((4,)), layers.Dense(4, use_bias=False)
        block = keras.Sequential([layers.Dense(4, use_bias=False), shared])
        outputs = layers.Dense(classes, use_bias=False, name="dense0")(shared(block(inputs)))
        return keras.Model(inputs, outputs)

    weights = fedreg.get("fedavg", "tf", model=make).build(random_task([2])).initialize().weights
    assert weights.keys() == {
        "sequential0/dense0/kernel",
        "sequential0/dense1/kernel",
        "dense0/kernel",
    }


def trained(backend, model, **options):
    init = {"dense0/kernel": np.arange(12).reshape(4, 3) / 10, "dense0/bias": np.zeros(3)}
    algorithm = fedreg.get("fedavg", backend, model=model, init=init, batch_size=4, **options)
    process = algorithm.build(random_task([5, 9], (2, 2)))
    state, _ = run(process, 3)
    return state.weights | process.evaluate(state)


@pytest.mark.parametrize(
    "last",
    [
        lambda: [layers.Dense(3)],
        lambda: [layers.Dense(3, activation="softmax")],
        lambda: [layers.Dense(3, activation="sigmoid")],
        lambda: [layers.Dense(3), layers.Softmax(), layers.Rescaling(1.0)],
    ],
)
def test_a_keras_layer_equals_the_built_in_one_whatever_its_last_activation(last):
    found = trained("tf", lambda: keras.Sequential([keras.Input((4,)), *last()]))
    assert_close(found, trained("tf", "linear"))


def test_a_flax_softmax_equals_the_built_in_layer():
    class Net(nn.Module):
        @nn.compact
        def __call__(self, x):
            return nn.softmax(nn.Dense(3, name="dense0")(x.reshape(len(x), -1)))

    assert_close(trained("jax", lambda: Net()), trained("tf", "linear"))


def test_a_linen_model_needs_no_nnx(monkeypatch):
    for name in [n for n in sys.modules if n.startswith(("flax.nnx", "fedreg_jax.nnx"))]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.delattr("flax.nnx")
    process = fedreg.get("fedavg", "jax", model=lambda: nn.Dense(3)).build(random_task([4, 4]))
    assert set(process.initialize().weights) == {"kernel", "bias"}
    assert "flax.nnx" not in sys.modules


@pytest.mark.parametrize("layer", [nn.BatchNorm, functools.partial(nn.Dropout, 0.5), None])
def test_a_flax_mode_under_an_unknown_name_is_refused_but_no_other_flag(layer):
    class Net(nn.Module):
        @nn.compact
        def __call__(self, x, learning=False):
            return nn.Dense(3)(layer()(x, not learning) if layer else x + learning)

    def build():
        return fedreg.get("fedavg", model=lambda: Net()).build(random_task([2]))

    if layer:
        with pytest.raises(fedreg.InputError, match="argument learning switches"):
            build()
    else:
        assert build().notes == []


def test_a_flax_batch_norm_that_never_trains_is_pointed_out():
    net = nn.Sequential([nn.BatchNorm(use_running_average=True), nn.Dense(3)])
    norm, frozen = fedreg.get("fedavg", model=lambda: net).build(random_task([2])).notes
    assert "batch norms" in norm and "frozen" in frozen


def test_a_model_of_ids_is_checked_on_ids_and_refuses_bytes():
    @fedreg.register("embedded", backend="tf")
    def make(classes):
        return keras.Sequential([layers.Embedding(9, 4), layers.Flatten(), layers.Dense(classes)])

    fedreg.testing.check("embedded", input_shape=5, tokens=9)
    task = fedreg.task("classification", data=small_npz(x_train=np.ones((60, 5), np.uint8)))
    with pytest.raises(fedreg.InputError, match="save them as int32"):
        fedreg.get("fedavg", "tf", model=make).build(task)


def test_keras_regularizers_act_like_weight_decay():
    def make():
        both = dict.fromkeys(
            ("kernel_regularizer", "bias_regularizer"), keras.regularizers.L2(0.25)
        )
        return keras.Sequential([layers.Flatten(), layers.Dense(3, **both)])

    assert_close(trained("tf", make), trained("tf", "linear", weight_decay=0.5))


@pytest.mark.parametrize(
    ("layers_of", "cause"),
    [
        (lambda: [layers.Dense(1, activation="sigmoid")], "one score for each of the 3 classes"),
        (lambda: [keras.Input((28, 28)), layers.Dense(3)], r"shape \(28, 28\), but an example"),
        (
            lambda: [layers.Dense(3, kernel_constraint="non_neg")],
            "dense0/kernel has a Keras constraint",
        ),
        (lambda: [layers.SpectralNormalization(layers.Dense(3))], "only gradients may move it"),
        (lambda: [layers.Dense(3, trainable=False)], "no trainable weights"),
    ],
)
def test_a_model_that_does_not_fit_is_refused(layers_of, cause):
    with pytest.raises(fedreg.InputError, match=cause):
        fedreg.get("fedavg", "tf", model=lambda: keras.Sequential(layers_of())).build(
            random_task([2])
        )


def test_a_flax_model_from_a_file_is_skipped_on_tf_and_a_faulty_one_is_named(cli):
    Path("nets.py").write_text(
        "import flax.linen as nn\ndef make(classes): return nn.Dense(classes)\ndef bad(): 1 / 0"
    )
    command = "bench", "-a", "fedavg", "--data", small_npz(), "--rounds", 1
    done = cli(*command, "--set", "model=nets.py:make,nets.py:bad")
    assert done.returncode == 1
    ok, skipped, failed, _ = saved_runs()
    assert (ok["status"], skipped["status"]) == ("ok", "skipped")
    assert "is a Dense of flax, which the tf back end can't run" in skipped["error"]
    assert "the model 'nets.py:bad' (plugin 'nets' of nets.py" in failed["error"]
    assert "ZeroDivisionError" in failed["error"]


class LinenLookup(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Embed(3, 2)(x[:, 0].astype(int))


def keras_lookup():
    return keras.Sequential([layers.Embedding(3, 2), layers.Flatten()])


@pytest.mark.parametrize(("on", "make"), [("jax", lambda: LinenLookup()), ("tf", keras_lookup)])
def test_an_id_beyond_an_embedding_is_refused_before_training(on, make):
    task = task_of(examples([[0]] * 30 + [[3]], [0] * 31, [0] * 31))
    with pytest.raises(fedreg.InputError, match=r"(?s)values from 0 to 3.*a row for every id"):
        fedreg.get("fedavg", on, model=make).build(task)
