"""A back end's own steps of FedAvg, FLARS, reconstruction and the GAN."""

import numpy as np
import pytest

import fedreg
from fedreg.protocol import Model
from tests.references import assert_matches
from tests.toys import (
    EveryKind,
    Quadratic,
    assert_close,
    examples,
    holding,
    random_task,
    run,
    softmax_sgd,
    task_of,
)


@pytest.mark.parametrize(
    ("name", "execution"),
    [
        ("fedavg", "lanes"),
        ("fedavg-momentum", "sequential"),
        ("fedavg-uniform", "vectorized"),
        ("flars", "lanes"),
        ("reconstruction", "lanes"),
        ("gan", "lanes"),
        ("fedbuff", "vectorized"),
    ],
)
def test_they_match_the_reference(own_engine, name, execution):
    process = assert_matches(name, own_engine, execution=execution)
    if name == "fedbuff":
        assert process.runtime["updates_on_device"] == 5


def test_they_are_the_frameworks_own(backend):
    def package(name, role="client_update"):
        return type(getattr(fedreg.get(name, backend), role)).__module__.partition(".")[0]

    own = "fedreg_tf" if backend == "tff" else f"fedreg_{backend}"
    assert package("fedavg") == own
    others = {*map(package, ("flars", "reconstruction", "gan")), package("gan", "server_update")}
    assert others == {"fedreg_standard" if backend == "torch" else own}


class Doubled(Quadratic):
    def gradients(self, ctx, weights, trained, batch):
        gradients, forward = Model.gradients(self, ctx, weights, trained, batch)
        return {name: 2 * each for name, each in gradients.items()}, forward


def test_they_use_the_gradients_of_a_model_or_a_subclass_that_has_its_own(backend):
    class Uphill(type(fedreg.get("fedavg", backend).client_update)):
        def gradients(self, ctx, broadcast, carry, batch):
            gradients, forward = super().gradients(ctx, broadcast, carry, batch)
            return {name: -each for name, each in gradients.items()}, forward

    def moved(**parts):
        algorithm = fedreg.get("fedavg", backend, client_lr=0.25, **parts)
        return float(run(algorithm.build(holding(a=[3])))[0].weights["w"])

    assert moved(model=Doubled()) == 0.25 * 2 * 3
    assert moved(model=Quadratic(), client_update=Uphill()) == -0.25 * 3


def test_padding_moves_nothing_and_each_example_counts_once_an_epoch_up_to_the_cap(backend):
    sizes = [1, 31, 32, 33]
    task = random_task(sizes)
    options = {"batch_size": 32, "epochs": 2, "client_momentum": 0.9, "weight_decay": 0.01}
    algorithm = fedreg.get("fedavg", backend, model="linear", shuffle=False, steps=3, **options)
    process = algorithm.build(task)
    start, train = process.initialize(), task.dataset.train
    for client, size in enumerate(sizes):
        state, _ = process.next(start, [client])
        x, y = (train.columns[name][train.clients == client] for name in "xy")
        assert_close(state.weights, softmax_sgd(start.weights, x, y, 32, 2, 0.1, 0.9, 0.01, 3))
        assert state.counters["num_train_examples"] == (65 if size == 33 else 2 * size)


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
