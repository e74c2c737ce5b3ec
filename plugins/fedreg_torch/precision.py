"""Rounding the inputs of the clients' matrix products and convolutions."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from fedreg import tree


@contextlib.contextmanager
def autocast(precision: str, device: torch.device) -> Iterator[None]:
    """Run a model's forward pass in bfloat16, if that is the precision."""
    with contextlib.ExitStack() as stack:
        if precision == "bfloat16":
            stack.enter_context(torch.autocast(device.type, torch.bfloat16))
            if device.type == "cuda":
                stack.enter_context(RecurrentInFloat32())
        yield


class RecurrentInFloat32(TorchFunctionMode):  # type: ignore[misc]
    """Autocast runs cuDNN's recurrent layers in float16, in which small gradients vanish."""

    def __torch_function__(
        self, function: Any, types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        if function not in (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu):
            return function(*arguments, **keywords or {})

        def widened(x: Any) -> Any:
            return x.float() if getattr(x, "dtype", None) is torch.bfloat16 else x

        with torch.autocast(arguments[0].device.type, enabled=False):
            return function(*tree.map(widened, arguments), **keywords or {})


@contextlib.contextmanager
def tensor_float(precision: str) -> Iterator[None]:
    """Let a GPU use TF32 in a block, if that is the precision. It has no setting for one call."""
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    if precision == "tf32":
        cudnn.allow_tf32 = matmul.allow_tf32 = True
    try:
        yield
    finally:
        if precision == "tf32":
            cudnn.allow_tf32 = matmul.allow_tf32 = False
