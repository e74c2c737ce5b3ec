"""What both engines share: compiling ahead of time, and the device's memory."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from fedreg import tree
from fedreg.engine import Backend
from fedreg.engine.executors.stacks import Stack
from fedreg.engine.program.round import Program
from fedreg.protocol import Array, Tree
from fedreg_jax import convolution, convolution_rules, precision, sorting
from fedreg_jax.rewriting import Rule, rewritten

UNKNOWN_MEMORY = 2 << 30
_USUALLY_BUFFERED = "FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,CONDITIONAL,DYNAMIC_SLICE_FUSION"
ON_A_GPU = {
    # Left alone, XLA times rival kernels and adds in any order, so each run would round anew.
    "xla_gpu_deterministic_ops": True,
    "xla_gpu_enable_triton_gemm": False,
    # It leaves loops out of its command buffers, so the host would wait after each step.
    "xla_gpu_enable_command_buffer": f"{_USUALLY_BUFFERED},WHILE",
}


class Compiling:
    """The part of an engine that compiles for the back end's first device."""

    has_stacks = True
    backend: Backend
    program: Program

    def wait(self, arrays: Tree) -> None:
        jax.block_until_ready(arrays)

    def memory(self) -> int:
        found = _first(self.backend.device).memory_stats() or {}
        return int(found.get("bytes_limit", UNKNOWN_MEMORY) - found.get("bytes_in_use", 0))

    def device_stack(self, spec: Tree, rows: int) -> Stack:
        return DeviceStack(_first(self.backend.device), spec, rows)

    def compile(self, function: Callable[..., Tree], *arguments: Tree) -> Callable[..., Tree]:
        return _compile_on(self.backend.device, function, arguments)

    def compile_for_host(
        self, function: Callable[..., Tree], *arguments: Tree
    ) -> Callable[..., Tree]:
        compiled = _compile_on("cpu", function, arguments)
        host, device = _first("cpu"), _first(self.backend.device)
        return lambda *given: jax.device_put(compiled(*jax.device_put(given, host)), device)

    def _lower_clients(
        self,
        function: Callable[..., Tree],
        arguments: Tree,
        form: convolution.Form,
        rules: Sequence[Rule] = (),
        donate: Sequence[int] = (),
        sharding: Any = None,
    ) -> Any:
        """Lower the clients' work, in the run's precision and with one form of convolution."""
        device, asked = self.backend.device, self.program.ctx.precision
        if rounding := precision.rules(asked, device):
            function = rewritten(function, *rounding)
            # The fused forms multiply other numbers than the inputs, so they would round those.
            form = "native" if form == "fused" else form
        with convolution.in_form(form):
            return _lower(device, function, arguments, rules, asked, donate, sharding)


def build(device: str, lowered: Any, may_split: bool = True) -> Callable[..., Tree]:
    """Compile what has been lowered."""
    # On a CPU this pass would drop optimization barriers before they could stop a fusion.
    passes = ["cse_barrier_expander"]
    # With a lane on every core, splitting an operation across threads costs more than it gains.
    passes += [] if may_split else ["cpu-parallel-task-assigner"]
    on_cpu = {"xla_disable_hlo_passes": ",".join(passes)}
    built: Callable[..., Tree] = lowered.compile(on_cpu if device == "cpu" else ON_A_GPU)
    return built


def for_one_use(function: Callable[..., Tree]) -> Callable[..., Tree]:
    """Return a function that is compiled quickly, though it may then run slowly."""
    return jax.jit(function, compiler_options=ON_A_GPU | {"xla_backend_optimization_level": 0})


def abstract(arguments: Tree, sharding: Any = None) -> Tree:
    """Return arrays or specs as JAX describes them for tracing."""
    return tree.map(lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=sharding), arguments)


def _compile_on(device: str, function: Callable[..., Tree], arguments: Tree) -> Callable[..., Tree]:
    with convolution.in_form("fused" if device == "cpu" else "native"):
        return build(device, _lower(device, function, arguments))


def _lower(
    device: str,
    function: Callable[..., Tree],
    arguments: Tree,
    rules: Sequence[Rule] = (),
    asked: str = "float32",
    donate: Sequence[int] = (),
    sharding: Any = None,
) -> Any:
    always = sorting.by_network if device == "cpu" else convolution_rules.pool_slopes_by_shifts
    function = rewritten(function, always, *rules)
    sharding = sharding or jax.device_put(0, _first(device)).sharding
    # On recent GPUs JAX's default is TF32, which would keep the back ends from agreeing.
    with jax.default_matmul_precision(precision.MATMUL[asked] if device == "gpu" else None):
        jitted = jax.jit(
            function, out_shardings=sharding, donate_argnums=donate, keep_unused=bool(donate)
        )
        return jitted.lower(*abstract(arguments, sharding))


def _first(device: str) -> Any:
    return jax.local_devices(backend=device)[0]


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
