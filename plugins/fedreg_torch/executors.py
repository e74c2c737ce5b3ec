"""The lane engine and the vectorized engine in PyTorch, and their stacks on the device."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fedreg import tree
from fedreg.engine import Backend, EagerEngine
from fedreg.engine.backend import RoundOutput
from fedreg.engine.executors.packing import Chunk
from fedreg.engine.executors.stacks import Stack
from fedreg.engine.executors.threaded import Lane
from fedreg.engine.executors.vectorized import VectorEngine, choose_engine
from fedreg.engine.plan import Plan
from fedreg.engine.program.records import ServerState
from fedreg.machine import cores
from fedreg.protocol import Array, Tree
from fedreg_torch import autodiff, operators, precision

UNKNOWN_MEMORY = 2 << 30
_NO_MEMORY = "STATUS_[A-Z_]*ALLOC(ATION)?_FAILED|CUDA error: out of memory"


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


class TorchEngine(OnOneDevice, EagerEngine):
    pads = False

    def __init__(self, *arguments: Any) -> None:
        with on_threads():
            super().__init__(*arguments)

    def describe(self) -> dict[str, Any]:
        return {**super().describe(), "loop": "eager"}

    def step_function(self, function: Callable[..., Tree]) -> Callable[..., Tree]:
        return operators.portable(function)

    def compile_lane(self, chunk: Chunk) -> Lane:
        lane, asked = super().compile_lane(chunk), self.program.ctx.precision
        threads = max(1, cores() // self.lanes)

        def run(*arguments: Tree) -> Tree:
            _use_threads(threads)  # Each thread has a setting of its own.
            with precision.tensor_float(asked):
                return lane(*arguments)

        return run

    def round(self, state: ServerState, client_states: Sequence[Tree], plan: Plan) -> RoundOutput:
        with on_threads():
            return super().round(state, client_states, plan)


def _use_threads(count: int) -> None:
    """With a lane on every core, splitting an operation across threads costs more than it gains."""
    if torch.get_num_threads() != count:
        torch.set_num_threads(count)


@contextlib.contextmanager
def on_threads(count: int | None = None) -> Iterator[None]:
    """Restore the number of threads after a block, in which it may be `count`."""
    before = torch.get_num_threads()
    _use_threads(count or before)
    try:
        yield
    finally:
        _use_threads(before)


class TorchVectorEngine(OnOneDevice, VectorEngine):
    def compile(self, function: Callable[..., Tree], *arguments: Tree) -> Callable[..., Tree]:
        return self.backend.uncompiled(function)

    def compile_chunk(self, function: Callable[..., Tree], *specs: Tree) -> Callable[..., Tree]:
        run, asked = self.backend.uncompiled(function), self.program.ctx.precision

        def chunk(*arguments: Tree) -> Tree:
            with precision.tensor_float(asked):
                return run(*arguments)

        return chunk

    def vectorize(self, function: Callable[..., Tree], *stacked: Tree) -> Tree:
        return autodiff.vectorized(function, stacked)

    def loop(self, count: Array, body: Callable[[Array, Tree], Tree], carry: Tree) -> Tree:
        # `scatter_rows` writes in place, and a carry may start as a view of the server's weights.
        carry = tree.map(lambda each: each.clone(memory_format=torch.contiguous_format), carry)
        for index in self.backend.xp.arange(int(count)):
            carry = body(index, carry)
        return carry

    def scatter_rows(self, stacked: Array, rows: Array, values: Array) -> Array:
        return stacked.index_copy_(0, rows.long(), values)

    def is_out_of_memory(self, error: Exception) -> bool:
        # A part's error wraps what was raised in its method.
        # cuBLAS and cuDNN have no error of their own for it.
        return any(
            isinstance(each, torch.OutOfMemoryError) or re.search(_NO_MEMORY, str(each))
            for each in (error, error.__cause__)
        )


engine: Any = functools.partialmethod(
    choose_engine, vectorized=TorchVectorEngine, lanes=TorchEngine
)
"""The back end's method of that name."""
