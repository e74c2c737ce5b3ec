"""The worker of `fedreg bench --debug`, which is a thread of the command's own process.

So what a part prints reaches the terminal, and a debugger can read from it.
"""

import contextlib
import os
import threading
from pathlib import Path

from fedreg.errors import InputError
from fedreg.harness.messages import WorkerEvent
from fedreg.harness.workers.main import Command, serve
from fedreg.harness.workers.process import POLL_S, WorkerProcess


class WorkerThread(WorkerProcess):
    """It speaks through pipes as a process does, but can't be killed."""

    def poll(self, seconds: float = POLL_S) -> WorkerEvent:
        """Quitting the debugger ends the command, as Ctrl-C does."""
        if (event := super().poll(seconds)).kind == "quit":
            raise KeyboardInterrupt
        return event

    def stop(self) -> None:
        """Close the pipe to it, so that it ends when it next listens."""
        process, self._process = self._process, None
        with contextlib.suppress(OSError):
            if process and process.stdin:
                process.stdin.close()

    def _launch(self) -> "_Serving":
        if self._assignment.start["python"]:
            name = self._assignment.start["backend"]
            raise InputError(
                f"--debug can't run {name}, which has a Python of its own. Use another."
            )
        return _Serving(self._scratch, self._data)


class _Serving:
    """What `WorkerProcess` needs of a process."""

    def __init__(self, scratch: Path, data: Path) -> None:
        (requests, self.stdin), (self.stdout, events) = (
            (os.fdopen(ends[0], encoding="utf-8"), os.fdopen(ends[1], "w", encoding="utf-8"))
            for ends in (os.pipe(), os.pipe())
        )
        self._status: int | None = None

        def run() -> None:
            command = Command(requests, events, lambda: None)
            try:
                serve(command, scratch, data, owns_process=False)
            except KeyboardInterrupt:
                command.send("quit")
            except SystemExit:  # The command has closed its pipe, or a part has called `exit`.
                self._status = 0
            except BaseException:
                self._status = 1
                raise
            finally:
                events.close()

        threading.Thread(target=run, name="fedreg-worker", daemon=True).start()

    def poll(self) -> int | None:
        return self._status
