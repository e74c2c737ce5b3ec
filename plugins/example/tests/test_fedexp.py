import numpy as np
import pytest

import fedreg
import fedreg.testing
from fedreg.protocol import Dataset, DataSpec, Examples, Model, Task


def test_it_conforms():
    fedreg.testing.check("fedexp")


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


# At the rate 1 the deltas are -4 and 2. Their mean is -1, and their mean square 10.
@pytest.mark.parametrize(("floor", "stretch"), [(1, 10 / (2 * (1 + 1))), (9, 1)])
@pytest.mark.parametrize("backend", fedreg.algorithms()["fedexp"])
def test_a_round_by_hand(backend, floor, stretch):
    options = {"model": Slope(), "batch_size": 1, "client_lr": 1, "floor": floor}
    process = fedreg.get("fedexp", backend, **options).build(Unequal())
    state, _ = process.next(process.initialize())
    assert float(state.weights["w"]) == pytest.approx(-stretch)
