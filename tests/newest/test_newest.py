"""Real benches on the newest libraries: `tox run -e newest`."""

import subprocess
import sys
from pathlib import Path

import pytest

import fedreg
from tests.toys import small_npz

MODELS = """
def linen(classes):
    import flax.linen as nn

    class Net(nn.Module):
        @nn.compact
        def __call__(self, x, train):
            x = nn.BatchNorm(use_running_average=not train)(nn.Dense(8)(x))
            return nn.Dense(classes)(nn.Dropout(0.1, deterministic=not train)(x))

    return Net()

def nnx(classes, seed):
    from flax import nnx

    return nnx.Linear(3, classes, rngs=nnx.Rngs(seed))

def keras(classes):
    import keras

    layers = keras.layers
    hidden = [layers.Dense(8), layers.BatchNormalization(), layers.Dropout(0.1)]
    return keras.Sequential([*hidden, layers.Dense(classes)])
"""
DEPRECATED = """
import warnings, fedreg
from fedreg.protocol import StreamingAggregator

@fedreg.register("old")
class Old(StreamingAggregator):
    def notes(self, ctx):
        warnings.warn("on its way out", DeprecationWarning, stacklevel=2)
        return []
"""

pytestmark = pytest.mark.usefixtures("worker_processes")


def ok_runs(*arguments, **options):
    runs = fedreg.bench(*arguments, progress=False, **options).runs
    assert [run["error"] for run in runs if run["status"] != "ok"] == []
    return runs


def test_a_deprecated_call_of_ours_fails_its_run_in_a_worker():
    Path("old.py").write_text(DEPRECATED)
    options = {"aggregator": "old", "plugins": "old.py", "data": small_npz(), "rounds": 1}
    (run,) = fedreg.bench("fedavg", "jax", **options).runs
    assert "DeprecationWarning: on its way out" in run["error"]


@pytest.mark.page
def test_the_four_algorithms_agree_on_both_back_ends():
    runs = ok_runs(None, ["jax", "tf"], rounds=2)
    assert len(runs) == 8
    for on_jax, on_tf in zip(runs[::2], runs[1::2], strict=True):
        assert on_jax["score"] == pytest.approx(on_tf["score"], rel=0.02)
    assert "<svg" in next(Path("fedreg-results/figures").glob("*.svg")).read_text()


def test_a_private_convolutional_run_is_vectorized_on_both_back_ends():
    options = {"model": "cnn", "aggregator": "dp", "execution": "vectorized", "rounds": 1}
    runs = ok_runs("fedavg", ["jax", "tf"], noise_seed=0, **options)
    assert [run["runtime"]["execution"] for run in runs] == ["vectorized"] * 2
    assert runs[0]["metrics"]["epsilon"] > 0


@pytest.mark.parametrize(("model", "backend"), [("linen", "jax"), ("nnx", "jax"), ("keras", "tf")])
def test_a_frameworks_own_model_learns(model, backend):
    if model == "nnx" and subprocess.run([sys.executable, "-c", "import flax.nnx"]).returncode:
        pytest.skip("Flax's own NNX doesn't import on this JAX")
    Path("models.py").write_text(MODELS)
    options = {"data": small_npz(), "partition": "iid", "clients": 2, "clients_per_round": 2}
    (run,) = ok_runs("fedavg", backend, model=f"models.py:{model}", rounds=40, **options)
    assert run["metrics"]["accuracy"] > 0.7
