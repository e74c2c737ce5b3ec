"""What both engines share: tracing graphs for the device, and its memory."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
from numpy.typing import NDArray

from fedreg import tree
from fedreg.engine import Backend
from fedreg.engine.executors.stacks import Stack
from fedreg.engine.program.round import Program
from fedreg.protocol import Tree
from fedreg_tf import graphs, sorting

MEMORY = {"cpu": 2 << 30, "gpu": 8 << 30}
"""TensorFlow doesn't tell what a device has. Too high a guess only costs a few more traces."""


def device_name(backend: Backend) -> str:
    """Return TensorFlow's name for the back end's device."""
    return f"/{backend.device.upper()}:0"


class Compiling:
    """The part of an engine that traces graphs for the back end's device."""

    has_stacks = True
    backend: Backend
    program: Program

    def compile(self, function: Callable[..., Tree], *arguments: Tree) -> Callable[..., Tree]:
        if self.backend.device == "cpu":
            return self.compile_for_host(function, *arguments)
        return graphs.compile_on(device_name(self.backend), function, arguments)

    def compile_for_host(
        self, function: Callable[..., Tree], *arguments: Tree
    ) -> Callable[..., Tree]:
        return graphs.compile_on("/CPU:0", sorting.with_networks(function), arguments)

    def wait(self, arrays: Tree) -> None:
        if self.backend.device == "gpu":
            tf.test.experimental.sync_devices()

    def memory(self) -> int:
        return MEMORY[self.backend.device]

    def device_stack(self, spec: Tree, rows: int) -> Stack:
        return DeviceStack(device_name(self.backend), spec, rows)

    def _compile_clients(
        self, function: Callable[..., Tree], arguments: Tree, xla: bool = False
    ) -> Callable[..., Tree]:
        """Compile the clients' work, in the run's precision."""
        tf32 = self.program.ctx.precision == "tf32"
        return graphs.compile_on(device_name(self.backend), function, arguments, xla, tf32)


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
