"""JAX as a back end."""

import contextlib
import functools
import importlib.metadata
import logging
import logging.handlers
import os
import platform
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp

from fedreg import InputError, tree
from fedreg.data import cache_folder
from fedreg.engine import Backend, BelongsElsewhere, Guest
from fedreg.protocol import (
    Array,
    DataSpec,
    HostClient,
    Loss,
    Model,
    Tensors,
    Tree,
    spec_of,
    warning,
)
from fedreg_jax import executors, outer_products, precision, sorting
from fedreg_jax.executors.compiling import abstract
from fedreg_jax.rewriting import rewritten
from fedreg_standard.models import wrapped

CACHE_BYTES = 256 << 20


class Namespace:
    """`jax.numpy`, with the two functions that it has elsewhere."""

    vmap = staticmethod(jax.vmap)

    def __getattr__(self, name: str) -> Any:
        return getattr(jnp, name)

    def svd(self, x: Array) -> tuple[Array, ...]:
        return tuple(jnp.linalg.svd(x, full_matrices=False))


class JaxBackend(Backend):
    """JAX, on the CPU or the GPUs. Only a vectorized run uses more than the first."""

    xp = Namespace()
    shares_programs = True

    def __init__(self, device: Literal["auto", "cpu", "gpu"], owns_process: bool) -> None:
        if owns_process and device == "cpu":
            jax.config.update("jax_platforms", "cpu")
        if owns_process and "JAX_COMPILATION_CACHE_DIR" not in os.environ:
            _cache_compilations()
        gpus, cause = ([], None) if device == "cpu" else find_gpus()
        if device == "gpu" and not gpus:
            raise InputError(
                f"{cause} To run on the CPU, use --device cpu."
                if cause
                else "JAX finds no GPU. It needs one, and its CUDA build (fedreg's extra 'cuda'). "
                "To run on the CPU, use --device cpu."
            )
        self.start_notes = [warning(f"it ran on the CPU. {cause}")] if cause else []
        self._versions = {"jax": jax.__version__}
        self.draws_noise = bool(gpus)
        self.device = "gpu" if gpus else "cpu"
        self._device = (gpus or jax.local_devices(backend="cpu"))[0]

    def describe(self) -> dict[str, Any]:
        return {
            "device_name": self._device.device_kind,
            "precision": "float32",
            "versions": dict(self._versions),
        }

    def put(self, arrays: Tree) -> Tree:
        return jax.device_put(arrays, self._device)

    def grad(
        self, function: Callable[[Tensors], tuple[Array, Tree]], at: Tensors
    ) -> tuple[Tensors, Tree]:
        gradients, rest = jax.grad(function, has_aux=True)(at)
        return gradients, rest

    def add_rows(self, table: Array, rows: Array, values: Array) -> Array:
        return table.at[rows].add(values, mode="promise_in_bounds")

    def largest_entries(self, values: Array, count: int) -> Array:
        return sorting.largest(values, count)

    def while_loop(
        self, goes_on: Callable[[Tree], Array], step: Callable[[Tree], Tree], carry: Tree
    ) -> Tree:
        return jax.lax.while_loop(goes_on, step, carry)

    def loop(
        self, count: Array, body: Callable[[Array, Tree], Tree], carry: Tree, most: int | None
    ) -> Tree:
        rules = outer_products.squared_norms, outer_products.weighted_sums
        return jax.lax.fori_loop(0, count, rewritten(body, *rules), carry)

    def adopt(self, network: Any, data: DataSpec, seed: int, got_seed: bool) -> Model | None:
        # Flax is an extra, and its NNX may fail to import on a JAX that its Linen works with.
        if _is_module_of("flax.linen", network):
            from fedreg_jax.linen_network import LinenNetwork

            return wrapped.wrap(LinenNetwork(network, data, seed), data)
        if _is_module_of("flax.nnx", network):
            from fedreg_jax.nnx_network import NnxNetwork

            return wrapped.wrap(NnxNetwork(network, data, got_seed), data)
        if self.guest(network):
            from fedreg_jax.exported.network import adopt

            self._versions["torch"] = str(sys.modules["torch"].__version__)
            return adopt(network, data)
        return None

    def adopt_loss(self, loss: Any, model: Model, data: DataSpec, labels: Array) -> Loss:
        from fedreg_jax.exported.loss import adopt

        self._versions["torch"] = str(sys.modules["torch"].__version__)
        return adopt(loss, model, data, labels)

    def adopt_loop(self, loop: Any) -> HostClient:
        raise BelongsElsewhere("it is a loop in PyTorch", "torch")

    def guest(self, network: Any) -> Guest | None:
        return Guest("torch", True) if _is_module_of("torch.nn", network) else None

    def is_faster_at_home(self, model: Any) -> bool:
        return self.device == "cpu" and bool(model.network.is_faster_in_pytorch())

    def eagerly(self) -> contextlib.AbstractContextManager[Any]:
        is_gpu = self.device == "gpu"  # Its default is TF32.
        return jax.default_matmul_precision("highest") if is_gpu else contextlib.nullcontext()

    def erfinv(self, values: Array) -> Array:
        return jax.lax.erf_inv(values)

    def precisions(self, model: Model) -> Sequence[str]:
        return tuple(precision.MATMUL)

    def shapes(self, function: Callable[..., Tree], *arguments: Tree) -> Tree:
        return tree.map(spec_of, jax.eval_shape(function, *abstract(arguments)))

    engine = executors.engine


def _is_module_of(library: str, network: Any) -> bool:
    return library in sys.modules and isinstance(network, sys.modules[library].Module)


def _cache_compilations() -> None:
    """Keep what is compiled for later runs and commands, apart for each machine that shares it."""
    folder = cache_folder("jax") / platform.node()
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_compilation_cache_max_size", CACHE_BYTES)
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


@functools.cache
def find_gpus() -> tuple[list[Any], str | None]:
    """Return the GPUs. If there are none but some were to be expected, also a sentence on why."""
    logger, kept = logging.getLogger("jax"), logging.handlers.BufferingHandler(capacity=1000)
    kept.setLevel(logging.WARNING)
    logger.addHandler(kept)
    try:
        jax.devices()
        causes = [str(r.exc_info[1]) if r.exc_info else r.getMessage() for r in kept.buffer]
    except RuntimeError as error:
        causes = [str(error)]
    finally:
        logger.removeHandler(kept)
    try:
        return jax.local_devices(backend="gpu"), None
    except RuntimeError:
        plugins = importlib.metadata.entry_points(group="jax_plugins").names
    if causes:
        return [], f"JAX could not start a GPU: {' '.join(causes[0].split()).rstrip('.')}."
    if any(re.search("cuda|rocm", name) for name in plugins):
        if platforms := jax.config.jax_platforms:  # type: ignore[attr-defined]
            return [], f"JAX has its GPU build, but JAX_PLATFORMS is {platforms}."
        return [], "JAX has its GPU build, but finds no GPU. See whether nvidia-smi lists one."
    return [], None
