"""Rounding the inputs of the clients' matrix products and convolutions."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch


def autocast(precision: str, device: torch.device) -> contextlib.AbstractContextManager[Any]:
    """Run a model's forward pass in bfloat16, if that is the precision."""
    if precision != "bfloat16":
        return contextlib.nullcontext()
    return torch.autocast(device.type, torch.bfloat16)  # type: ignore[no-any-return]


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
