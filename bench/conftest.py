"""Prints each contender's speed as a ratio to the baseline's in the same run."""

import pytest

from fedreg_tf.backend import TensorFlowBackend

_TIMED = []


def pytest_configure(config):
    # The process-wide settings of a `fedreg bench` worker, which must precede any TensorFlow work.
    TensorFlowBackend("auto", owns_process=True)


@pytest.fixture(autouse=True)
def _collect(request):
    benchmark = (
        request.getfixturevalue("benchmark") if "benchmark" in request.fixturenames else None
    )
    yield
    if benchmark is not None and benchmark.stats and "accuracy" in benchmark.extra_info:
        _TIMED.append((benchmark.group, benchmark.stats["mean"], benchmark.extra_info))


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter):
    baselines = {group: mean for group, mean, info in _TIMED if info["contender"] == "baseline"}
    terminalreporter.section("speed against the baseline")
    terminalreporter.line(
        f"{'workload':10}{'contender':22}{'ms/round':>10}{'ratio':>8}{'accuracy':>10}"
    )
    for group, mean, info in _TIMED:
        ratio = f"{baselines[group] / mean:.2f}x" if group in baselines else "-"
        terminalreporter.line(
            f"{group:10}{info['contender']:22}{1000 * mean:10.1f}{ratio:>8}{info['accuracy']:10.4f}"
        )
