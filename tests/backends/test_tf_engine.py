"""When TensorFlow's lanes go through XLA, and that they then give the same results."""

import numpy as np
import pytest
import tensorflow as tf

import fedreg
from fedreg_standard import LocalSGD
from fedreg_tf import dropout, executors, sorting, xp
from fedreg_tf.layers import MODELS
from tests.references import assert_matches
from tests.toys import assert_close, random_task, run


class Asserting(MODELS.Linear):
    def apply(self, ctx, weights, batch, training):
        tf.debugging.assert_less(batch["x"], 100.0, "too large")
        return super().apply(ctx, weights, batch, training)


class NotForXla(MODELS.Linear):
    def apply(self, ctx, weights, batch, training):
        x = tf.strings.to_number(tf.strings.as_string(batch["x"], precision=9))
        return super().apply(ctx, weights, batch | {"x": x}, training)


class LookingUp(MODELS.Linear):
    def apply(self, ctx, weights, batch, training):
        x = tf.gather(tf.range(3.0), tf.cast(batch["x"] > 0, tf.int32))
        return super().apply(ctx, weights, batch | {"x": x}, training)


class Drawing(MODELS.Linear):
    def apply(self, ctx, weights, batch, training):
        x = batch["x"] + tf.random.stateless_uniform((), batch["seed"])
        return super().apply(ctx, weights, batch | {"x": x}, training)


@pytest.fixture
def however_few_steps(monkeypatch):
    monkeypatch.setattr(executors, "MANY_STEPS", 0)


@pytest.mark.parametrize("name", ["fedprox", "reconstruction"])
def test_compiled_lanes_match_tensorflow_federated(however_few_steps, name):
    assert assert_matches(name, "tf").runtime["loop"] == "compiled"


def test_many_tiny_steps_are_compiled_and_a_diverged_client_is_still_dropped():
    task = random_task([40, 61, 53, 70])
    task.dataset.train.columns["x"][0] = np.inf
    options = {"model": "linear", "batch_size": 2, "aggregator": "median"}
    padded, sliced = (
        fedreg.get("fedavg", "tf", padding=each, **options).build(task) for each in (True, False)
    )
    assert (padded.runtime["loop"], sliced.runtime["loop"]) == ("compiled", "graph")
    state, metrics = run(padded)
    assert (metrics["updates"], metrics["dropped"]) == (3, 1)
    assert_close(state.weights, run(sliced)[0].weights)


@pytest.mark.parametrize("model", [Asserting(), NotForXla(), LookingUp(), Drawing(), "cnn"])
def test_what_xla_would_skip_refuse_change_or_slow_down_stays_a_graph(however_few_steps, model):
    process = fedreg.get("fedavg", "tf", model=model).build(random_task([3, 4], shape=(6, 6)))
    assert process.runtime["loop"] == "graph"
    assert run(process)[1]["updates"] == 2


def test_dropout_for_a_gpu_is_uniform_independent_and_has_no_loop_over_clients():
    @tf.function
    def draw(seeds, layer):
        def one(seed):
            return dropout.uniform(tf.zeros((100, 100)), seed, layer, "gpu")

        return tf.vectorized_map(one, seeds, fallback_to_while_loop=False)

    seeds = tf.constant([[0, 0], [0, 1], [1, 0]])
    assert "While" not in str(draw.get_concrete_function(seeds, 0).graph.as_graph_def())
    drawn = np.concatenate([draw(seeds, 0), draw(seeds, 1)]).reshape(6, -1)
    for each in drawn:
        assert np.histogram(each, 10, (0, 1))[0] == pytest.approx(1000, abs=120)
    neighbours = np.roll(drawn[:1], 1)
    assert np.corrcoef(drawn, neighbours) == pytest.approx(np.eye(7), abs=0.04)


@pytest.mark.parametrize(("shape", "axis"), [((7, 20_011), 0), ((3, 50, 1001), -2)])
def test_the_servers_sort_is_a_network_with_numpys_order_and_a_sorts_gradient(shape, axis):
    @sorting.with_networks
    def function(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            found = xp.sort(x, axis)
            least = tf.gather(found, 0, axis=axis)
        return found, tape.gradient(least, x)

    x = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    graph = tf.function(function, autograph=False).get_concrete_function(tf.TensorSpec(shape))
    assert "sorted_columns" in str(graph.graph.as_graph_def())
    np.testing.assert_array_equal(graph(x)[1], x == x.min(axis, keepdims=True))
    x.flat[::11] = np.resize([np.nan, np.inf, -np.inf, -np.nan, 1], len(x.flat[::11]))
    np.testing.assert_array_equal(graph(x)[0], np.sort(x, axis))


@pytest.mark.slow
def test_a_chain_of_additions_gives_the_same_bits_on_every_build():
    class Chained(LocalSGD):
        def gradients(self, ctx, broadcast, carry, batch):
            slopes, forward = super().gradients(ctx, broadcast, carry, batch)
            start, now = broadcast.weights, carry.trained
            pulled = {k: g - 0.01 * start[k] + 0.1 * (now[k] - start[k]) for k, g in slopes.items()}
            return pulled, forward

    algorithm = fedreg.get("fedavg", "tf", model="linear", client_update=Chained(), batch_size=2)
    ends = [run(algorithm.build(random_task([40] * 4, (64,))), 3)[0] for _ in range(6)]
    assert len({np.asarray(end.weights["dense0/kernel"]).tobytes() for end in ends}) == 1
