"""A stack on the device, as variables, since only those can be written in place."""

from typing import Any

import tensorflow as tf
from numpy.typing import NDArray

from fedreg import tree
from fedreg.engine.executors.stacks import Stack
from fedreg.protocol import Tree


class DeviceStack(Stack):
    def __init__(self, device: str, spec: Tree, rows: int) -> None:
        self._device = device
        with tf.device(device):
            self._arrays = tree.map(
                lambda s: tf.Variable(tf.zeros((rows, *s.shape), s.dtype)), spec
            )

    def write(self, rows: NDArray[Any], stacked: Tree) -> None:
        with tf.device(self._device):
            for variable, new in zip(tree.leaves(self._arrays), tree.leaves(stacked), strict=True):
                variable.scatter_nd_update(rows[:, None], new[: len(rows)])

    def read(self, rows: NDArray[Any]) -> Tree:
        with tf.device(self._device):
            return tree.map(lambda variable: variable.sparse_read(rows), self._arrays)

    def whole(self) -> Tree:
        with tf.device(self._device):
            return tree.map(tf.convert_to_tensor, self._arrays)
