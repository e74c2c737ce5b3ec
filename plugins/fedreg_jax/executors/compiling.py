"""Compiling ahead of time, which both engines do."""

from collections.abc import Callable, Sequence
from typing import Any

import jax

from fedreg import tree
from fedreg.engine import Backend
from fedreg.protocol import Tree


class Compiling:
    """The part of an engine that compiles for the back end's first device."""

    backend: Backend

    def wait(self, arrays: Tree) -> None:
        jax.block_until_ready(arrays)

    def compile(self, function: Callable[..., Tree], *arguments: Tree) -> Callable[..., Tree]:
        return self._build(self._lower(function, arguments, ()))

    def _build(self, lowered: Any, may_split: bool = True) -> Callable[..., Tree]:
        # On a CPU this pass would drop optimization barriers before they could stop a fusion.
        passes = ["cse_barrier_expander"]
        # With a lane on every core, splitting an operation across threads costs more than it gains.
        passes += [] if may_split else ["cpu-parallel-task-assigner"]
        options = {"xla_disable_hlo_passes": ",".join(passes)}
        built: Callable[..., Tree] = lowered.compile(
            options if self.backend.device == "cpu" else None
        )
        return built

    def _lower(
        self,
        function: Callable[..., Tree],
        arguments: Tree,
        donate: Sequence[int],
        sharding: Any = None,
    ) -> Any:
        device = jax.local_devices(backend=self.backend.device)[0]
        sharding = sharding or jax.device_put(0, device).sharding
        # On recent GPUs JAX's default is TF32, which would keep the back ends from agreeing.
        with jax.default_matmul_precision("highest" if self.backend.device == "gpu" else None):
            jitted = jax.jit(
                function, out_shardings=sharding, donate_argnums=donate, keep_unused=bool(donate)
            )
            return jitted.lower(*abstract(arguments, sharding))


def abstract(arguments: Tree, sharding: Any = None) -> Tree:
    """Return arrays or specs as JAX describes them for tracing."""
    return tree.map(lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=sharding), arguments)
