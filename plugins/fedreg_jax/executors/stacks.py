"""A stack on the device, which is written in place by giving its memory to the result."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from fedreg import tree
from fedreg.engine.executors.stacks import Stack
from fedreg.protocol import Array, Tree


class DeviceStack(Stack):
    def __init__(self, device: Any, spec: Tree, rows: int) -> None:
        self._device, self._rows = device, rows
        self._arrays = tree.map(lambda s: jnp.zeros((rows, *s.shape), s.dtype, device=device), spec)

    def write(self, rows: NDArray[Any], stacked: Tree) -> None:
        # A row beyond the end is dropped, so that chunks of any fullness share one program.
        places = np.full(len(tree.leaves(stacked)[0]), self._rows, np.int32)
        places[: len(rows)] = rows
        self._arrays = _written(self._arrays, places, jax.device_put(stacked, self._device))

    def read(self, rows: NDArray[Any]) -> Tree:
        return _taken(self._arrays, rows)


@functools.partial(jax.jit, donate_argnums=0)
def _written(arrays: Tree, rows: Array, stacked: Tree) -> Tree:
    return tree.map(lambda array, new: array.at[rows].set(new, mode="drop"), arrays, stacked)


@jax.jit
def _taken(arrays: Tree, rows: Array) -> Tree:
    return tree.map(lambda array: array.at[rows].get(mode="promise_in_bounds"), arrays)
