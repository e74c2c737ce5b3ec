"""Each framework's own step gives what the portable one gives."""

import numpy as np
import pytest

import fedreg
from fedreg.protocol import Model
from tests.toys import Quadratic, assert_close, holding, random_task, rated, ratings_task, run

# Each user rates some items twice, so that a batch has repeated rows.
RATINGS = ratings_task(rated(np.arange(45) % 3, np.arange(45) // 6 % 9, np.arange(45) % 5))
MF = {"model": "mf", "factors": 3, "biases": True, "batch_size": 4, "client_lr": 0.05}
GAN = {"generator_hidden": 4, "discriminator_hidden": 4, "batch_size": 8, "steps": 2}
CASES = {
    "fedavg": ("fedavg", random_task([5, 9, 3]), {"hidden": 4, "batch_size": 4}),
    "fedavg-rows": ("fedavg", RATINGS, MF),
    "flars": ("flars", RATINGS, MF | {"flars.server_lr": 1}),
    "reconstruction": ("reconstruction", RATINGS, MF),
    "gan": ("gan", "gaussian-mixture", GAN),
}


@pytest.mark.exhaustive_if("^(jax|tf)-(?!fedavg-v).*vectorized")
@pytest.mark.slow_except("tf-.*(rows|flars|reconstruction|gan)-lanes|(jax|torch)-fedavg-rows-lanes")
@pytest.mark.parametrize("execution", ["lanes", "vectorized"])
@pytest.mark.parametrize("case", CASES)
def test_it_equals_the_portable_one(backend, case, execution):
    name, task, options = CASES[case]
    client = "local-sgd" if name == "fedavg" else f"{name}-client"
    swaps = {"client_update": f"standard:{client}"}
    if name == "gan":
        swaps["server_update"] = "standard:gan-server"
    own, portable = (
        fedreg.get(name, backend, execution=execution, **options | each) for each in ({}, swaps)
    )
    if backend == "torch" and name != "fedavg":
        assert type(own.client_update) is type(portable.client_update)
        return
    assert type(own.client_update).__module__.startswith(f"fedreg_{backend}.algorithms")
    assert type(portable.client_update).__module__.startswith("fedreg_standard.algorithms")
    (found, metrics), (expected, expected_metrics) = (
        run(a.build(task), 3) for a in (own, portable)
    )
    assert_close(found.weights, expected.weights)
    assert_close(metrics, expected_metrics, 1e-4)


class Doubled(Quadratic):
    def gradients(self, ctx, weights, trained, batch):
        gradients, forward = Model.gradients(self, ctx, weights, trained, batch)
        return {name: 2 * each for name, each in gradients.items()}, forward


def test_a_models_own_gradients_are_used(backend):
    process = fedreg.get("fedavg", backend, model=Doubled(), client_lr=0.25).build(holding(a=[3]))
    assert float(run(process)[0].weights["w"]) == 0.25 * 2 * 3


def test_a_subclasss_own_gradients_are_used(backend):
    class Uphill(type(fedreg.get("fedavg", backend).client_update)):
        def gradients(self, ctx, broadcast, carry, batch):
            gradients, forward = super().gradients(ctx, broadcast, carry, batch)
            return {name: -each for name, each in gradients.items()}, forward

    algorithm = fedreg.get(
        "fedavg", backend, model=Quadratic(), client_update=Uphill(client_lr=0.5)
    )
    assert float(run(algorithm.build(holding(a=[3])))[0].weights["w"]) == -0.5 * 3
