"""The lane engine in PyTorch, which lets go of Python's lock during each operation."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from fedreg.engine import EagerEngine
from fedreg.engine.backend import RoundOutput
from fedreg.engine.executors.packing import Chunk
from fedreg.engine.executors.threaded import Lane
from fedreg.engine.plan import Plan
from fedreg.engine.program.records import ServerState
from fedreg.machine import cores
from fedreg.protocol import Tree
from fedreg_torch import operators, precision
from fedreg_torch.executors.device import OnOneDevice


class TorchEngine(OnOneDevice, EagerEngine):
    pads = False

    def __init__(self, *arguments: Any) -> None:
        with _threads_kept():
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
        with _threads_kept():
            return super().round(state, client_states, plan)


def _use_threads(count: int) -> None:
    """With a lane on every core, splitting an operation across threads costs more than it gains."""
    if torch.get_num_threads() != count:
        torch.set_num_threads(count)


@contextlib.contextmanager
def _threads_kept() -> Iterator[None]:
    before = torch.get_num_threads()
    try:
        yield
    finally:
        _use_threads(before)
