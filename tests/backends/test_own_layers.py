"""The head, the features and batch norm of Keras and Flax models, whatever their layers' names."""

import flax.linen as nn
import keras
import numpy as np
import pytest
from flax import nnx
from keras import layers

import fedreg
from tests.references import reference
from tests.toys import assert_close, examples, run, task_of

pytestmark = pytest.mark.slow

# In each, the head is made first and its name sorts first, and batch norm isn't named like one.


def in_keras(normalizes):
    head, body = layers.Dense(3, name="a"), layers.Dense(8, name="bn")
    inner = [body, *[layers.BatchNormalization(name="c")] * normalizes, layers.ReLU()]
    x = keras.Input((6,))
    return keras.Model(x, layers.Softmax()(head(keras.Sequential(inner, name="in")(x))))


class InLinen(nn.Module):
    normalizes: bool

    @nn.compact
    def __call__(self, x, train):
        head, x = nn.Dense(3, name="a"), nn.Dense(8, name="bn")(x)
        x = nn.BatchNorm(use_running_average=not train, name="c")(x) if self.normalizes else x
        return head(nn.relu(x))


class InNnx(nnx.Module):
    def __init__(self, normalizes):
        rngs = nnx.Rngs(0)
        self.a, self.bn = nnx.Linear(8, 3, rngs=rngs), nnx.Linear(6, 8, rngs=rngs)
        self.c = nnx.BatchNorm(8, rngs=rngs) if normalizes else None

    def __call__(self, x):
        x = self.bn(x)
        return self.a(nnx.relu(self.c(x) if self.c else x))


KINDS = {"keras": ("tf", in_keras, "in/"), "linen": ("jax", InLinen, ""), "nnx": ("jax", InNnx, "")}


def built(kind, case, algorithm, normalizes=False, **options):
    backend, make, _ = KINDS[kind]
    splits = [case[key] for key in ("data", "test_data")]
    task = task_of(*(examples(s["x"], s["y"], s["client"]) for s in splits), classes=3)
    return fedreg.get(algorithm, backend, model=lambda: make(normalizes), **options).build(task)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ["moon", "fedrep", "ditto"])
def test_they_match_the_reference(name, kind):
    def renamed(weights):
        body = f"{KINDS[kind][2]}bn"
        return {k.replace("dense0", body).replace("dense1", "a"): v for k, v in weights.items()}

    case = reference(name)
    options = {key: value for key, value in case["options"].items() if key != "hidden"}
    process = built(kind, case, name, init=renamed(case["init"]), shuffle=False, **options)
    state, _ = run(process, 3)
    assert_close(state.weights, renamed(case["weights_after_round"][-1]))
    losses = [each["loss"] for each in process.evaluate_clients(state).values()]
    np.testing.assert_allclose(losses, case["test_loss_by_client"], atol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_fedbn_finds_batch_norm_by_its_kind(kind):
    process = built(kind, reference("ditto"), "fedbn", normalizes=True, batch_size=1000)
    state, _ = run(process)
    assert {name.split("/")[-2] for name in state.weights} == {"a", "bn"}
    one, other = state.clients["0"], state.clients["1"]
    assert [name.split("/")[-2] for name in one] == ["c"] * 4
    assert not any(np.array_equal(one[name], other[name]) for name in one)
    assert np.isfinite(process.evaluate(state)["loss"])
    with pytest.raises(fedreg.InputError, match="needs batch norm"):
        built(kind, reference("ditto"), "fedbn")


class KerasOuter(keras.Model):
    """It has one weight of its own before its layers, and one after them."""

    def __init__(self, shape):
        super().__init__()
        self.body, self.last = layers.Dense(4, name="body"), layers.Dense(3, name="last")
        self.before = self.add_weight(shape=(1, 6), initializer="zeros", name="before")
        self.after = self.add_weight(shape=shape, initializer="ones", name="after")

    def call(self, x):
        x = self.last(self.body(x + self.before))
        return x @ self.after if self.after.ndim else x * self.after


class LinenOuter(nn.Module):
    shape: tuple

    @nn.compact
    def __call__(self, x):
        x = nn.Dense(4, name="body")(x + self.param("before", nn.initializers.zeros, (1, 6)))
        x, after = (
            nn.Dense(3, name="last")(x),
            self.param("after", nn.initializers.ones, self.shape),
        )
        return x @ after if self.shape else x * after


@pytest.mark.parametrize("backend", ["jax", "tf"])
def test_an_outer_modules_weight_after_the_last_layer_joins_the_head_or_is_refused(backend):
    def process(algorithm, shape):
        outer, rows = (
            KerasOuter if backend == "tf" else LinenOuter,
            examples(np.eye(6), [0, 1, 2] * 2),
        )
        task = task_of(rows, classes=3, clients=2)
        return fedreg.get(algorithm, backend, model=lambda: outer(shape)).build(task)

    assert process("fedper", ()).initialize().weights.keys() == {
        "before",
        "body/kernel",
        "body/bias",
    }
    assert run(process("moon", ()))[1]["updates"] == 2
    for algorithm in ("fedper", "moon"):
        with pytest.raises(fedreg.InputError, match="can't tell"):
            process(algorithm, (3, 3))
