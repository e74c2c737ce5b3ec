"""Giving jobs to the workers of a pool, and recording what they report.

It all happens in the caller's thread, so the files, the display and a callback need no locks.
"""

import collections
import contextlib
import functools
import queue
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from fedreg.harness.jobs import Job
from fedreg.harness.messages import WorkerEvent
from fedreg.harness.workers.process import POLL_S
from fedreg.results.record import Machine
from fedreg.saving import naming

BLOCK_BYTES = 8 << 20
MOST_LOSSES = 3
"""A run under which so many machines went away is failed: it may be what brings them down."""


@dataclass(eq=False)
class Slot:
    """A worker process as the scheduler sees it. It takes one run at a time."""

    host: str
    machine: Machine
    attachment: Path
    """The file here that has its run's checkpoint, or the large file that an event is about."""
    send: Callable[[Any], None]
    """Takes an `Assignment`, and then the reply to each of the run's events but the last."""


class Pool(Protocol):
    """This machine's workers, or a cluster's."""

    events: queue.SimpleQueue[tuple[Slot, WorkerEvent] | BaseException]
    """What its runs report. An exception ends the study."""

    def slots(self) -> Sequence[Slot]:
        """Return those that there are now, busy or not."""

    def close(self) -> None:
        """End all runs, and let the workers go."""


class Recorder(Protocol):
    """What follows one try at a job. `RunRecorder` describes each member."""

    job: Job
    checkpoint: Any
    round: int
    is_contended: bool

    def on_event(self, event: WorkerEvent, large_file: Iterable[bytes]) -> Any: ...

    def end(self, event: WorkerEvent) -> None: ...

    def abandon(self, cause: str) -> None: ...


class Scheduler:
    """The jobs that wait for a slot, and those that are under way."""

    def __init__(
        self,
        pool: Pool,
        begin: Callable[[Job, Machine], Recorder],
        meanwhile: Callable[[], object] = lambda: None,
    ) -> None:
        """`meanwhile` is called once, while the first runs are set up. No round starts in it."""
        self._pool, self._begin, self._meanwhile = pool, begin, functools.cache(meanwhile)
        self._waiting: collections.deque[Job] = collections.deque()
        self._running: dict[Slot, Recorder] = {}
        self._losses: collections.Counter[Job] = collections.Counter()

    def run(self, jobs: Sequence[Job]) -> None:
        """Start the jobs in their order, and return when all have ended."""
        self._waiting.extend(jobs)
        while self._waiting or self._running:
            slots = self._pool.slots()
            for slot in self._running.keys() - slots:
                self._retry(slot)
            for slot in slots:
                if self._waiting and slot not in self._running:
                    self._start(slot, self._waiting.popleft())
            self._meanwhile()
            report = None
            with contextlib.suppress(queue.Empty):
                report = self._pool.events.get(timeout=POLL_S)
            if isinstance(report, BaseException):
                raise report
            if report and report[0] in self._running:  # Otherwise its worker has been given up.
                self._record(*report)

    def _start(self, slot: Slot, job: Job) -> None:
        recorder = self._running[slot] = self._begin(job, slot.machine)
        for other, neighbor in self._running.items():
            if other is not slot and other.host == slot.host:
                recorder.is_contended = neighbor.is_contended = True
        slot.attachment.unlink(missing_ok=True)
        if checkpoint := recorder.checkpoint:
            with checkpoint, naming(slot.attachment), slot.attachment.open("wb") as file:
                shutil.copyfileobj(checkpoint, file)
        slot.send(job.assignment)

    def _record(self, slot: Slot, event: WorkerEvent) -> None:
        if event.is_last:
            self._running.pop(slot).end(event)
        else:
            slot.send(self._running[slot].on_event(event, blocks(slot.attachment)))

    def _retry(self, slot: Slot) -> None:
        recorder, cause = self._running.pop(slot), f"A Dask worker on {slot.host} was lost."
        self._losses[recorder.job] += 1
        if self._losses[recorder.job] >= MOST_LOSSES:
            cause = f"{MOST_LOSSES} workers of the cluster went away under it. {cause}"
            recorder.end(WorkerEvent("error", {"cause": cause}, round=recorder.round))
        else:
            recorder.abandon(cause)
            self._waiting.appendleft(recorder.job)


def blocks(path: Path) -> Iterator[bytes]:
    """Read a file in pieces. A checkpoint may hold more clients' states than fit in memory."""
    with path.open("rb") as file:
        yield from iter(functools.partial(file.read, BLOCK_BYTES), b"")
