"""The vectorized engine in JAX, which spreads a chunk's clients over all the devices."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from fedreg import tree
from fedreg.engine.executors.vectorized import VectorEngine
from fedreg.protocol import Array, Tensors, Tree
from fedreg_jax import layouts
from fedreg_jax.executors.compiling import Compiling, build

_SAFE: dict[str, Any] = {"mode": "promise_in_bounds", "unique_indices": True}


@dataclass(frozen=True)
class _Spread:
    """A chunk that is compiled for several devices. The server works on the first alone."""

    compiled: Any
    on_all: Any
    on_first: Callable[[Tree], Tree]

    def __call__(self, *arguments: Tree) -> Tree:
        return self.on_first(self.compiled(*jax.device_put(arguments, self.on_all)))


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

    def is_out_of_memory(self, error: Exception) -> bool:
        # XLA, CUDA, cuBLAS and cuDNN each have their own words for it.
        signs = "RESOURCE_EXHAUSTED|out.of.memory|ALLOC(ATION)?_FAILED|failed to allocate"
        return isinstance(error, MemoryError) or bool(re.search(signs, str(error), re.IGNORECASE))

    def place(self, examples: Tensors) -> Tree:
        return (
            super().place(examples)
            if self.devices == 1
            else jax.device_put(examples, self._sharding())
        )

    def compile_chunk(self, function: Callable[..., Tree], *specs: Tree) -> Callable[..., Tree]:
        on_all = self._sharding() if self.devices > 1 else None
        is_gpu = self.backend.device == "gpu"
        rules = [layouts.long_sums_in_parts] if is_gpu else []
        # Each slot's own kernel would make a grouped convolution, which is slower than a product.
        lowered = self._lower_clients(function, specs, "products", rules, sharding=on_all)
        compiled = build(self.backend.device, lowered)
        return _Spread(compiled, on_all, self.backend.put) if on_all else compiled

    def chunk_memory(self, compiled: Any) -> int:
        found = (compiled.compiled if isinstance(compiled, _Spread) else compiled).memory_analysis()
        if found is None:
            return 0
        # Of its arguments only the states are large and new. The results have as many.
        copies = 2 if self.program.client.keeps_state else 1
        return int(found.temp_size_in_bytes + copies * found.output_size_in_bytes)

    def gather_rows(self, stacked: Array, rows: Array) -> Array:
        return self._by_device(lambda own, at: own.at[at].get(**_SAFE), stacked, rows)

    def scatter_rows(self, stacked: Array, rows: Array, values: Array) -> Array:
        return self._by_device(
            lambda own, at, new: own.at[at].set(new, **_SAFE), stacked, rows, values
        )

    def _by_device(
        self, function: Callable[..., Array], stacked: Array, rows: Array, *more: Array
    ) -> Array:
        """Index each device's share by itself, so that XLA moves no rows between devices."""
        if self.devices == 1:
            return function(stacked, rows, *more)
        arrays = stacked, rows % (len(stacked) // self.devices), *more
        shares = (x.reshape(self.devices, len(x) // self.devices, *x.shape[1:]) for x in arrays)
        return jax.lax.collapse(self.vectorize(function, *shares), 0, 2)

    def _sharding(self, *axes: str) -> Any:
        return NamedSharding(self._mesh, PartitionSpec(*axes))

    def _spread(self, stacked: Tree) -> Tree:
        if self.devices == 1:
            return stacked
        by_client = self._sharding("clients")
        return tree.map(lambda each: jax.lax.with_sharding_constraint(each, by_client), stacked)
