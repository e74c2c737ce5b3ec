"""Many clients' arrays, stacked along a first axis, in rows that can be overwritten."""

import math
from collections.abc import Callable, Hashable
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
