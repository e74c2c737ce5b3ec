"""Client-level differential privacy by clipping and Gaussian noise (McMahan et al., 2018)."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from fedreg import InputError
from fedreg.protocol import (
    Array,
    ArraySpec,
    Combined,
    Context,
    Noise,
    Privacy,
    StreamingAggregator,
    Tensors,
    Tree,
    option,
)
from fedreg_standard.optimizers import clipped


class PrivateMean(StreamingAggregator):
    """Clip each update, add Gaussian noise to the sum, and divide by the expected cohort size."""

    defaults: ClassVar[Mapping[str, Any]] = {"run.sampling": "poisson"}
    runs_when_empty = True
    weighted = False

    clip: float = option(0.1, "The largest L2 norm of a whole update.", above=0, run_time=True)
    noise_multiplier: float = option(
        1.0, "The noise's standard deviation, as a multiple of clip.", at_least=0
    )
    delta: float = option(1e-5, "The delta at which epsilon is given.", above=0, below=1)
    accountant: Literal["rdp", "pld"] = option(
        "rdp", "pld is tighter and slower, and needs Poisson sampling."
    )
    max_epsilon: float | None = option(None, "Stop before the round that would exceed it.", above=0)
    target_epsilon: float | None = option(
        None, "Take the least noise_multiplier that meets it.", above=0
    )
    target_rounds: int | None = option(
        None, "The rounds that it must last for; none is all of them.", at_least=1
    )

    def privacy(self) -> Privacy:
        budget = self.max_epsilon, self.target_epsilon, self.target_rounds
        return Privacy(self.noise_multiplier, self.delta, self.accountant, *budget)

    def row_wise(self) -> bool:
        return True

    def noise(self, ctx: Context, update: Mapping[str, ArraySpec]) -> dict[str, Noise]:
        if statistics := [name for name in update if ctx.kinds.get(name) == "statistic"]:
            raise InputError(
                f"The dp aggregator can't take the statistic {statistics[0]}: noise could make a "
                "variance negative, and without noise it would leak. Use a model without any."
            )
        return {k: Noise(v.shape) for k, v in update.items()} if self.noise_multiplier else {}

    def transform(
        self, ctx: Context, state: Tree, update: Tensors, weight: Array
    ) -> tuple[Tensors, Array]:
        return clipped(ctx.xp, update, self.clip), 1.0

    def finish(self, ctx: Context, state: Tree, total: Tensors, weight: Array) -> Combined:
        return Combined(noisy_mean(ctx, total, self.clip * self.noise_multiplier))


def noisy_mean(ctx: Context, total: Tensors, scale: Array) -> Tensors:
    """Add the round's noise to a sum, at this standard deviation, and divide."""
    noised = total | {name: total[name] + scale * ctx.noise[name] for name in total if ctx.noise}
    return {name: value / ctx.cohort_size for name, value in noised.items()}
