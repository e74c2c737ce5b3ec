"""Workers on a Dask cluster. All passes through queues on its scheduler, so no disk is shared.

A study submits one task to each Dask worker, in which the worker's slots ask for runs. A task for
each run would start the framework and fetch the data each time, and would leave late workers idle:
Dask steals tasks only from a worker that has more of them than threads.
"""

import contextlib
import functools
import pickle
import pkgutil
import queue
import socket
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from fedreg import machine
from fedreg.errors import InputError
from fedreg.harness.messages import Assignment, WorkerEvent
from fedreg.harness.workers.process import POLL_S, Stopped, WorkerProcess
from fedreg.harness.workers.scheduler import BLOCK_BYTES, Slot, blocks
from fedreg.saving import naming

CONNECT_S = 15
REMOTE_POLL_S = 1
PATIENCE_S = 5
_turn = threading.Lock()
"""A Dask worker serves one study at a time."""


class Cluster:
    """The pool of every Dask worker that a cluster has or gains."""

    def __init__(self, address: str, device: str, data: Path, say: Callable[[str], None]) -> None:
        try:
            import distributed
        except ImportError:
            raise InputError(
                "--cluster needs Dask. Install fedreg with its extra 'dask'."
            ) from None
        try:
            self._client = distributed.Client(address, timeout=CONNECT_S, set_as_default=False)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise InputError(f"Can't reach a Dask scheduler at {address}: {error}") from error
        self._device, self._data, self._say = device, data, say
        self._requests = distributed.Queue(client=self._client)
        self._queues = [self._requests]
        self.events: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._tasks: dict[str, Any] = {}
        """By the address of their Dask worker."""
        self._joined: dict[tuple[str, str], Slot] = {}
        """By their task's key and their GPU. A task that Dask runs again replaces its slots."""
        self._looked_at, self._staffed_at = 0.0, time.monotonic()
        threading.Thread(target=self._listen, daemon=True).start()

    def close(self) -> None:
        """Dask cancels a client's tasks when it goes, whether it is closed or killed."""
        while self._queues:
            self._queues.pop().close()
        self._client.close()

    def slots(self) -> list[Slot]:
        if (now := time.monotonic()) - self._looked_at > POLL_S:
            self._looked_at = now
            self._enlist()
        keys = {task.key for task in self._tasks.values()}
        # Several workers of a host may see one GPU. It is the first one's, until that is lost.
        owners: dict[str, Slot] = {}
        for (key, gpu), slot in self._joined.copy().items():
            if key in keys:
                owners.setdefault(gpu or key, slot)
        if owners:
            self._staffed_at = now
        elif now - self._staffed_at > PATIENCE_S:
            self._say("Waiting for a free worker of the cluster.")
        return list(owners.values())

    def _listen(self) -> None:
        """Let slots join, copy their files, and pass their events on."""
        from distributed import Queue

        slots: dict[str, Slot] = {}
        try:
            while True:
                with _reaching_dask():  # With no timeout, as Dask would log each as an error.
                    name, request = pickle.loads(self._requests.get())
                match request:
                    case ("join", key, gpu, host, description):
                        self._queues.append(replies := Queue(name, self._client))
                        send = functools.partial(_send, replies)
                        slots[name] = Slot(host, description, self._data / name, send)
                        self._joined[key, gpu] = slots[name]
                    case ("read", source, offset):
                        slots[name].send(_block(self._data / source, offset))
                    case ("write", number, block):
                        path = slots[name].attachment
                        with naming(path), path.open("ab" if number else "wb") as file:
                            file.write(block)
                        slots[name].send(None)
                    case event:
                        self.events.put((slots[name], event))
        except Exception as error:
            self.events.put(error)

    def _enlist(self) -> None:
        """Submit a task to each worker that has none, and drop the tasks of those that are gone."""
        with _reaching_dask():
            workers = self._client.nthreads()
            self._tasks = {at: task for at, task in self._tasks.items() if at in workers}
            for address in workers:
                if (task := self._tasks.get(address)) and task.status == "error":
                    cause = f"{task.exception()!r}. It needs this version of fedreg"
                    raise InputError(f"The Dask worker {address} can't be used: {cause}.")
                if not task or task.done():
                    self._tasks[address] = self._submit(address)

    def _submit(self, address: str) -> Any:
        # A task that a Dask worker can't unpickle ends that worker, so it imports fedreg itself.
        def fedreg(*arguments: str) -> None:
            pkgutil.resolve_name("fedreg.harness.workers.dask:serve")(*arguments)

        arguments = self._requests.name, self._device
        return self._client.submit(fedreg, *arguments, workers=[address], pure=False)


@contextlib.contextmanager
def _reaching_dask() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        message = f"The Dask scheduler is gone ({error}). The same command goes on from here."
        raise InputError(message) from error


def _send(replies: Any, reply: Any) -> None:
    if isinstance(reply, Exception):  # Its class may be one that the cluster lacks.
        reply = InputError(str(reply))
    with _reaching_dask():
        replies.put(pickle.dumps(reply))


def _block(path: Path, offset: int) -> bytes:
    """Return a piece of a file. A run that starts afresh has no checkpoint, and so gets none."""
    if not path.exists():
        return b""
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(BLOCK_BYTES)


def serve(requests: str, device: str) -> None:
    """On a Dask worker, offer a slot for each GPU, or else one, until this task is cancelled."""
    from distributed import Queue, get_client, get_worker

    worker, client = get_worker(), get_client()
    key, address = worker.get_current_task(), worker.address
    with _turn, tempfile.TemporaryDirectory(dir=worker.local_directory) as folder:
        gpus = (machine.gpus() if device != "cpu" else {}) or {"": ""}
        outbox = Queue(requests)
        slots = [_RemoteSlot(outbox, Queue(), Path(folder), key, *gpu) for gpu in gpus.items()]
        with contextlib.suppress(Exception):  # The scheduler is gone, or has given this worker up.
            while key in client.processing([address])[address] and all(s.is_alive() for s in slots):
                time.sleep(REMOTE_POLL_S)
        for slot in slots:
            slot.stop()
        outbox.close()


class _RemoteSlot(threading.Thread):
    """A slot's end on the cluster. It copies files as a run needs and writes them."""

    def __init__(
        self, requests: Any, replies: Any, data: Path, key: str, visible: str, gpu: str
    ) -> None:
        super().__init__(daemon=True)
        self._requests, self._replies, self._data = requests, replies, data
        self._process = WorkerProcess(data / uuid.uuid4().hex, data, visible)
        self._greeting = "join", key, gpu, socket.gethostname(), machine.describe()
        self.start()

    def run(self) -> None:
        with contextlib.suppress(Stopped), contextlib.closing(self._process):
            assignment = self._ask(self._greeting)
            while True:
                assignment = self._ask(self._train(assignment))

    def stop(self) -> None:
        with contextlib.suppress(Exception):
            self._replies.put(pickle.dumps(Stopped()))
        self.join()
        self._replies.close()

    def _train(self, assignment: Assignment) -> WorkerEvent:
        self._round = 0
        try:
            for name in assignment.files:
                if not (self._data / name).exists():
                    self._fetch(name, self._data / name)
            self._fetch(self._replies.name, self._process.attachment)
            return self._process.run(assignment, self._report, REMOTE_POLL_S)
        except Stopped:
            raise
        except Exception as error:  # Such as a full disk, which fails this run only.
            self._process.close()
            cause = f"on {socket.gethostname()}, a worker of the cluster: {error}"
            return WorkerEvent("error", {"cause": cause}, round=self._round)

    def _fetch(self, name: str, path: Path) -> None:
        partial = self._process.attachment.with_name("partial")
        path.unlink(missing_ok=True)
        with naming(partial), partial.open("wb") as file:
            while block := self._ask(("read", name, file.tell())):
                file.write(block)
        if partial.stat().st_size:
            partial.replace(path)

    def _report(self, event: WorkerEvent) -> Any:
        self._round = event.round
        if event.kind in ("checkpoint", "personal"):
            for number, block in enumerate(blocks(self._process.attachment)):
                self._ask(("write", number, block))
        return self._ask(event)

    def _ask(self, request: Any) -> Any:
        try:
            self._requests.put(pickle.dumps((self._replies.name, request)))
            reply = pickle.loads(self._replies.get())
        except Exception as error:
            raise Stopped from error
        if isinstance(reply, Exception):
            raise reply
        return reply
