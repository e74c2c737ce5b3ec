"""A user's own PyTorch loop under fedreg, beside the same loop in a plain `for`."""

import collections
import time
from statistics import fmean

import numpy as np
import pytest

from bench import contest, workloads
from bench.test_rounds import TURNS, least_accuracy
from bench.workloads import WORKLOADS

CONTENDERS = "loop", "for", "for-sliced"


def ticks():
    """Return the time that the machine's cores have worked for, and have been idle for."""
    with open("/proc/stat") as file:  # noqa: PTH123
        user, nice, system, idle = map(int, file.readline().split()[1:5])
    return np.array([user + nice + system, idle])


@pytest.mark.parametrize("name", ["own-mlp", "own-cnn", "resnet"])
def test_loop(folder, say, name):
    rounds, turns = WORKLOADS[name].timed_rounds, collections.defaultdict(list)
    for contender in CONTENDERS * TURNS:
        with contest.started(contender, workloads.case(name, folder)) as started:
            started.ask(started.cohorts(2))
            began, before = time.perf_counter(), ticks()
            started.ask(started.cohorts(rounds))
            seconds, (busy, idle) = (time.perf_counter() - began) / rounds, ticks() - before
            result = started.ask([])["result"]
        assert result > min(0.5, least_accuracy(name, contender))
        turns[contender].append((seconds, busy / (busy + idle), result))
    ours = [each[0] for each in turns["loop"]]
    for contender, own in turns.items():
        times, busy, results = zip(*own, strict=True)
        ratios = " ".join(f"{a / b:.2f}" for a, b in zip(times, ours, strict=True))
        speed = f"{fmean(times) / fmean(ours):.2f}x fedreg's time, by turn {ratios}"
        rest = f"cores {fmean(busy):.0%} busy; accuracy {results[0]:.3f}"
        say(f"{name} {contender}: {1000 * fmean(times):.0f} ms a round, {speed}; {rest}")
