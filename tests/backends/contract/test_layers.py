"""Every kind of layer, in networks that are too small to be of use."""

import numpy as np
import pytest

import fedreg
from fedreg_standard.models import layers
from tests.backends.runs import assert_alike, figures
from tests.toys import assert_close, examples, generation_task, random_task, run, task_of

EVERY_KIND = [
    # The skip gets 16 channels, as in a ResNet. With only a few, TFF's executor fails on it.
    layers.Conv("pooled", 64, 3),
    layers.MaxPool(),
    layers.Relu(),
    layers.DepthToSpace(),
    layers.Residual(
        (layers.Conv("strided", 16, 3, 2, 1, has_bias=False), layers.GroupNorm("groups", 2)),
        (layers.Conv("skip", 16, 1, 2),),
    ),
    layers.Relu(leak=0.2),
    layers.MaxPool(),
    layers.MeanPool(),
    layers.Reshape((4, 4)),
    layers.Lstm("lstm", 3),
    layers.Sigmoid(),
    layers.Dense("dense0", 3),
]


def test_each_gives_what_it_gives_eagerly(backend, quickest):
    task = random_task([5, 3], shape=(11, 13, 2))
    task.dataset.train.columns["x"][:, :5] = 0  # There ReLU and the pool have ties.

    def built(backend, execution):
        linear = type(fedreg.get("fedavg", backend, model="linear")._config.parts["model"].make())
        model = type("EveryKind", (linear,), {"layers": lambda *_: EVERY_KIND})()
        options = {"model": model, "batch_size": 4, "execution": execution}
        return fedreg.get("fedavg", backend, **options).build(task)

    # The eager back end's lanes are the measure, so there its other engine is on trial.
    process = built(backend, "vectorized" if backend == quickest else "lanes")
    assert_alike(figures(process), figures(built(quickest, "lanes")))


@pytest.mark.slow
def test_the_convolutional_gan_gives_what_it_gives_eagerly_with_a_short_batch(backend, quickest):
    options = {"model": "gan-conv", "filters": 2, "batch_size": 4, "steps": 2, "client_lr": 0.01}
    task = generation_task(np.random.default_rng(0).random((12, 8, 12, 3)), np.arange(12) % 2)
    found = []
    for each, execution in ((backend, "vectorized"), (quickest, "lanes")):
        algorithm = fedreg.get(
            "gan", each, generator_optimizer="sgd", execution=execution, **options
        )
        process = algorithm.build(task)
        state, _ = run(process)
        found.append({**state.weights, "samples": process.sample(state, 3)})
    assert found[0]["samples"].shape == (3, 8, 12, 3)
    assert_close(*found)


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
