"""The parent's side of a worker: starting it, watching a run, and ending it."""

import contextlib
import json
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from fedreg.errors import InputError, PartError
from fedreg.harness.jobs import Job
from fedreg.harness.worker import PART, SAMPLES, WEIGHTS, round_counter
from fedreg.registry import handover
from fedreg.registry.catalog import Registered
from fedreg.report.results import finite

POLL_S = 0.25
IN_WORKER = "FEDREG_IN_WORKER"


class _Lost(Exception):
    """The worker died or ran out of time."""


class Supervisor:
    """Runs requests on one back end's worker, which is reused, and restarted after it is lost."""

    def __init__(self, backend: Registered, device: str, scratch: Path, log: Path) -> None:
        # -P keeps the current folder off the path, where a user's file could shadow a module.
        module = [sys.executable, "-P", "-u", "-m", "fedreg.harness.worker"]
        self._command = [*module, backend.entry.name, device, str(scratch)]
        self._backend, self._log = backend.entry.name, log
        self._origin = handover.pack(backend.plugin)
        self._guests: frozenset[int] = frozenset()
        self._round = round_counter(scratch, "w+")
        self._process: subprocess.Popen[str] | None = None
        self.weights = scratch / WEIGHTS
        """Where the worker leaves a finished run's weights."""
        self.samples: NDArray[Any] | None = None
        """The current run's latest samples, if it has a generator."""
        self._scratch = scratch

    def check(self) -> None:
        """Raise `InputError` unless the back end starts, on the device that was asked for."""
        try:
            self._start()
        except _Lost as lost:
            raise InputError(f"The {self._backend} back end doesn't start: {lost}") from None
        finally:
            self.stop()

    def run(self, job: Job, on_round: Callable[[int], None]) -> dict[str, Any]:
        """Return the fields that a run gives its record. A failed one keeps its history."""
        fields: dict[str, Any] = {"history": []}
        self._round[0], self.samples = 0, None
        # A plugin may have changed the framework's settings, which must not reach another's run.
        if not self._guests <= job.guests:
            self.stop()
        self._guests = job.guests
        (self._scratch / PART).write_text("")
        try:
            if self._process is None:
                self._start()
            self._send(job.request)
            started = time.monotonic()

            def watch() -> None:
                on_round(int(self._round[0]))
                if job.time_limit is not None and time.monotonic() - started > job.time_limit:
                    raise _Lost(f"it ran past time_limit={job.time_limit:g} seconds.")

            while "error" not in (event := self._next(watch)):
                if "done" in event:
                    return {**fields, **event["done"], "metrics": finite(event["done"]["metrics"])}
                if "skipped" in event:
                    return {"status": "skipped", "error": event["skipped"]}
                if "runtime" in event:
                    fields |= {"device": event["runtime"].pop("device"), **event}
                    fields["notes"] = [*job.record["notes"], *event["notes"]]
                elif question := event.get("judge"):
                    self.samples = np.load(self._scratch / SAMPLES) if question["samples"] else None
                    self._send(job.judge.scores(question["counters"], self.samples))
                else:
                    fields["history"].append(finite(event["history"]))
            cause = event["error"]
        except (_Lost, InputError, PartError) as lost:
            self.stop()
            cause = f"{lost} The run used {job.suspects}." if job.suspects else str(lost)
            if doing := (self._scratch / PART).read_text(encoding="utf-8"):
                cause = f"while {doing}, {lost}"
        round = int(self._round[0])
        when = f"In round {round}" if round else "Before round 1"
        error = f"{when}, {cause.rstrip('.')}. The log is {self._log}."
        return fields | {"status": "failed", "error": error, "rounds": max(0, round - 1)}

    def stop(self) -> None:
        """End the worker and every process that it started."""
        process, self._process = self._process, None
        if process is None:
            return
        with contextlib.suppress(ProcessLookupError, PermissionError):
            if hasattr(os, "killpg"):
                os.killpg(process.pid, signal.SIGKILL)
        process.kill()
        process.wait()
        with contextlib.suppress(OSError):
            assert process.stdin is not None
            process.stdin.close()

    def _send(self, message: Any) -> None:
        assert self._process is not None and self._process.stdin is not None
        with contextlib.suppress(OSError):  # If it has died, `_next` says how.
            print(json.dumps(message), file=self._process.stdin, flush=True)

    def _start(self) -> None:
        self._log.parent.mkdir(exist_ok=True)
        with self._log.open("ab") as log:
            self._process = process = subprocess.Popen(
                self._command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                encoding="utf-8",
                env=os.environ | {IN_WORKER: "1"},
                start_new_session=True,
            )
        self._lines: queue.SimpleQueue[str] = queue.SimpleQueue()
        threading.Thread(target=_forward, args=(process.stdout, self._lines), daemon=True).start()
        self._send(self._origin)
        if refusal := self._next(lambda: None).get("refused"):
            raise InputError(refusal)

    def _next(self, watch: Callable[[], None]) -> dict[str, Any]:
        assert self._process is not None
        while True:
            watch()
            # Asked first, so that whatever it wrote before it died is still read.
            status = self._process.poll()
            with contextlib.suppress(queue.Empty):
                event: dict[str, Any] = json.loads(self._lines.get(timeout=POLL_S))
                return event
            if status is not None:
                how = f"signal: {signal.strsignal(-status)}" if status < 0 else f"status {status}"
                raise _Lost(f"the worker process died ({how}).")


def _forward(pipe: IO[str], lines: "queue.SimpleQueue[str]") -> None:
    with pipe:
        for line in pipe:
            if line.endswith("\n"):
                lines.put(line)
