"""A stack on the device."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg import tree
from fedreg.engine import Backend
from fedreg.engine.executors.stacks import Stack
from fedreg.protocol import Array, Tree


class DeviceStack(Stack):
    def __init__(self, backend: Backend, spec: Tree, rows: int) -> None:
        def empty(each: Any) -> Array:
            return backend.put(np.zeros(0, each.dtype)).new_empty((rows, *each.shape))

        self._put, self._arrays = backend.put, tree.map(empty, spec)

    def write(self, rows: NDArray[Any], stacked: Tree) -> None:
        places, stacked = self._put((rows, stacked))
        for array, new in zip(tree.leaves(self._arrays), tree.leaves(stacked), strict=True):
            array[places] = new[: len(rows)]

    def read(self, rows: NDArray[Any]) -> Tree:
        places = self._put(rows)
        return self._put(tree.map(lambda array: array[places], self._arrays))
