"""The time of one round, for each workload and contender.

Each contender is a process of its own, and only one is alive at a time. They take turns, so that a
slow spell on the machine doesn't fall on one of them alone.
"""

import os
import sys
from pathlib import Path

import pytest

from bench import contest, workloads
from bench.workloads import WORKLOADS
from fedreg_tff import environment

TURNS = 3
CASES = [
    (name, turn, contender)
    for turn in range(TURNS)
    for name, workload in WORKLOADS.items()
    for contender in (*workload.ours, *workload.peers)
    if workload.timed_rounds
]


def least_accuracy(name, contender):
    """In seven rounds the ResNet learns little, and some peers' order of rows gives the CNN 0.58.

    An update that is cut, stale or noisy teaches less too.
    """
    if name in ("resnet", "dp-sgd"):
        return 0.15
    is_torch_cnn = name == "cnn" and contender in ("pfl", "flwr")
    return 0.5 if is_torch_cnn or name in ("topk", "fedbuff-50") else 0.6


def python_of(contender):
    if contender in workloads.OURS:
        return sys.executable
    if contender == "tff":
        return environment.python(print)
    return Path(os.environ["PEERS"], contender.partition("-")[0], "bin/python")


@pytest.mark.parametrize(("name", "turn", "contender"), CASES)
def test_round(benchmark, folder, name, turn, contender):
    benchmark.group = name
    with contest.started(contender, workloads.case(name, folder), python_of(contender)) as started:
        benchmark.pedantic(
            started.ask,
            setup=lambda: ((started.cohorts(1),), {}),
            rounds=WORKLOADS[name].timed_rounds,
            warmup_rounds=2,
        )
        result = started.ask([])["result"]
    benchmark.extra_info.update(contender=contender, result=result)
    has_learnt = result < 5 if name == "recon" else result > least_accuracy(name, contender)
    assert has_learnt, result
