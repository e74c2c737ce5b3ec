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
    for name in WORKLOADS
    for turn in range(TURNS)
    # "baseline+layers" tells how much of the gain on cnn is the layers', and how much the engine's.
    for contender in ["baseline", *["baseline+layers"] * (name == "cnn"), "jax", "tf"]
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
    benchmark.extra_info.update(contender=contender, accuracy=runner.accuracy())
    assert benchmark.extra_info["accuracy"] > 0.15, "no better than chance"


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
