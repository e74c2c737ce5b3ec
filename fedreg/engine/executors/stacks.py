"""Many clients' arrays in stacked rows, and their states, which stay in such while they fit."""

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg import tree
from fedreg.protocol import Tree, spec_of

ALIGNMENT = 64
"""A framework reads a NumPy array without copying it if its address is a multiple of this."""


class Stack:
    """So many rows, each a tree like `spec`, on the host. A subclass keeps them on a device."""

    def __init__(self, spec: Tree, rows: int) -> None:
        self._arrays = tree.map(lambda each: aligned((rows, *each.shape), each.dtype), spec)

    def write(self, rows: NDArray[Any], stacked: Tree) -> None:
        """Overwrite some rows in place. Any further rows of `stacked` are ignored."""
        for array, values in zip(tree.leaves(self._arrays), tree.leaves(stacked), strict=True):
            array[rows] = np.asarray(values)[: len(rows)]

    def read(self, rows: NDArray[Any]) -> Tree:
        """Return a copy of some rows, which may repeat."""
        return tree.map(lambda array: array[rows], self._arrays)

    def whole(self) -> Tree:
        """Return all the rows, perhaps without a copy. Nothing may be written afterwards."""
        return self._arrays


class TimedStack(Stack):
    """A device's stack compiles for each new number of rows, which is not a round's time."""

    def __init__(self, stack: Stack, rows: int, first_use: Callable[[Hashable], Any]) -> None:
        self._stack, self._rows, self._first_use = stack, rows, first_use

    def write(self, rows: NDArray[Any], stacked: Tree) -> None:
        with self._first_use(("write", self._rows, tree.leaves(stacked)[0].shape[0])):
            self._stack.write(rows, stacked)

    def read(self, rows: NDArray[Any]) -> Tree:
        with self._first_use(("read", self._rows, len(rows))):
            return self._stack.read(rows)

    def whole(self) -> Tree:
        return self._stack.whole()


def aligned(shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
    """Return an array whose values are not yet set."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.__array_interface__["data"][0] % ALIGNMENT)


def nbytes(specs: Tree) -> int:
    """Return the size of a tree of arrays, or of their specs."""
    return sum(spec_of(each).nbytes for each in tree.leaves(specs))


class HostStates:
    """Each client's state is a tree of NumPy arrays."""

    rows = 0
    """The states that the device has room for."""

    def stacked(self, states: Sequence[Any], capacity: int) -> Tree:
        """Return some clients' states as a chunk holds them, in `capacity` rows."""
        return tree.map(functools.partial(_stack, capacity), *map(on_host, states))

    def keep(self, stacked: Tree, count: int) -> list[Any]:
        """Return the first states of a chunk's report, each by itself."""
        arrays = tree.map(np.asarray, stacked)
        return [tree.map(functools.partial(_row, place), arrays) for place in range(count)]


class DeviceStates(HostStates):
    """The states are rows of one stack on the device. Those that find no free row go to the host.

    A new state never takes the row of the one before it, so an earlier round's state stays whole
    for as long as anything refers to it. Row 0 has the state of a client that has not trained.
    The next rows are for states on their way to and from the host.
    """

    def __init__(self, stack: Stack, rows: int, passing: int, initial: Tree) -> None:
        """No chunk may have more than `passing` clients."""
        self.stack, self._initial, self.rows = stack, initial, rows - passing - 1
        self.free = list(range(rows - 1, passing, -1))
        self._upload(0, initial)
        self.fetch(0)

    def stacked(self, states: Sequence[Any], capacity: int) -> Tree:
        rows = np.zeros(capacity, np.int32)
        for place, state in enumerate(states):
            if isinstance(state, DeviceState) and state.store is self:
                rows[place] = state.row
            elif state is not self._initial:
                rows[place] = 1 + place
                self._upload(1 + place, on_host(state))
        return self.stack.read(rows)

    def keep(self, stacked: Tree, count: int) -> list[Any]:
        kept = [DeviceState(self, self.free.pop()) for _ in range(min(count, len(self.free)))]
        spilt = range(1, 1 + count - len(kept))
        self.stack.write(np.array([*(each.row for each in kept), *spilt], np.int32), stacked)
        return [*kept, *map(self.fetch, spilt)]

    def fetch(self, row: int) -> Tree:
        """Return one row on the host."""
        return super().keep(self.stack.read(np.array([row], np.int32)), 1)[0]

    def _upload(self, row: int, state: Tree) -> None:
        self.stack.write(np.array([row], np.int32), super().stacked([state], 1))


class DeviceState:
    """One client's state on the device. Its row is free again when nothing refers to it."""

    __slots__ = ("row", "store")

    def __init__(self, store: DeviceStates, row: int) -> None:
        self.store, self.row = store, row

    def __del__(self) -> None:
        self.store.free.append(self.row)


def on_host(state: Any) -> Tree:
    """Return a client's state as arrays, wherever it is kept."""
    return state.store.fetch(state.row) if isinstance(state, DeviceState) else state


def _stack(capacity: int, *each: Any) -> NDArray[Any]:
    first = np.asarray(each[0])
    if capacity == 1:
        return first[None]
    stacked = aligned((capacity, *first.shape), first.dtype)
    np.stack(each, out=stacked[: len(each)])
    stacked[len(each) :] = 0
    return stacked


def _row(place: int, stacked: NDArray[Any]) -> NDArray[Any]:
    if len(stacked) == 1:
        return stacked[0, ...]
    # A copy, so that one client's state doesn't keep its whole chunk alive.
    row = aligned(stacked.shape[1:], stacked.dtype)
    row[...] = stacked[place]
    return row
