"""A worker process as the command sees it: starting it, talking to it, and noticing its end."""

import contextlib
import errno
import json
import os
import pkgutil
import queue
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

from fedreg import machine
from fedreg.errors import InputError
from fedreg.harness.messages import Assignment, StartMessage, WorkerEvent
from fedreg.harness.workers import status
from fedreg.harness.workers.main import ATTACHMENT
from fedreg.results.record import Machine
from fedreg.saving import naming

IN_WORKER = "FEDREG_IN_WORKER"
POLL_S = 0.25
LEAST_ROOM = 1 << 16
"""With fewer bytes free, a full disk is taken for the cause of a worker's fault."""
_NANNY_ONLY = {"MALLOC_TRIM_THRESHOLD_": "65536", "PYTHONHASHSEED": "6640"}
"""Values by which a nanny shows. The first makes rounds much slower."""
_NANNY_THREADS = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


class WorkerLost(Exception):
    """A worker on another machine can't be reached any more. Its run is not at fault."""


class WorkerProcess:
    """Runs one job at a time. The process is reused where that is safe, and otherwise replaced.

    On a cluster these methods are called from afar, so all that passes is plain data.
    """

    def __init__(self, scratch: Path, data: Path, gpu: str = "") -> None:
        scratch.mkdir()
        self._scratch, self._data = scratch, data
        # Its temporary files go with the scratch folder, since it is killed and can't remove them.
        self._variables = {IN_WORKER: "1", "TMPDIR": str(scratch)}
        if gpu:
            self._variables["CUDA_VISIBLE_DEVICES"] = gpu
        status.clear(scratch)
        self._log_read = 0
        self._process: subprocess.Popen[str] | None = None
        self._assignment: Assignment  # The latest job, which `begin` sets.
        self._requested_at: float | None = None
        """When the worker got its run. None while it is starting."""
        self._device: str | None = None
        """What its back end runs on, once it is ready."""

    def describe(self) -> tuple[str, Machine]:
        """Return the host's name, and the machine."""
        return socket.gethostname(), machine.describe()

    def lacks(self, names: Sequence[str]) -> list[str]:
        """Return those of some data files that are not here."""
        return [name for name in names if not (self._data / name).exists()]

    def put(self, name: str, offset: int, block: bytes, is_last: bool) -> None:
        """Take a piece of a data file."""
        partial = self._scratch / "partial"
        with naming(partial), partial.open("ab" if offset else "wb") as file:
            file.write(block)
        if is_last:
            partial.replace(self._data / name)

    def put_checkpoint(self, offset: int, block: bytes) -> None:
        """Take a piece of the checkpoint that the next job starts from."""
        path = self._scratch / ATTACHMENT
        with naming(self._scratch), path.open("ab" if offset else "wb") as file:
            file.write(block)

    def get_checkpoint(self, offset: int, size: int) -> bytes:
        """Return a piece of the checkpoint, or other large file, that the worker just wrote."""
        with (self._scratch / ATTACHMENT).open("rb") as file:
            file.seek(offset)
            return file.read(size)

    def begin(self, assignment: Assignment, has_checkpoint: bool) -> None:
        """Start a job, from `put_checkpoint`'s file if it has one. `poll` then follows it."""
        # A plugin may have changed the framework's settings, which must not reach another's run.
        if self._process and not (
            self._assignment.start["backend"] == assignment.start["backend"]
            and self._assignment.third_party <= assignment.third_party
        ):
            self.stop()
        self._assignment = assignment
        status.clear(self._scratch)
        if not has_checkpoint:
            (self._scratch / ATTACHMENT).unlink(missing_ok=True)
        if not self._process:
            self._start()
        elif self._device:
            self._request()

    def warm_up(self, start: StartMessage) -> None:
        """Start a back end for jobs to come, without waiting for it."""
        self.begin(Assignment(start, None), False)

    def started_device(self, start: StartMessage) -> str:
        """Start a back end, and return the device that it chose. Raise `InputError` if it fails."""
        self.warm_up(start)
        while self._device is None:
            if (event := self.poll()).kind == "error":
                cause = event.fields["cause"]
                raise InputError(f"The {start['backend']} back end doesn't start: {cause}")
        return self._device

    def poll(self, seconds: float = POLL_S) -> WorkerEvent:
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
            return self.abort(event.fields["cause"])
        elif event.kind == "idle" and ended is not None:
            how = f"signal: {signal.strsignal(-ended)}" if ended < 0 else f"status {ended}"
            return self.abort(f"the worker process died ({how}).")
        elif limit and since and not event.is_last and time.monotonic() - since > limit:
            return self.abort(f"it ran past time_limit={limit:g} seconds.")
        return self._with_status(event)

    def reply(self, message: Any) -> None:
        """Write a line to the worker."""
        assert self._process is not None and self._process.stdin is not None
        with contextlib.suppress(OSError):  # If it has died, `poll` says how.
            print(json.dumps(message), file=self._process.stdin, flush=True)

    def abort(self, cause: str) -> WorkerEvent:
        """End the worker, and return the error that its run ends with."""
        _, current_part = status.read(self._scratch)
        self.stop()
        if current_part:
            cause = f"while {current_part}, {cause}"
        elif self._requested_at and self._assignment.third_party_parts:
            cause = f"{cause} The run used {self._assignment.third_party_parts}."
        return self._with_status(WorkerEvent("error", {"cause": cause}))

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
        self.reply(self._assignment.start)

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
            self.reply(self._assignment.request)

    def _read(self, seconds: float) -> WorkerEvent:
        try:
            kind, fields, is_attached = json.loads(self._lines.get(timeout=seconds))
        except queue.Empty:
            return WorkerEvent("idle", {})
        attachment = (self._scratch / ATTACHMENT).read_bytes() if is_attached else None
        return WorkerEvent(kind, fields, attachment)

    def _with_status(self, event: WorkerEvent) -> WorkerEvent:
        """Add the round that the worker is in, and what it has printed since the last event."""
        with (self._scratch / "log").open("a+b") as file:
            file.seek(self._log_read)
            log = file.read()
        self._log_read += len(log)
        return event._replace(round=status.read(self._scratch)[0], log=log)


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
