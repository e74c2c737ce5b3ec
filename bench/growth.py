"""How time and memory grow with rounds, cohort, population and rows: `python -m bench.growth`.

Each line is from a new process, whose peak memory is then its own. The last needs 10 GB.
"""

import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import fedreg
from bench import workloads
from bench.synthetic import Images

USUAL = {"rounds": 200, "cohort": 100, "population": 10_000}


def timed(process, first_cohorts, rounds):
    """Return the last state, and the ms a round after some cohorts that aren't timed."""
    state = process.initialize()
    for cohort in first_cohorts:
        state, _ = process.next(state, cohort)
    started = time.perf_counter()
    for _ in range(rounds):
        state, _ = process.next(state)
    return state, 1000 * (time.perf_counter() - started) / rounds


def peak_mb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def build(algorithm, cohort, **data):
    chosen = fedreg.get(algorithm, model="mlp", clients_per_round=cohort, **workloads.FEDAVG)
    return chosen.build(Images(rows_each=20, **data), device="cpu")


def stateless(rounds, cohort, population):
    process = build("fedavg", cohort, population=population, side=8)
    _, ms = timed(process, [None, None], rounds)
    sizes = f"{rounds:>7}{cohort:>8}{population:>9}"
    return f"{sizes}{ms:>10.1f}{process.compile_s:>10.1f}{peak_mb():>9.0f}"


def stateful(population):
    """Time SCAFFOLD once every client has a state, which is as large as the model."""
    process = build("scaffold", 100, population=population)
    state, ms = timed(process, np.arange(population).reshape(-1, 100), 200)
    held = sum(x.nbytes for each in state.clients.values() for x in fedreg.tree.leaves(each))
    return f"{len(state.clients):>8}{ms:>10.1f}{held / 1e6:>10.0f}{peak_mb():>9.0f}"


def private(rows, batch_size):
    """Time DP-SGD on one client. Every example's gradient, at once, would take 0.8 MB a row."""
    chosen = fedreg.get("dp-sgd", model="mlp", clients_per_round=1, batch_size=batch_size)
    process = chosen.build(Images(rows_each=rows, population=1), device="cpu")
    _, ms = timed(process, [None], 3)
    return f"{rows:>7}{batch_size:>8}{ms:>10.0f}{peak_mb():>9.0f}"


def main():
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as apart:
        print(" rounds  cohort  clients  ms/round  set-up s  peak MB")
        for change in ({}, *({name: 10 * value} for name, value in USUAL.items())):
            print(apart.submit(stateless, **USUAL | change).result(), flush=True)
        print("\n   rows   batch  ms/round  peak MB")
        for sizes in ((1000, 20), (10_000, 20), (10_000, 2000)):
            print(apart.submit(private, *sizes).result(), flush=True)
        print("\n clients  ms/round  state MB  peak MB")
        for population in (1000, 10_000):
            print(apart.submit(stateful, population).result(), flush=True)


if __name__ == "__main__":
    main()
