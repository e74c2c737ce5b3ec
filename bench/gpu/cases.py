"""The GPU benchmark's cases, the most telling first. Each is a process that may fail by itself."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import fedreg
from bench import contest, synthetic, workloads
from bench.gpu.checks import CHECKS
from bench.workloads import WORKLOADS
from fedreg.saving import write_whole

CASE_S, TIMED_S, LEAST_S = 180, 2, 30
"""The most that a case may take to start, the time that is measured, and the least it is given."""
LINE = "{:44}{:>10}{:>9}{:>7}{:>9}{:>11}{:>8}  {}".format


class Case(NamedTuple):
    workload: str
    cohort: int = 100
    contender: str = "jax"
    execution: str = "vectorized"
    precision: str = "float32"
    processes: int = 1
    """So many share the card and the cohort. Nothing adds up their sums, which favours them."""

    def __str__(self):
        way = self.execution if self.contender != "pfl" else f"x{self.processes}"
        how = [way, self.precision]
        return " ".join([self.workload, str(self.cohort), self.contender, *how])

    @property
    def rival(self):
        """pfl gets the same precision. It has no reconstruction, and no rule but the mean.

        A larger cohort has none, since pfl takes as much longer.
        """
        if self.cohort != 100:
            return None
        if self.precision == "bfloat16":
            return self._replace(precision="float32")
        workload = WORKLOADS[self.workload]
        name = self.workload if "pfl" in workload.peers else workload.model
        return (
            Case(name, self.cohort, "pfl", precision=self.precision) if name in WORKLOADS else None
        )


def cases():
    """The ResNet-18s lie apart, since only two of them fit a card at once."""
    parts = "batch-norm scaffold median quantize krum topk fedbuff-50 dp-sgd recon".split()
    deep = Case("resnet18", contender="module")
    ours = [
        *map(Case, ("linear", "mlp", "cnn", "resnet")),
        *(Case(name, contender="module") for name in ("own-mlp", "own-cnn", "resnet")),
        deep,
        *map(Case, parts),
        *(Case(name, contender="pfl", processes=4) for name in "mlp cnn resnet resnet18".split()),
        deep._replace(precision="tf32"),
        *(Case("cnn", precision=each) for each in ("tf32", "bfloat16")),
        *(Case(name, contender="torch") for name in ("own-mlp", "own-cnn", "resnet")),
        *(Case(name, 100, "torch", "sequential") for name in ("own-cnn", "resnet18")),
        *(Case(name, 1000) for name in ("mlp", "cnn")),
        *(Case(name, execution="sequential") for name in ("mlp", "cnn")),
        deep._replace(precision="bfloat16"),
    ]
    return list(dict.fromkeys(each for case in ours for each in (case.rival, case) if each))


def checked(check, device, limit_s):
    command = sys.executable, "-m", "bench.gpu.checks", check, device
    with tempfile.TemporaryFile("w+") as log:
        # In a group of its own, so that a command's workers end with it.
        process = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)
        with ending(limit_s, lambda: os.killpg(process.pid, signal.SIGKILL)) as is_late:
            process.wait()
        if process.returncode:
            return failure(limit_s if is_late.is_set() else None, process.returncode, log)
    return {"status": "ok", **json.loads(Path(f"{check}.json").read_text())}


class Entrant:
    """A case's processes, and what has been `found` so far."""

    def __init__(self, case, device, stack):
        self.case, self.found, self._device = case, {"status": "ok"}, device
        self._options = {"execution": case.execution, "precision": case.precision}
        size = {"clients_per_round": case.cohort // case.processes}
        told = workloads.case(case.workload, Path().absolute(), device, **size, **self._options)
        self._log = stack.enter_context(tempfile.TemporaryFile("w+"))  # noqa: SIM115
        stack.enter_context(contextlib.suppress(BrokenPipeError))
        self._contenders = [
            stack.enter_context(contest.started(case.contender, told, log=self._log))
            for _ in range(case.processes)
        ]
        stack.callback(self._kill)  # They have nothing to save, and may be slow to exit.

    def attempt(self, step, limit_s):
        """Take one of the three steps below, unless an earlier one has failed."""
        if self.found["status"] == "ok":
            with ending(limit_s, self._kill) as is_late:
                try:
                    step(self)
                except (subprocess.CalledProcessError, BrokenPipeError) as error:
                    status = getattr(error, "returncode", "unknown")
                    self.found = failure(limit_s if is_late.is_set() else None, status, self._log)

    def compile(self):
        self._seconds(1)

    def time(self):
        """Time rounds for about `TIMED_S`, after some that show how many that is."""
        one = self._seconds(1)
        if one < TIMED_S / 30:  # A single round overlaps with no other, so it is slower.
            one = self._seconds(10) / 10
        rounds = max(2, round(TIMED_S / one))
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(self._seconds, rounds)
            busy = busy_share(running) if self._device == "gpu" else None
        self.found |= {"ms": 1000 * running.result() / rounds, "rounds": rounds, "busy_share": busy}

    def confirm(self):
        """Keep the time only if it is that of what was asked for."""
        runtime, asked = self._contenders[0].ask([]), {"device": self._device, **self._options}
        other = [
            f"{k}={runtime[k]}" for k, value in asked.items() if runtime.get(k, value) != value
        ]
        if not runtime.pop("is_finite"):
            self.found = {"status": "failed", "cause": "Some of its updates were not finite."}
        elif other:
            self.found = {"status": "fallback", "cause": f"It ran with {', '.join(other)}."}
        self.found |= runtime

    def _seconds(self, rounds):
        cohorts, started = [each.cohorts(rounds) for each in self._contenders], time.perf_counter()
        with ThreadPoolExecutor(len(cohorts)) as pool:
            list(pool.map(contest.Contender.ask, self._contenders, cohorts))
        return time.perf_counter() - started

    def _kill(self):
        for each in self._contenders:
            each.process.kill()


def timed(group, device, limit_s):
    """Return what each case gave. They compile at once, and each is timed while the others wait."""
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(len(group)) as pool:
        entrants = [Entrant(case, device, stack) for case in group]
        list(pool.map(lambda each: each.attempt(Entrant.compile, limit_s()), entrants))
        for each in entrants:
            each.attempt(Entrant.time, limit_s())
        list(pool.map(lambda each: each.attempt(Entrant.confirm, limit_s() + LEAST_S), entrants))
    return {each.case: each.found for each in entrants}


def busy_share(running):
    """Return the share of the time in which a kernel ran, as nvidia-smi samples it."""
    card = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
    query = f"nvidia-smi --id={card} --query-gpu=utilization.gpu --format=csv,noheader,nounits"
    samples = []
    time.sleep(1)  # A sample looks back for up to a second.
    with contextlib.suppress(OSError, ValueError, subprocess.SubprocessError):
        while not running.done():
            samples.append(float(subprocess.check_output(query.split(), timeout=5)) / 100)
            time.sleep(0.1)
    # The last may be from after the end.
    return fmean(samples[:-1]) if len(samples) > 1 else None


@contextlib.contextmanager
def ending(limit_s, kill):
    """Call `kill` if the block lasts too long. Yield the event that says so."""
    is_late = threading.Event()
    timer = threading.Timer(limit_s, lambda: (is_late.set(), kill()))
    timer.start()
    try:
        yield is_late
    finally:
        timer.cancel()


def failure(ended_after_s, status, log):
    """Say why a process gave nothing. One that had less than its time is not at fault."""
    log.seek(0)
    text = log.read().strip()[-4000:]
    if ended_after_s is not None:
        return {"status": "timed out" if ended_after_s >= CASE_S else "not run", "log": text}
    cause = text.rpartition("\n")[2][:300]
    return {"status": "failed", "cause": f"It exited with {status}. {cause}", "log": text}


def row(name, found):
    if "ms" not in found:
        return f"{name:44}{found['status']:>10}  {found.get('cause', '')}"
    formats = {
        "ms": ".2f",
        "ratio": ".1f",
        "busy_share": ".0%",
        "peak_mb": ".0f",
        "compile_s": ".1f",
        "result": ".3f",
    }
    cells = ["-" if found.get(k) is None else format(found[k], how) for k, how in formats.items()]
    return LINE(name, *cells, found.get("against", ""))


def main(out, device, deadline, only, together):
    checks = {f"check {each}": each for each in CHECKS if re.search(only, f"check {each}")}
    chosen = {each for case in cases() if re.search(only, str(case)) for each in (case, case.rival)}
    chosen = [case for case in cases() if case in chosen]
    results = {str(each): {"status": "not run"} for each in (*checks, *chosen)}

    def record(name, found):
        results[name] = found
        about = {"fedreg": fedreg.__version__, "device": device, "cases": results}
        write_whole(out, json.dumps(about, indent=1).encode())
        print(row(name, found).rstrip(), flush=True)

    def limit_s():
        return min(CASE_S, deadline - time.time())

    print(
        LINE("", "ms/round", "ratio", "busy", "peak MB", "compile s", "result", "against"),
        flush=True,
    )
    with ThreadPoolExecutor(min(len(CHECKS), os.cpu_count())) as pool:
        running = {
            name: pool.submit(lambda each: checked(each, device, limit_s()), check)
            for name, check in checks.items()
        }
        images = synthetic.Images(test_rows=1000).read()
        workloads.export(Path(), images, workloads.ratings(2000, 200_000))
        for name, each in running.items():
            record(name, each.result())
    while chosen and limit_s() >= LEAST_S:
        group, chosen = chosen[:together], chosen[together:]
        for case, found in timed(group, device, limit_s).items():
            rival = results.get(str(case.rival), {})
            if "ms" in found and "ms" in rival and case.rival != case:
                found |= {"ratio": rival["ms"] / found["ms"], "against": str(case.rival)}
            record(str(case), found)
    if chosen:
        print(f"The time was up before the last {len(chosen)} cases.")
    if any(results[name]["status"] != "ok" for name in checks):
        print("A check did not pass, so these times may be those of a wrong result.")
    return any(each["status"] not in ("ok", "not run") for each in results.values())


if __name__ == "__main__":
    sys.exit(
        main(Path(sys.argv[1]), sys.argv[2], float(sys.argv[3]), sys.argv[4], int(sys.argv[5]))
    )
