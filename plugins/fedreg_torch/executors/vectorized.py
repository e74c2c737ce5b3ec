"""The vectorized engine in PyTorch."""

import warnings
from collections.abc import Callable

import torch

from fedreg import tree
from fedreg.engine.executors.vectorized import VectorEngine
from fedreg.protocol import Array, Tree
from fedreg_torch import autodiff, precision
from fedreg_torch.executors.device import OnOneDevice


class TorchVectorEngine(OnOneDevice, VectorEngine):
    def compile(self, function: Callable[..., Tree], *arguments: Tree) -> Callable[..., Tree]:
        return self.backend.uncompiled(function)

    def compile_chunk(self, function: Callable[..., Tree], *specs: Tree) -> Callable[..., Tree]:
        run, asked = self.backend.uncompiled(function), self.program.ctx.precision

        def chunk(*arguments: Tree) -> Tree:
            with precision.tensor_float(asked), warnings.catch_warnings():
                # An operation without a vectorized form is looped over, which is still right.
                warnings.filterwarnings("ignore", "There is a performance drop")
                return run(*arguments)

        return chunk

    def vectorize(self, function: Callable[..., Tree], *stacked: Tree) -> Tree:
        results = []

        def flat(*leaves: Array) -> list[Array]:
            results.append(function(*tree.unflatten(stacked, leaves)))
            return tree.leaves(results[-1])

        token = autodiff.is_vectorizing.set(True)
        try:
            found = torch.vmap(flat)(*tree.leaves(stacked))
        finally:
            autodiff.is_vectorizing.reset(token)
        return tree.unflatten(results[-1], found)

    def loop(self, count: Array, body: Callable[[Array, Tree], Tree], carry: Tree) -> Tree:
        for index in self.backend.xp.arange(int(count)):
            carry = body(index, carry)
        return carry

    def scatter_rows(self, stacked: Array, rows: Array, values: Array) -> Array:
        return stacked.index_copy(0, rows.long(), values)

    def is_out_of_memory(self, error: Exception) -> bool:
        # A part's error wraps what was raised in its method.
        return any(isinstance(each, torch.OutOfMemoryError) for each in (error, error.__cause__))
