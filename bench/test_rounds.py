"""The time of one round, for each workload and contender."""

import numpy as np
import pytest

from bench import workloads
from bench.baseline import Baseline
from bench.workloads import WORKLOADS
from fedreg_jax import models

WARM_UP_ROUNDS = 2


def time_rounds(benchmark, name, contender, run_round):
    workload = WORKLOADS[name]
    cohorts = workloads.cohorts(workload)
    benchmark.group = name
    benchmark.extra_info["contender"] = contender
    benchmark.pedantic(
        run_round,
        setup=lambda: ((next(cohorts),), {}),
        rounds=workload.timed_rounds,
        warmup_rounds=WARM_UP_ROUNDS,
    )


def record_accuracy(benchmark, accuracy):
    benchmark.extra_info["accuracy"] = accuracy
    assert accuracy > 0.15, "no better than chance"


def time_baseline(benchmark, name, contender, **layers):
    data = workloads.task().dataset
    weights = workloads.build(WORKLOADS[name], "jax").initialize().weights
    baseline = Baseline(data.train, weights, **layers)
    time_rounds(benchmark, name, contender, baseline.round)
    record_accuracy(benchmark, baseline.accuracy(data.test))


@pytest.mark.parametrize("contender", ["baseline", "jax", "tf"])
@pytest.mark.parametrize("name", WORKLOADS)
def test_round(benchmark, name, contender):
    if contender == "baseline":
        time_baseline(benchmark, name, contender)
        return
    process = workloads.build(WORKLOADS[name], contender)
    state = process.initialize()

    def run_round(cohort):
        nonlocal state
        state, _ = process.next(state, cohort)

    time_rounds(benchmark, name, f"fedreg {contender}", run_round)
    record_accuracy(benchmark, process.evaluate(state)["accuracy"])


def test_round_of_baseline_with_our_layers(benchmark):
    """Tells how much of the gain on cnn is the layers', and how much the engine's."""
    layers = {"convolve": models._convolve_by_patches, "max_pool": models._max_pool}
    time_baseline(benchmark, "cnn", "baseline, our layers", **layers)


@pytest.mark.parametrize("name", WORKLOADS)
def test_the_baseline_does_the_same_work(name):
    process = workloads.build(WORKLOADS[name], "jax", shuffle=False)
    state, cohort = process.initialize(), [0, 1, 2]
    baseline = Baseline(workloads.task().dataset.train, state.weights, shuffle=False)
    baseline.round(cohort)
    state, _ = process.next(state, cohort)
    for key, weight in state.weights.items():
        np.testing.assert_allclose(
            weight, baseline.weights[key], atol=1e-3 if name == "cnn" else 1e-5
        )
