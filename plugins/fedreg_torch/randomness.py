"""Random numbers that follow from a batch's seed, whichever thread or slot its client is in."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from fedreg.protocol import Array

_MULTIPLIERS = 0x85EBCA6B - 2**32, 0xC2B2AE35 - 2**32
"""Those of MurmurHash3's last step, after which each bit depends on all the others."""


def uniform(shape: Sequence[int], seed: Array, draw: int) -> Array:
    """Return numbers on [0, 1), as a hash of their places. A generator can't be vectorized."""
    places = torch.arange(math.prod(shape), dtype=torch.int32, device=seed.device)
    return hashed(places, seed, draw).reshape(tuple(shape))


def hashed(places: Array, seed: Array, draw: int) -> Array:
    """Return a number on [0, 1) for each int32. It takes JAX's arrays as well as PyTorch's."""
    first, second = _mixed(_mixed(seed) + draw)
    return _shifted(_mixed(_mixed(places ^ first) + second), 8) / 2**24


def dropout(x: Array, rate: float, seed: Array, draw: int, axes: int | None = None) -> Array:
    """Zero a share of the values, and scale up the rest. Beyond so many `axes`, all go together."""
    shape = [size if axes is None or axis < axes else 1 for axis, size in enumerate(x.shape)]
    is_kept = uniform(shape, seed, draw) >= rate
    return x * (is_kept.to(x.dtype) * (1 / (1 - rate) if rate < 1 else 0))


class SeededDropout(TorchFunctionMode):  # type: ignore[misc]
    """In its block, PyTorch's usual kinds of dropout draw from a seed."""

    def __init__(self, seed: Array) -> None:
        super().__init__()
        self._seed, self.draws = seed, 0

    def __torch_function__(
        self, function: Any, types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        keywords = keywords or {}
        if function in (functional.dropout, functional.dropout2d):
            x, rate = arguments[0], keywords["p"]
            if rate and keywords["training"] and (function is functional.dropout or x.ndim == 4):
                dropped = self._dropout(x, rate, None if function is functional.dropout else 2)
                return x.copy_(dropped) if keywords["inplace"] else dropped
        is_attention = function is functional.scaled_dot_product_attention
        if is_attention and keywords.get("dropout_p") and not keywords.get("enable_gqa"):
            return self._attention(*arguments, **keywords)
        return function(*arguments, **keywords)

    def _dropout(self, x: Array, rate: float, axes: int | None = None) -> Array:
        self.draws += 1
        return dropout(x, rate, self._seed, self.draws, axes)

    def _attention(
        self,
        query: Array,
        key: Array,
        value: Array,
        attn_mask: Array = None,
        *,
        dropout_p: float,
        is_causal: bool = False,
        scale: float | None = None,
        enable_gqa: bool = False,
    ) -> Array:
        scores = query @ key.mT * (query.shape[-1] ** -0.5 if scale is None else scale)
        if is_causal:
            attn_mask = torch.ones(scores.shape[-2:], dtype=torch.bool, device=key.device).tril()
        if attn_mask is not None and attn_mask.dtype == torch.bool:
            scores = scores.masked_fill(~attn_mask, -math.inf)
        elif attn_mask is not None:
            scores = scores + attn_mask
        # A query that may see nothing gives zeros, as it does in PyTorch's own.
        is_blind = scores.isneginf().all(-1, keepdim=True)
        shares = scores.masked_fill(is_blind, 0).softmax(-1).masked_fill(is_blind, 0)
        return self._dropout(shares, dropout_p) @ value


def global_state(device: torch.device) -> list[int]:
    """Return what changes when anything draws from those generators."""
    on_gpu = torch.cuda.get_rng_state(device).tolist() if device.type == "cuda" else []
    return [*torch.get_rng_state().tolist(), *on_gpu]


def _mixed(bits: Array) -> Array:
    for shift, multiplier in zip((16, 13), _MULTIPLIERS, strict=True):
        bits = (bits ^ _shifted(bits, shift)) * multiplier
    return bits ^ _shifted(bits, 16)


def _shifted(bits: Array, shift: int) -> Array:
    """Shift to the right as if there were no sign."""
    return (bits >> shift) & ((1 << (32 - shift)) - 1)
