"""Prints each contender's speed as a ratio to the baseline's in the same run."""

import collections
from statistics import fmean

import pytest

from fedreg_tf.backend import TensorFlowBackend

_SECONDS = collections.defaultdict(list)
_ACCURACY = {}


def pytest_configure(config):
    # The process-wide settings of a `fedreg bench` worker, which must precede any TensorFlow work.
    TensorFlowBackend("auto", owns_process=True)


@pytest.fixture
def benchmark(benchmark):
    yield benchmark
    if benchmark.stats and benchmark.extra_info:
        key = benchmark.group, benchmark.extra_info["contender"]
        _SECONDS[key].append(benchmark.stats["mean"])
        _ACCURACY[key] = benchmark.extra_info["accuracy"]


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter):
    line = "{:10}{:17}{:>10}{:>8}{:>22}{:>10}".format
    terminalreporter.section("speed against the baseline")
    terminalreporter.line(line("workload", "contender", "ms/round", "ratio", "by turn", "accuracy"))
    for (name, contender), turns in _SECONDS.items():
        baseline = _SECONDS.get((name, "baseline"), [])
        ratio = f"{fmean(baseline) / fmean(turns):.2f}x" if baseline else "-"
        each = " ".join(f"{a / b:.2f}" for a, b in zip(baseline, turns, strict=False))
        time, accuracy = f"{1000 * fmean(turns):.1f}", f"{_ACCURACY[name, contender]:.4f}"
        terminalreporter.line(line(name, contender, time, ratio, each, accuracy))
