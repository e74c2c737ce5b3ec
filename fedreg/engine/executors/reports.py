"""Gathering what a cohort's clients report, chunk by chunk, for the server or for a buffer."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedreg.engine.executors.stacks import HostStates, Stack
from fedreg.engine.program.records import Report, Shared, Status, Sum, Summaries
from fedreg.engine.program.round import Program
from fedreg.protocol import Array, Tree


class Reports:
    """What a cohort's clients report, in the cohort's order."""

    def __init__(
        self, program: Program, store: HostStates, states: Sequence[Any], updates: Stack
    ) -> None:
        self._program, self._store = program, store
        self._before, self.states, self.updates = states, list(states), updates
        self._summaries: list[tuple[Sequence[int], Array]] = []

    def states_of(self, members: Sequence[int], capacity: int) -> Tree:
        """Return the states that a chunk of clients starts from."""
        if not self._program.client.keeps_state:
            return self._program.client.initial_state
        return self._store.stacked([self._before[member] for member in members], capacity)

    def take(self, members: Sequence[int], stacked: Report) -> None:
        """Take the reports of a chunk, which may have more rows than members."""
        self._summaries.append((members, stacked.summary))
        if stacked.update:
            self.updates.write(np.array(members, np.int32), stacked.update)
        if self._program.client.keeps_state:
            kept = self._store.keep(stacked.state, len(members))
            for member, state in zip(members, kept, strict=True):
                self.states[member] = state

    @functools.cached_property
    def summaries(self) -> NDArray[Any]:
        """The summaries, on the host. Asking for them waits for the clients."""
        found = np.zeros((len(self.states), *self._program.report_spec.summary.shape), np.float32)
        for members, stacked in self._summaries:
            found[members] = np.asarray(stacked)[: len(members)]
        return found


class Trained(NamedTuple):
    """What passes from the clients' half of a round to the server's."""

    shared: Shared
    """What the clients started from."""
    sums: list[Sum]
    reports: Reports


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
