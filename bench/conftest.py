"""Prints the ratios of one run, the limit that the machine's arithmetic sets, and each result."""

import collections
import timeit
from statistics import fmean

import numpy as np
import pytest

from bench import workloads
from bench.workloads import KERNELS, OPACUS, OURS, PEERS, WORKLOADS

_SECONDS = collections.defaultdict(list)
"""Each turn's mean, by workload and contender."""
_RESULTS, _SAID = {}, []


@pytest.fixture
def benchmark(benchmark):
    yield benchmark
    if benchmark.stats and benchmark.extra_info:
        key = benchmark.group, benchmark.extra_info["contender"]
        _SECONDS[key].append(benchmark.stats["mean"])
        _RESULTS[key] = benchmark.extra_info["result"]


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workloads")
    workloads.export(folder, workloads.fashion_mnist(), workloads.ratings())
    return folder


@pytest.fixture
def say():
    """Add a sentence to the summary."""
    return _SAID.append


def flops_a_second(size=2000):
    matrix = np.ones((size, size), np.float32)
    return 2 * size**3 / min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=5))


def comparison(name, contender):
    """Return how many times faster it is than its rival, or dearer than the plain workload.

    jax's rival is the fastest peer, tf's is TFF, and that of torch and module is pfl. Under
    DP-SGD it is the faster form of Opacus. A peer's line says how much slower than jax it is.
    """
    workload, own = WORKLOADS[name], _SECONDS[name, contender]
    plain = name if name == "recon" else workload.model
    if contender not in OURS:
        found, wording = [(name, "jax")], "{:.2f}x the time of {}, by turn {}"
    elif workload.peers == OPACUS:
        found, wording = [(name, peer) for peer in OPACUS], "{:.2f}x the speed of {}, by turn {}"
    elif name != plain and not workload.is_own:
        found, wording = [(plain, contender)], "{:.2f}x the time of {}, by turn {}"
    else:
        peers = {"tf": ("tff",), "torch": ("pfl",), "module": ("pfl",)}.get(contender, PEERS)
        found, wording = [(plain, peer) for peer in peers], "{:.2f}x the speed of {}, by turn {}"
    found = [key for key in found if key in _SECONDS]
    if not found:
        return ""
    other = min(found, key=lambda key: fmean(_SECONDS[key]))
    is_dearer = other[1] == contender or contender not in OURS
    pair = (own, _SECONDS[other]) if is_dearer else (_SECONDS[other], own)
    turns = " ".join(f"{a / b:.2f}" for a, b in zip(*pair, strict=False))
    return wording.format(fmean(pair[0]) / fmean(pair[1]), " on ".join(other), turns)


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter):
    line, rate = "{:12}{:13}{:>9}{:>9}  {}".format, flops_a_second()
    terminalreporter.section("side by side")
    terminalreporter.line(line("workload", "", "ms/round", "result", ""))
    for (name, contender), turns in list(_SECONDS.items()):
        time, result = f"{1000 * fmean(turns):.1f}", f"{_RESULTS[name, contender]:.4f}"
        terminalreporter.line(line(name, contender, time, result, comparison(name, contender)))
    for name in KERNELS:
        limit = f"{1000 * WORKLOADS[name].flops / rate:.1f}"
        terminalreporter.line(line(name, "limit", limit, "", ""))
    terminalreporter.line("The result is the test accuracy, or for recon the last training loss.")
    terminalreporter.line(f"The limit is a round's FLOPs at {rate / 1e9:.0f} GFLOP/s.")
    for sentence in _SAID:
        terminalreporter.line(sentence)
