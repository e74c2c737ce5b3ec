"""Unbiased quantization of what clients send (Suresh et al., 2017)."""

from collections.abc import Mapping

from fedreg.protocol import Array, ArraySpec, Context, Noise, Tensors, Tree, option
from fedreg_standard.aggregators.mean import WeightedMean
from fedreg_standard.rounding import rounded, rounded_bytes


class QuantizedMean(WeightedMean):
    """The weighted mean of tensors that are rounded at random to a few bits, without bias."""

    bits: int = option(8, "Bits for each value.", at_least=1, at_most=16)

    def client_noise(self, ctx: Context, update: Mapping[str, ArraySpec]) -> dict[str, Noise]:
        return {k: Noise(v.shape, "uniform") for k, v in update.items() if _is_rounded(ctx, k)}

    def upload_bytes(self, ctx: Context, update: Mapping[str, ArraySpec]) -> int:
        return sum(
            rounded_bytes(spec, self.bits) if _is_rounded(ctx, name) else spec.nbytes
            for name, spec in update.items()
        )

    def transform(
        self, ctx: Context, state: Tree, update: Tensors, weight: Array
    ) -> tuple[Tensors, Array]:
        sent = {k: rounded(ctx.xp, update[k], noise, self.bits) for k, noise in ctx.noise.items()}
        return update | sent, weight


def _is_rounded(ctx: Context, name: str) -> bool:
    # Rounding could take a small variance below zero.
    return ctx.kinds.get(name) != "statistic"
