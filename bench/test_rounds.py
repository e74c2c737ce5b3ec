"""The time of one round, for each workload and contender.

The contenders take turns, so that a slow spell on the machine doesn't fall on one of them alone.
"""

import numpy as np
import pytest

from bench import workloads
from bench.baseline import Baseline
from bench.workloads import WORKLOADS
from fedreg_jax import layers as ours

TURNS = 3
WARM_UP_ROUNDS = 1
CASES = [
    (name, turn, contender)
    for turn in range(TURNS)
    for name in WORKLOADS
    # "baseline+layers" tells how much of the gain on cnn is the layers', and how much the engine's.
    for contender in ["baseline", *["baseline+layers"] * (name == "cnn"), "jax", "tf"]
]
# Reconstruction is measured against `linear`, so that is timed again in each of its turns.
RECON_CASES = [
    (name, turn, backend)
    for turn in range(TURNS)
    for backend in ("jax", "tf")
    for name in ("linear", *workloads.RECON_ITEMS)
]


class Simulator:
    """fedreg through its public interface, with the methods of `Baseline`."""

    def __init__(self, process):
        self.process, self.state = process, process.initialize()

    def round(self, cohort):
        self.state, _ = self.process.next(self.state, cohort)

    def accuracy(self):
        return self.process.evaluate(self.state)["accuracy"]


def make(name, contender):
    if not contender.startswith("baseline"):
        return Simulator(workloads.build(WORKLOADS[name], contender))
    layers = {"convolve": ours._convolve_by_patches, "max_pool": ours._max_pool}
    weights = workloads.build(WORKLOADS[name], "jax").initialize().weights
    return Baseline(workloads.task().dataset, weights, **(layers if "+" in contender else {}))


@pytest.mark.parametrize(("name", "turn", "contender"), CASES)
def test_round(benchmark, name, turn, contender):
    runner, cohorts = make(name, contender), workloads.cohorts(WORKLOADS[name])
    benchmark.group = name
    benchmark.pedantic(
        runner.round,
        setup=lambda: ((next(cohorts),), {}),
        rounds=WORKLOADS[name].timed_rounds,
        warmup_rounds=WARM_UP_ROUNDS,
    )
    benchmark.extra_info.update(contender=contender, result=runner.accuracy())
    assert benchmark.extra_info["result"] > 0.15, "no better than chance"


@pytest.mark.parametrize(("name", "turn", "backend"), RECON_CASES)
def test_reconstruction(benchmark, name, turn, backend):
    if name == "linear":
        process = workloads.build(WORKLOADS[name], backend)
    else:
        process = workloads.build_recon(name, backend)
    history = [process.next(process.initialize())]

    def round():
        history[1:] = [process.next(history[-1][0])]

    benchmark.group = f"recon/{backend}"
    benchmark.pedantic(round, rounds=100 if backend == "jax" else 10)
    first, last = (metrics["train_loss"] for _, metrics in history)
    benchmark.extra_info.update(contender=name, result=last)
    assert last < 1.1 * first, "it is diverging"


@pytest.mark.parametrize("name", WORKLOADS)
def test_the_baseline_does_the_same_work(name):
    process = workloads.build(WORKLOADS[name], "jax", shuffle=False)
    state, cohort = process.initialize(), [0, 1, 2]
    baseline = Baseline(workloads.task().dataset, state.weights, shuffle=False)
    baseline.round(cohort)
    state, _ = process.next(state, cohort)
    for key, weight in state.weights.items():
        np.testing.assert_allclose(
            weight, baseline.weights[key], atol=1e-3 if name == "cnn" else 1e-5
        )
