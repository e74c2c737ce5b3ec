"""Prints each contender's speed as a ratio to the baseline's in the same run."""

import collections
from statistics import fmean

import pytest

from fedreg_tf.backend import TensorFlowBackend

_SECONDS = collections.defaultdict(list)
_RESULTS = {}


def pytest_configure(config):
    # The process-wide settings of a `fedreg bench` worker, which must precede any TensorFlow work.
    TensorFlowBackend("auto", owns_process=True)


@pytest.fixture
def benchmark(benchmark):
    yield benchmark
    if benchmark.stats and benchmark.extra_info:
        key = benchmark.group, benchmark.extra_info["contender"]
        _SECONDS[key].append(benchmark.stats["mean"])
        _RESULTS[key] = benchmark.extra_info["result"]


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter):
    line = "{:10}{:17}{:>10}{:>8}{:>22}{:>10}".format
    terminalreporter.section("speed against the baseline, or for recon against linear")
    terminalreporter.line(line("workload", "contender", "ms/round", "ratio", "by turn", "result"))
    for (name, contender), turns in _SECONDS.items():
        baseline = _SECONDS.get((name, "baseline")) or _SECONDS.get((name, "linear"), [])
        ratio = f"{fmean(baseline) / fmean(turns):.2f}x" if baseline else "-"
        each = " ".join(f"{a / b:.2f}" for a, b in zip(baseline, turns, strict=False))
        time, result = f"{1000 * fmean(turns):.1f}", f"{_RESULTS[name, contender]:.4f}"
        terminalreporter.line(line(name, contender, time, ratio, each, result))
    terminalreporter.line("The result is the test accuracy, or for recon the last training loss.")
