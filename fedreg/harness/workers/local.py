"""This machine's workers, which start while the command reads the data."""

import contextlib
import os
import queue
import socket
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fedreg import machine
from fedreg.errors import InputError
from fedreg.harness.messages import StartMessage, WorkerEvent
from fedreg.harness.workers.main import Command, serve
from fedreg.harness.workers.process import Stopped, WorkerProcess, interpreter
from fedreg.harness.workers.scheduler import Slot

SHUTDOWN_S = 10


class LocalWorkers:
    """A pool of so many workers. With several, each has a GPU of its own if there are any."""

    def __init__(
        self, count: int, device: str, folder: Path, say: Callable[[str], None], debug: bool = False
    ) -> None:
        self._device, self._say, kind = device, say, WorkerThread if debug else WorkerProcess
        self._gpus = [] if device == "cpu" else list(machine.gpus())
        if 0 < len(self._gpus) < count:
            say(f"With one run a GPU, {len(self._gpus)} go at a time. For more, add --device cpu.")
        places = (self._gpus[:count] if count > 1 else []) or [""] * count
        self._workers = [kind(folder / f"worker-{n}", folder, gpu) for n, gpu in enumerate(places)]
        self._devices: dict[str, str] = {}
        self.events: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._threads = dict(map(self._follow, self._workers))

    def close(self) -> None:
        threads, self._threads = self._threads, {}
        for slot in threads:
            slot.send(Stopped())
        for thread in threads.values():
            thread.join(SHUTDOWN_S)
        for worker in self._workers:
            worker.close()

    def slots(self) -> list[Slot]:
        return list(self._threads)

    def start(self, start: StartMessage) -> None:
        """Have the workers import a back end, unless its environment may first have to be made."""
        for worker in self._workers[: 0 if start["python"] else machine.cores()]:
            worker.warm_up(start)

    def device_of(self, start: StartMessage) -> str:
        """Return the device that a back end will use, or `auto` where no GPU is known of."""
        name = start["backend"]
        if name not in self._devices:
            interpreter(start["python"], self._say)
            self._devices[name] = self._device
            try:
                if self._device == "gpu" or self._gpus:
                    self._devices[name] = self._workers[0].started_device(start)
            except InputError:
                if self._device == "gpu":  # Otherwise its own runs fail, and the others go on.
                    raise
        return self._devices[name]

    def _follow(self, worker: WorkerProcess) -> tuple[Slot, threading.Thread]:
        """Start the thread that passes messages between the scheduler and a worker."""
        replies: queue.SimpleQueue[Any] = queue.SimpleQueue()
        slot = Slot(socket.gethostname(), machine.describe(), worker.attachment, replies.put)

        def ask(event: WorkerEvent | None) -> Any:
            if event:
                self.events.put((slot, event))
            if isinstance(reply := replies.get(), Exception):
                raise reply
            return reply

        def follow() -> None:
            try:
                assignment = ask(None)
                while True:
                    assignment = ask(worker.run(assignment, ask))
            except BaseException as error:
                self.events.put(error)

        thread = threading.Thread(target=follow, daemon=True)
        thread.start()
        return slot, thread


class WorkerThread(WorkerProcess):
    """The worker of `--debug`: a thread, so that a part can print and a debugger can read.

    It speaks through pipes as a process does, but can't be killed.
    """

    def _poll(self, seconds: float) -> WorkerEvent:
        """Quitting the debugger ends the command, as Ctrl-C does."""
        if (event := super()._poll(seconds)).kind == "quit":
            raise KeyboardInterrupt
        return event

    def close(self) -> None:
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
