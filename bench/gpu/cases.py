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

CASE_S, TIMED_S, LEAST_S = 150, 3, 10
"""The most that a case may take, the time that is measured, and the least to start one with."""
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
        """pfl gets the same precision. It has no reconstruction, and no rule but the mean."""
        if self.precision == "bfloat16":
            return self._replace(precision="float32")
        workload = WORKLOADS[self.workload]
        name = self.workload if "pfl" in workload.peers else workload.model
        return (
            Case(name, self.cohort, "pfl", precision=self.precision) if name in WORKLOADS else None
        )


def cases():
    first = "linear scaffold median recon resnet quantize krum own-cnn topk fedbuff-50".split()
    ours = [
        *map(Case, ("mlp", "cnn")),
        *(Case(name, contender="module") for name in "own-mlp own-cnn resnet18 resnet".split()),
        Case("batch-norm"),
        *map(Case, first),
        Case("resnet18", contender="torch", execution="sequential"),
        *(Case(name, contender="pfl", processes=4) for name in ("mlp", "cnn", "resnet")),
        *(Case(name, contender="torch") for name in "mlp own-cnn resnet linear scaffold".split()),
        *(Case(name, precision=each) for name in ("cnn", "mlp") for each in ("tf32", "bfloat16")),
        *(Case(name, 1000) for name in ("mlp", "linear", "recon", "cnn")),
        *(Case(name, execution="sequential") for name in ("mlp", "cnn", "resnet")),
        *(Case(name, contender="torch", execution="sequential") for name in ("own-cnn", "resnet")),
    ]
    return list(dict.fromkeys(each for case in ours for each in (case.rival, case) if each))


def checked(check, device, limit_s):
    variables = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}  # They share the device.
    command = sys.executable, "-m", "bench.gpu.checks", check, device
    with tempfile.TemporaryFile("w+") as log:
        # In a group of its own, so that a command's workers end with it.
        process = subprocess.Popen(
            command, stdout=log, stderr=log, env=variables, start_new_session=True
        )
        with ending(limit_s, lambda: os.killpg(process.pid, signal.SIGKILL)) as is_late:
            process.wait()
        if process.returncode:
            return failure(is_late, log)
    return {"status": "ok", **json.loads(Path(f"{check}.json").read_text())}


def timed(case, folder, device, limit_s):
    options = {"execution": case.execution, "precision": case.precision}
    cohort = case.cohort // case.processes
    told = workloads.case(case.workload, folder, device, clients_per_round=cohort, **options)
    with tempfile.TemporaryFile("w+") as log:
        try:
            with contextlib.ExitStack() as stack:
                starting = (
                    contest.started(case.contender, told, log=log) for _ in range(case.processes)
                )
                contenders = list(map(stack.enter_context, starting))

                def kill():
                    for each in contenders:
                        each.process.kill()

                stack.callback(kill)  # They have nothing to save, and may be slow to exit.
                is_late = stack.enter_context(ending(limit_s, kill))
                timing, runtime = measured(contenders, device), contenders[0].ask([])
        except (subprocess.CalledProcessError, BrokenPipeError):
            return failure(is_late, log)
    if not runtime.pop("is_finite"):
        return {"status": "failed", "cause": "Some of its updates were not finite."}
    asked = {"device": device} | (
        options if case.contender != "pfl" else {"precision": case.precision}
    )
    if other := [f"{key}={runtime[key]}" for key, value in asked.items() if runtime[key] != value]:
        return {"status": "fallback", "cause": f"It ran with {', '.join(other)}.", **runtime}
    return {"status": "ok", **timing, **runtime}


def measured(contenders, device):
    """Time rounds for about `TIMED_S`, after some that compile and show how many that is."""

    def seconds(rounds):
        cohorts, started = [each.cohorts(rounds) for each in contenders], time.perf_counter()
        with ThreadPoolExecutor(len(contenders)) as pool:
            list(pool.map(contest.Contender.ask, contenders, cohorts))
        return time.perf_counter() - started

    seconds(1)
    one = seconds(1)
    if one < TIMED_S / 30:  # A single round overlaps with no other, so it is slower.
        one = seconds(10) / 10
    rounds = max(2, round(TIMED_S / one))
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(seconds, rounds)
        busy = busy_share(running) if device == "gpu" else None
    return {"ms": 1000 * running.result() / rounds, "rounds": rounds, "busy_share": busy}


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


def failure(is_late, log):
    log.seek(0)
    text = log.read().strip()[-4000:]
    if is_late.is_set():
        return {"status": "timed out", "log": text}
    return {"status": "failed", "cause": text.rpartition("\n")[2][:300], "log": text}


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


def main(out, device, deadline, only):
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
    for case in chosen:
        found = None
        if limit_s() >= LEAST_S:
            found = timed(case, Path().absolute(), device, limit_s())
        if not found or (found["status"] == "timed out" and limit_s() <= 0):
            found = {"status": "not run", "cause": "The time was up."}
        rival = results.get(str(case.rival), {})
        if "ms" in found and "ms" in rival and case.rival != case:
            found |= {"ratio": rival["ms"] / found["ms"], "against": str(case.rival)}
        record(str(case), found)
    if any(results[name]["status"] != "ok" for name in checks):
        print("A check did not pass, so these times may be those of a wrong result.")
    return any(each["status"] not in ("ok", "not run") for each in results.values())


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2], float(sys.argv[3]), sys.argv[4]))
