"""The vectorized engine in JAX, which spreads a chunk's clients over all the devices."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from fedreg import tree
from fedreg.engine import VectorEngine
from fedreg.protocol import Array, Tensors, Tree
from fedreg_jax.executors.compiling import Compiling

UNKNOWN_MEMORY = 2 << 30


class JaxVectorEngine(Compiling, VectorEngine):
    @functools.cached_property
    def _mesh(self) -> Mesh:
        return Mesh(np.array(jax.local_devices(backend=self.backend.device)), ("clients",))

    @property
    def devices(self) -> int:  # type: ignore[override]
        return int(self._mesh.size)

    def vectorize(self, function: Callable[..., Tree], *stacked: Tree) -> Tree:
        return self._spread(jax.vmap(function)(*self._spread(stacked)))

    def loop(self, count: Array, body: Callable[[Array, Tree], Tree], carry: Tree) -> Tree:
        return jax.lax.fori_loop(0, count, body, carry)

    def memory(self) -> int:
        found = self._mesh.devices[0].memory_stats() or {}
        return int(found.get("bytes_limit", UNKNOWN_MEMORY) - found.get("bytes_in_use", 0))

    def is_out_of_memory(self, error: Exception) -> bool:
        return "RESOURCE_EXHAUSTED" in str(error)

    def place(self, examples: Tensors) -> Tree:
        return super().place(examples) if self.devices == 1 else self._on_all(examples)

    def compile_chunk(self, function: Callable[..., Tree], *specs: Tree) -> Callable[..., Tree]:
        if self.devices == 1:
            return self.compile(function, *specs)
        compiled = self._build(self._lower(function, specs, (), self._sharding()))
        # The server works on the first device alone.
        return lambda *arguments: self.backend.put(compiled(*self._on_all(arguments)))

    def _sharding(self, *axes: str) -> Any:
        return NamedSharding(self._mesh, PartitionSpec(*axes))

    def _on_all(self, arrays: Tree) -> Tree:
        return jax.device_put(arrays, self._sharding())

    def _spread(self, stacked: Tree) -> Tree:
        if self.devices == 1:
            return stacked
        by_client = self._sharding("clients")
        return tree.map(lambda each: jax.lax.with_sharding_constraint(each, by_client), stacked)
