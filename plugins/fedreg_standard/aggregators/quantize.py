"""Unbiased quantization of what clients send (Suresh et al., 2017)."""

import math
from collections.abc import Mapping
from typing import Any

from fedreg.protocol import Array, ArraySpec, Context, Noise, Tensors, Tree, option
from fedreg_standard.aggregators.mean import WeightedMean

RANGE_BYTES = 8
"""A tensor's minimum and maximum, as float32."""


class QuantizedMean(WeightedMean):
    """The weighted mean of tensors that are rounded at random to a few bits, without bias."""

    bits: int = option(8, "Bits for each value.", at_least=1, at_most=16)

    def client_noise(self, ctx: Context, update: Mapping[str, ArraySpec]) -> dict[str, Noise]:
        return {k: Noise(v.shape, "uniform") for k, v in update.items() if _is_rounded(ctx, k)}

    def upload_bytes(self, ctx: Context, update: Mapping[str, ArraySpec]) -> int:
        return sum(
            math.ceil(math.prod(spec.shape) * self.bits / 8) + RANGE_BYTES
            if _is_rounded(ctx, name)
            else spec.nbytes
            for name, spec in update.items()
        )

    def transform(
        self, ctx: Context, state: Tree, update: Tensors, weight: Array
    ) -> tuple[Tensors, Array]:
        rounded = {k: self._round(ctx.xp, update[k], uniform) for k, uniform in ctx.noise.items()}
        return update | rounded, weight

    def _round(self, xp: Any, values: Array, uniform: Array) -> Array:
        top, least = 2.0**self.bits - 1, xp.min(values)
        step = (xp.max(values) - least) / top
        place = (values - least) / xp.where(step > 0, step, 1.0)
        below = xp.floor(place)
        level = below + xp.astype(uniform < place - below, xp.float32)
        return least + step * xp.minimum(level, top)


def _is_rounded(ctx: Context, name: str) -> bool:
    # Rounding could take a small variance below zero.
    return ctx.kinds.get(name) != "statistic"
