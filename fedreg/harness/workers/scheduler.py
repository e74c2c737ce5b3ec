"""Running jobs on several worker processes at once.

Each worker has a thread, which only talks to it. Everything else is done for that thread by the
caller's, so the files, the display and the user's callback need no locks.
"""

import collections
import contextlib
import functools
import itertools
import queue
import threading
import time
from collections.abc import Callable, Sequence
from concurrent import futures
from pathlib import Path
from typing import Any, Self, TypeVar

from fedreg.errors import InputError, PartError
from fedreg.harness.jobs import Job
from fedreg.harness.messages import WorkerEvent
from fedreg.harness.run_recorder import RunRecorder
from fedreg.harness.workers.process import POLL_S, WorkerLost, WorkerProcess
from fedreg.results.record import Machine

T = TypeVar("T")
BLOCK_BYTES = 32 << 20
MOST_LOSSES = 3
"""A run under which so many machines went away is failed: it may be what brings them down."""
SHUTDOWN_S = 10


class _Stopped(Exception):
    """The study is over."""


class Scheduler:
    """Workers, which may come and go, and the jobs that wait for one."""

    def __init__(self, data: Path, begin: Callable[[Job, Machine], RunRecorder]) -> None:
        """`data` is the folder of the shared files."""
        self._data, self._begin = data, begin
        self._callbacks: queue.SimpleQueue[tuple[Callable[[], Any], futures.Future[Any]]]
        self._callbacks = queue.SimpleQueue()
        self._waiting: collections.deque[Job] = collections.deque()
        self._hosts: dict[RunRecorder, str] = {}
        """Of the runs that are under way."""
        self._losses: collections.Counter[Job] = collections.Counter()
        self._threads: list[threading.Thread] = []
        self._over = threading.Event()
        self._news = threading.Condition()
        """Wakes the idle workers' threads."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._over.set()
        with self._news:
            self._news.notify_all()
        deadline = time.monotonic() + SHUTDOWN_S
        for thread in list(self._threads):
            thread.join(max(0, deadline - time.monotonic()))

    def add(self, worker: WorkerProcess) -> None:
        """Put a worker to work. Any thread may call this."""
        thread = threading.Thread(target=self._serve, args=(worker,), daemon=True)
        thread.start()
        self._threads.append(thread)

    def post(self, callback: Callable[[], T]) -> "futures.Future[T]":
        """Have the thread that is in `run` call a function."""
        result: futures.Future[T] = futures.Future()
        self._callbacks.put((callback, result))
        return result

    def fail(self, error: BaseException) -> None:
        """Have `run` raise an error."""

        def callback() -> None:
            raise error

        self.post(callback)

    def run(self, jobs: Sequence[Job]) -> None:
        """Start the jobs in their order, and return when all have ended."""
        with self._news:
            self._waiting.extend(jobs)
            self._news.notify_all()
        while self._waiting or self._hosts:
            with contextlib.suppress(queue.Empty):
                callback, result = self._callbacks.get(timeout=POLL_S)
                result.set_result(callback())

    def _serve(self, worker: WorkerProcess) -> None:
        recorder = None
        try:
            while not self._over.is_set():
                # The worker is asked each time, so that one that was lost while idle takes no job.
                if self._waiting and (recorder := self._call(self._take, *worker.describe())):
                    self._call(self._end, recorder, self._follow(worker, recorder))
                    recorder = None
                else:
                    with self._news:
                        self._news.wait_for(lambda: self._waiting or self._over.is_set(), POLL_S)
        except WorkerLost as lost:
            if recorder:
                self.post(functools.partial(self._retry, recorder, str(lost)))
        except _Stopped:
            pass
        except (Exception, KeyboardInterrupt) as error:
            self.fail(error)
        finally:
            with contextlib.suppress(WorkerLost):
                worker.stop()

    def _follow(self, worker: WorkerProcess, recorder: RunRecorder) -> WorkerEvent:
        """See a job through, and return its last event."""
        assert recorder.job.assignment is not None
        try:
            self._upload(worker, recorder.job.files)
            if checkpoint := recorder.checkpoint:
                with checkpoint:
                    while block := checkpoint.read(BLOCK_BYTES):
                        worker.put_checkpoint(checkpoint.tell() - len(block), block)
            worker.begin(recorder.job.assignment, checkpoint is not None)
            while not (event := worker.poll()).is_last:
                answer = self._call(self._on_event, worker, recorder, event)
                if isinstance(answer, Exception):
                    raise answer
                if event.needs_reply:
                    worker.reply(answer)
            return event
        except (InputError, PartError) as fault:  # The run's own, such as a scorer that raises.
            return worker.abort(str(fault))

    def _on_event(self, worker: WorkerProcess, recorder: RunRecorder, event: WorkerEvent) -> Any:
        # A checkpoint may hold many clients' states, so it is never in memory as a whole.
        blocks = (worker.get_checkpoint(at, BLOCK_BYTES) for at in itertools.count(0, BLOCK_BYTES))
        try:
            return recorder.on_event(event, itertools.takewhile(bool, blocks))
        except WorkerLost as lost:
            return lost

    def _upload(self, worker: WorkerProcess, names: Sequence[str]) -> None:
        for name in worker.lacks(list(dict.fromkeys(names))):
            size = (self._data / name).stat().st_size
            with (self._data / name).open("rb") as file:
                for offset in range(0, size, BLOCK_BYTES):
                    worker.put(name, offset, file.read(BLOCK_BYTES), offset + BLOCK_BYTES >= size)

    def _call(self, function: Callable[..., T], *arguments: Any) -> T:
        """Have the thread that is in `run` call a function, and wait for its result."""
        result = self.post(functools.partial(function, *arguments))
        while not self._over.is_set():
            if futures.wait([result], POLL_S / 5).done:
                return result.result()
        raise _Stopped

    def _take(self, host: str, machine: Machine) -> RunRecorder | None:
        if not self._waiting:
            return None
        recorder = self._begin(self._waiting.popleft(), machine)
        self._hosts[recorder] = host
        sharing = [each for each, where in self._hosts.items() if where == host]
        if len(sharing) > 1:
            for each in sharing:
                each.is_contended = True
        return recorder

    def _end(self, recorder: RunRecorder, event: WorkerEvent) -> None:
        del self._hosts[recorder]
        recorder.end(event)

    def _retry(self, recorder: RunRecorder, cause: str) -> None:
        self._losses[recorder.job] += 1
        if self._losses[recorder.job] >= MOST_LOSSES:
            cause = f"{MOST_LOSSES} workers of the cluster went away under it. {cause}"
            self._end(recorder, WorkerEvent("error", {"cause": cause}, round=recorder.round))
        else:
            del self._hosts[recorder]
            recorder.abandon(cause)
            self._waiting.appendleft(recorder.job)
