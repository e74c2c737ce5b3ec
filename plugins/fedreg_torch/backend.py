"""PyTorch as a back end."""

import contextlib
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch

from fedreg import InputError, tree
from fedreg.engine import Backend
from fedreg.protocol import Array, DataSpec, HostClient, Loss, Model, Tensors, Tree, warning
from fedreg_standard.models import wrapped
from fedreg_torch import autodiff, executors, operators
from fedreg_torch.layers import TorchLayers
from fedreg_torch.loop import Loop, Memory
from fedreg_torch.loss import AdoptedLoss, PlainLoss, others_mix
from fedreg_torch.module_network import ModuleNetwork
from fedreg_torch.xp import Namespace


class OnDevice(torch.Tensor):  # type: ignore[misc]
    """A tensor on a GPU that NumPy can read, as it can the other back ends' arrays."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self.cpu().numpy(), dtype)


class TorchBackend(Backend):
    """PyTorch, on the CPU or the first GPU. It runs eagerly, and compiles nothing."""

    xp = Namespace(torch.device("cpu"))
    has_channels_first = True

    def __init__(self, device: Literal["auto", "cpu", "gpu"], owns_process: bool) -> None:
        gpu, cause = (None, None) if device == "cpu" else find_gpu()
        if device == "gpu" and not gpu:
            missing = "PyTorch finds no GPU. It needs one, and its CUDA build."
            raise InputError(f"{cause or missing} To run on the CPU, use --device cpu.")
        self.start_notes = [warning(f"it ran on the CPU. {cause}")] if cause else []
        self.device, self.draws_noise = "gpu" if gpu else "cpu", bool(gpu)
        if gpu:
            self.xp = Namespace(gpu)
            # Its convolutions default to TF32, and to algorithms that don't repeat.
            torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
            torch.backends.cudnn.deterministic = True

    def describe(self) -> dict[str, Any]:
        device = self.xp.device
        return {
            "device_name": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
            "precision": "float32",
            "versions": {"torch": str(torch.__version__)},
        }

    def put(self, arrays: Tree) -> Tree:
        return tree.map(self._placed, arrays)

    def _placed(self, array: Any) -> Array:
        if isinstance(array, np.ndarray) and array.dtype.itemsize <= 4 and array.flags.c_contiguous:
            # No copy is made on a CPU. Nothing writes to it, so it may well be read-only.
            array = torch.from_numpy(array) if array.flags.writeable else _read_only(array)
        elif not isinstance(array, torch.Tensor):
            array = self.xp.asarray(array)
        if self.device == "cpu" or isinstance(array, OnDevice):
            return array
        return array.to(self.xp.device).as_subclass(OnDevice)

    def grad(
        self, function: Callable[[Tensors], tuple[Array, Tree]], at: Tensors
    ) -> tuple[Tensors, Tree]:
        return autodiff.grad(function, at)

    def add_rows(self, table: Array, rows: Array, values: Array) -> Array:
        # Unlike index_add, this adds repeated rows in a fixed order on a GPU too.
        return table.index_put((rows,), values, accumulate=True)

    def all_finite(self, arrays: Sequence[Array]) -> Array:
        # Only a finite number times 0 is 0. Comparing each would take seven times as long.
        return torch.stack([(self.xp.asarray(each) * 0).sum() for each in arrays]).sum() == 0

    def largest_entries(self, values: Array, count: int) -> Array:
        magnitudes, rest = values.abs(), len(values) - count
        if self.device == "cpu" and not autodiff.is_vectorizing.get():
            # NumPy selects five times as fast.
            threshold = float(np.partition(magnitudes.detach().numpy(), rest)[rest])
            if (found := magnitudes >= threshold).count_nonzero() == count:
                return found
        threshold = magnitudes.topk(count, sorted=False).values.min()
        is_above, is_tie = magnitudes > threshold, magnitudes == threshold
        return is_above | (is_tie & (is_tie.cumsum(0) <= count - is_above.sum()))

    def adopt(self, network: Any, data: DataSpec, seed: int, got_seed: bool) -> Model | None:
        if not isinstance(network, torch.nn.Module):
            return None
        return wrapped.wrap(ModuleNetwork(network, data, self.put), data)

    def adopt_loss(self, loss: Any, model: Model, data: DataSpec, labels: Array) -> Loss:
        plain = PlainLoss(loss, model, data, labels, self.xp.device)
        return AdoptedLoss(plain=plain, rows_mix=others_mix(model, plain))

    def adopt_loop(self, loop: Any) -> HostClient:
        members = {"backend": self, "memory": Memory()}
        joined = type(type(loop).__name__, (type(loop), Loop), {**members, "__module__": __name__})
        adopted: HostClient = joined(**vars(loop))
        return adopted

    def forkable(self) -> bool:
        # With a GPU in sight, autograd has threads of its own, and refuses to run in a fork.
        return not torch.cuda.is_available()

    def on_threads(self, count: int) -> contextlib.AbstractContextManager[Any]:
        return executors.on_threads(count)

    def eagerly(self) -> contextlib.AbstractContextManager[Any]:
        return operators.Portable()

    def uncompiled(self, function: Callable[..., Tree]) -> Callable[..., Tree]:
        portable = operators.portable(function)
        return lambda *arguments: self.put(portable(*self.put(arguments)))

    def erfinv(self, values: Array) -> Array:
        return values.erfinv()

    def loop(
        self, count: Array, body: Callable[[Array, Tree], Tree], carry: Tree, most: int | None
    ) -> Tree:
        # Under vmap each client has its own count, which Python can't read.
        for index in self.xp.arange(most if autodiff.is_vectorizing.get() else int(count)):
            carry = body(index, carry)
        return carry

    def precisions(self, model: Model) -> Sequence[str]:
        found = ["float32", "tf32"] if self.device == "gpu" else ["float32"]
        rounds = isinstance(model, TorchLayers | wrapped.WrappedModel)
        return [*found, "bfloat16"] if rounds else found

    engine = executors.engine


def find_gpu() -> tuple[torch.device | None, str | None]:
    """Return the first GPU. If there is none but one was to be expected, a sentence on why."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        if torch.cuda.is_available():
            return torch.device("cuda", 0), None
    if caught:
        return None, f"PyTorch could not start a GPU: {str(caught[0].message).rstrip('.')}."
    if Path("/dev/nvidiactl").exists() and not torch.version.cuda:
        return None, "This machine has a GPU, but this build of PyTorch has no CUDA."
    return None, None


def _read_only(array: Any) -> Array:
    with warnings.catch_warnings(action="ignore"):
        return torch.from_numpy(array)
