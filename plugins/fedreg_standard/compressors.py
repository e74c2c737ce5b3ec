"""The built-in compressors."""

import math
from collections.abc import Mapping

from fedreg.protocol import Array, ArraySpec, Compressor, Context, Noise, Tensors, Tree, option

FLOAT_BYTES = INDEX_BYTES = 4


class TopK(Compressor):
    """The entries of largest magnitude in the whole update (Stich et al., 2018)."""

    error_feedback = True
    keep_share: float = option(0.01, "The share of the entries that is sent.", above=0, at_most=1)

    def compress(self, ctx: Context, state: Tree, update: Tensors) -> tuple[Tensors, Tree]:
        xp, names = ctx.xp, sorted(update)
        flat = xp.concat([xp.reshape(update[name], (-1,)) for name in names])
        is_sent, sent, first = ctx.largest(flat, self._count(flat.shape[0])), {}, 0
        for name in names:
            shape = tuple(update[name].shape)
            own = is_sent[first : (first := first + math.prod(shape))]
            sent[name] = xp.where(xp.reshape(own, shape), update[name], 0.0)
        return sent, state

    def upload_bytes(self, ctx: Context, update: Mapping[str, ArraySpec]) -> int:
        size = sum(math.prod(spec.shape) for spec in update.values())
        return self._count(size) * (FLOAT_BYTES + INDEX_BYTES)

    def _count(self, size: int) -> int:
        # Rounded first, since 0.07 * 100 is just over 7.
        return max(1, math.ceil(round(self.keep_share * size, 6)))


class Sign(Compressor):
    """Each tensor's signs, and its mean magnitude (Karimireddy et al., 2019)."""

    error_feedback = True

    def compress(self, ctx: Context, state: Tree, update: Tensors) -> tuple[Tensors, Tree]:
        xp = ctx.xp
        # One bit has no room for a zero, which therefore counts as positive.
        sent = {k: xp.where(v < 0, -1.0, 1.0) * xp.mean(xp.abs(v)) for k, v in update.items()}
        return sent, state

    def upload_bytes(self, ctx: Context, update: Mapping[str, ArraySpec]) -> int:
        return sum(math.ceil(math.prod(spec.shape) / 8) + FLOAT_BYTES for spec in update.values())


class Quantize(Compressor):
    """Each tensor, rounded at random to a few bits, without bias (Suresh et al., 2017)."""

    bits: int = option(8, "Bits for each value.", at_least=1, at_most=16)

    def noise(self, ctx: Context, update: Mapping[str, ArraySpec]) -> dict[str, Noise]:
        return {name: Noise(spec.shape, "uniform") for name, spec in update.items()}

    def compress(self, ctx: Context, state: Tree, update: Tensors) -> tuple[Tensors, Tree]:
        return {k: self._rounded(ctx, v, ctx.noise[k]) for k, v in update.items()}, state

    def upload_bytes(self, ctx: Context, update: Mapping[str, ArraySpec]) -> int:
        sizes = [math.prod(spec.shape) for spec in update.values()]
        # Each tensor comes with its least and its greatest value.
        return sum(math.ceil(size * self.bits / 8) + 2 * FLOAT_BYTES for size in sizes)

    def _rounded(self, ctx: Context, values: Array, uniform: Array) -> Array:
        xp, top, least = ctx.xp, 2.0**self.bits - 1, ctx.xp.min(values)
        step = (xp.max(values) - least) / top
        place = (values - least) / xp.where(step > 0, step, 1.0)
        below = xp.floor(place)
        level = below + xp.astype(uniform < place - below, xp.float32)
        return least + step * xp.minimum(level, top)


BY_NAME = {"topk": TopK, "sign": Sign, "quantize": Quantize}
