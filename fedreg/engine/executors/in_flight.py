"""The updates that are on their way to the server in asynchronous rounds."""

from typing import Any, NamedTuple

from numpy.typing import NDArray

from fedreg.engine.executors.client_states import HostStates
from fedreg.engine.executors.stacks import Stack
from fedreg.engine.program.records import Status, Summaries
from fedreg.protocol import Tree


class Parcel(NamedTuple):
    """What one client's round has led to. The engine keeps its arrays as it does states."""

    summary: NDArray[Any]
    """As in `Report`."""
    state: Any
    update: Any

    @property
    def is_dropped(self) -> bool:
        """Whether it isn't finite, so that the client keeps its old state."""
        return bool(Summaries.of(self.summary[None]).status[0] == Status.DROPPED)


class Outbox(Stack):
    """In place of a cohort's stack, this keeps each update by itself, until it has arrived."""

    def __init__(self, store: HostStates, rows: int) -> None:
        self._store = store
        self.updates: list[Any] = [{}] * rows

    def write(self, rows: NDArray[Any], stacked: Tree) -> None:
        for row, update in zip(rows, self._store.keep(stacked, len(rows)), strict=True):
            self.updates[row] = update
