"""One of fedreg's own models as a `torch.nn.Module`, for a user's loop to train."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch

from fedreg.protocol import Array, Context, Tensors
from fedreg_torch import batch_forms, operators


class AsModule:
    """It has what a loop needs of a `ModuleNetwork`."""

    is_planar = False

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self.parameter_names = list(ctx.select(ctx.kinds, "trainable", "local", "frozen"))

    def form(self, x: Array) -> Array:
        """Return a batch as the module takes it. Images have their channels first."""
        if self._ctx.data.vocab_size:
            return x.long()
        return batch_forms.channels_first(x) if x.ndim == 4 else x

    @contextlib.contextmanager
    def lent(self, weights: Tensors) -> Iterator[Any]:
        """As in `ModuleNetwork`."""
        yield _Module(self._ctx, weights)

    def tensors_of(self, module: Any) -> Tensors:
        """As in `ModuleNetwork`."""
        return dict(module.tensors())


class _Module(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, ctx: Context, weights: Tensors) -> None:
        super().__init__()
        self._apply_model, self._data = functools.partial(ctx.model.apply, ctx), ctx.data
        for name, each in weights.items():
            holder = self._parameters if isinstance(each, torch.nn.Parameter) else self._buffers
            holder[name] = each

    def tensors(self) -> Tensors:
        return {**self._parameters, **self._buffers}

    def forward(self, x: Array) -> Array:
        shape, given = self._data.input_shape, self._data.item_form
        if x.ndim == 4 and (not given or not given["x"] or given["is_first"]):
            x = x.permute(0, 2, 3, 1)
        x = x.int() if self._data.vocab_size else x / 255 if x.dtype == torch.uint8 else x.float()
        seed = torch.randint(2**30, (2,), dtype=torch.int32).to(x.device)
        batch = {
            "x": x.reshape(-1, *shape),
            "mask": torch.ones(len(x), device=x.device),
            "seed": seed,
        }
        with operators.Portable():
            outputs, statistics = self._apply_model(self.tensors(), batch, self.training)
        if self.training:
            self._buffers.update({name: each.detach() for name, each in statistics.items()})
        return outputs
