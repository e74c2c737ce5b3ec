"""What both engines share: the device's memory, and waiting for it."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fedreg import tree
from fedreg.engine import Backend
from fedreg.engine.executors.stacks import Stack
from fedreg.protocol import Array, Tree

UNKNOWN_MEMORY = 2 << 30


class OnOneDevice:
    """The part of an engine that knows the back end's device."""

    has_stacks = True
    backend: Backend

    def wait(self, arrays: Tree) -> None:
        if self.backend.xp.device.type == "cuda":
            torch.cuda.synchronize()

    def memory(self) -> int:
        if self.backend.xp.device.type != "cuda":
            return UNKNOWN_MEMORY
        cached = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
        return int(torch.cuda.mem_get_info()[0] + cached)

    def device_stack(self, spec: Tree, rows: int) -> Stack:
        return DeviceStack(self.backend, spec, rows)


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
