import numpy as np
import pytest

import fedreg
import fedreg.testing
from fedreg.protocol import Dataset, DataSpec, Examples, Model, Task


def test_it_conforms():
    fedreg.testing.check("fednova")


class Slope(Model):
    """One weight, whose gradient is the example."""

    def init(self, data, rng):
        return {"w": np.zeros(())}

    def apply(self, ctx, weights, batch, training):
        return weights["w"] * batch["x"][:, 0], {}

    def loss(self, ctx, outputs, batch):
        return outputs

    def metrics(self, ctx):
        return {}


class Unequal(Task):
    """One client has the gradient 4, and the other twice the gradient -1."""

    holdout = "none"

    def read(self):
        rows = Examples({"x": np.array([[4.0], [-1.0], [-1.0]])}, np.array(["a", "b", "b"]))
        return Dataset(DataSpec((1,)), rows)


# The mean gradient is (4 - 1 - 1) / 3. The work is 1 and 2, or with momentum 1 and 1 + 1.5.
@pytest.mark.parametrize(("momentum", "mean_work"), [(0, 5 / 3), (0.5, 6 / 3)])
@pytest.mark.parametrize("backend", fedreg.algorithms()["fednova"])
def test_a_round_by_hand(backend, momentum, mean_work):
    options = {"model": Slope(), "batch_size": 1, "client_lr": 0.1, "client_momentum": momentum}
    process = fedreg.get("fednova", backend, **options).build(Unequal())
    state, _ = process.next(process.initialize())
    assert float(state.weights["w"]) == pytest.approx(-0.1 * mean_work * 2 / 3)
