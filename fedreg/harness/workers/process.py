"""A worker process as the command sees it: starting it, talking to it, and noticing its end."""

import contextlib
import errno
import json
import os
import pkgutil
import queue
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any

from fedreg.errors import InputError, PartError
from fedreg.harness.messages import (
    Assignment,
    StartMessage,
    WorkerEvent,
    clear_status,
    read_status,
)
from fedreg.harness.workers.main import ATTACHMENT

IN_WORKER = "FEDREG_IN_WORKER"
POLL_S = 0.25
LEAST_ROOM = 1 << 16
"""With fewer bytes free, a full disk is taken for the cause of a worker's fault."""
_NANNY_ONLY = {"MALLOC_TRIM_THRESHOLD_": "65536", "PYTHONHASHSEED": "6640"}
"""Values by which a nanny shows. The first makes rounds much slower."""
_NANNY_THREADS = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


class Stopped(Exception):
    """The reply that ends a worker's service, since the study is over."""


class WorkerProcess:
    """Runs one job at a time. The process is reused where that is safe, and otherwise replaced."""

    def __init__(self, scratch: Path, data: Path, gpu: str = "") -> None:
        scratch.mkdir()
        self._scratch, self._data = scratch, data
        self.attachment = scratch / ATTACHMENT
        """A job starts from the checkpoint in this file, if there is one."""
        # Its temporary files go with the scratch folder, since it is killed and can't remove them.
        self._variables = {IN_WORKER: "1", "TMPDIR": str(scratch)}
        if gpu:
            self._variables["CUDA_VISIBLE_DEVICES"] = gpu
        clear_status(scratch)
        self._log_read = 0
        self._process: subprocess.Popen[str] | None = None
        self._assignment: Assignment  # The latest job, which `_begin` sets.
        self._requested_at: float | None = None
        """When the worker got its run. None while it is starting."""
        self._device: str | None = None
        """What its back end runs on, once it is ready."""

    def run(
        self, assignment: Assignment, report: Callable[[WorkerEvent], Any], seconds: float = POLL_S
    ) -> WorkerEvent:
        """See a job through, and return its last event.

        `report` gets the others, at least every so many seconds, and returns the replies.
        """
        try:
            self._begin(assignment)
            while not (event := self._poll(seconds)).is_last:
                reply = report(event)
                if event.needs_reply:
                    self._write(reply)
            return event
        except (InputError, PartError) as fault:  # The run's own, such as a scorer that raises.
            return self._abort(str(fault))

    def warm_up(self, start: StartMessage) -> None:
        """Start a back end for jobs to come, without waiting for it."""
        self._begin(Assignment(start, None))

    def started_device(self, start: StartMessage) -> str:
        """Start a back end, and return the device that it chose. Raise `InputError` if it fails."""
        self.warm_up(start)
        while self._device is None:
            if (event := self._poll(POLL_S)).kind == "error":
                cause = event.fields["cause"]
                raise InputError(f"The {start['backend']} back end doesn't start: {cause}")
        return self._device

    def close(self) -> None:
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

    def _begin(self, assignment: Assignment) -> None:
        # A plugin may have changed the framework's settings, which must not reach another's run.
        if self._process and not (
            self._assignment.start["backend"] == assignment.start["backend"]
            and self._assignment.third_party <= assignment.third_party
        ):
            self.close()
        self._assignment = assignment
        clear_status(self._scratch)
        if not self._process:
            self._start()
        elif self._device:
            self._request()

    def _poll(self, seconds: float) -> WorkerEvent:
        """Wait a little for the next event. A worker that dies or runs too long gives an error."""
        assert self._process is not None
        # Asked first, so that whatever it wrote before it died is still read.
        ended = self._process.poll()
        event = self._read(seconds)
        limit, since = self._assignment.time_limit, self._requested_at
        if event.kind == "error" or ended is not None:
            self._require_room(event)
        if event.kind == "ready":
            self._device = event.fields["device"]
            self._request()
        elif event.kind == "error" and since is None:
            return self._abort(event.fields["cause"])
        elif event.kind == "error" and self._device == "gpu":
            self.close()  # After an error of CUDA's, all that the process asks of it would fail.
        elif event.kind == "idle" and ended is not None:
            how = f"signal: {signal.strsignal(-ended)}" if ended < 0 else f"status {ended}"
            return self._abort(f"the worker process died ({how}).")
        elif limit and since and not event.is_last and time.monotonic() - since > limit:
            return self._abort(f"it ran past time_limit={limit:g} seconds.")
        return self._with_status(event)

    def _write(self, message: Any) -> None:
        assert self._process is not None and self._process.stdin is not None
        with contextlib.suppress(OSError):  # If it has died, `_poll` says how.
            print(json.dumps(message), file=self._process.stdin, flush=True)

    def _abort(self, cause: str) -> WorkerEvent:
        """End the worker, and return the error that its run ends with."""
        _, current_part = read_status(self._scratch)
        self.close()
        if current_part:
            cause = f"while {current_part}, {cause}"
        elif self._requested_at and self._assignment.third_party_parts:
            cause = f"{cause} The run used {self._assignment.third_party_parts}."
        return self._with_status(WorkerEvent("error", {"cause": cause}))

    def _require_room(self, event: WorkerEvent) -> None:
        """Raise `OSError` if the worker failed for want of room, which is not its run's fault."""
        if "unwritable" in event.fields:
            raise OSError(*event.fields["unwritable"])
        if shutil.disk_usage(self._scratch).free < LEAST_ROOM:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(self._scratch))

    def _start(self) -> None:
        self._requested_at = self._device = None
        self._process = process = self._launch()
        self._lines: queue.SimpleQueue[str] = queue.SimpleQueue()
        threading.Thread(target=_forward, args=(process.stdout, self._lines), daemon=True).start()
        self._write(self._assignment.start)

    def _launch(self) -> Any:
        python = interpreter(self._assignment.start["python"], lambda line: None)
        # -P keeps the current folder off the path, where a user's file could shadow a module.
        command = [python, "-P", "-u", "-m", "fedreg.harness.workers.main"]
        with (self._scratch / "log").open("ab") as log:
            return subprocess.Popen(
                [*command, str(self._scratch), str(self._data)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                encoding="utf-8",
                env=_without_nanny(os.environ) | self._variables,
                start_new_session=True,
            )

    def _request(self) -> None:
        if self._assignment.request:
            self._requested_at = time.monotonic()
            self._write(self._assignment.request)

    def _read(self, seconds: float) -> WorkerEvent:
        try:
            kind, fields, is_attached = json.loads(self._lines.get(timeout=seconds))
        except queue.Empty:
            return WorkerEvent("idle", {})
        attachment = self.attachment.read_bytes() if is_attached else None
        return WorkerEvent(kind, fields, attachment)

    def _with_status(self, event: WorkerEvent) -> WorkerEvent:
        """Add the round that the worker is in, and what it has printed since the last event."""
        with (self._scratch / "log").open("a+b") as file:
            file.seek(self._log_read)
            log = file.read()
        self._log_read += len(log)
        return event._replace(round=read_status(self._scratch)[0], log=log)


def interpreter(python: str | None, say: Callable[[str], None]) -> str:
    """Return the program that runs a back end's workers, which may have to be set up first."""
    return str(pkgutil.resolve_name(python)(say)) if python else sys.executable


def _without_nanny(variables: Mapping[str, str]) -> dict[str, str]:
    """Drop what Dask's nanny sets for Dask's own workers. Any other value is the user's."""
    if not variables.items() & _NANNY_ONLY.items():
        return dict(variables)
    return dict(variables.items() - _NANNY_ONLY.items() - _NANNY_THREADS.items())


def _forward(pipe: IO[str], lines: "queue.SimpleQueue[str]") -> None:
    with pipe:
        for line in pipe:
            if line.endswith("\n"):
                lines.put(line)
