"""Client-level differential privacy by clipping and Gaussian noise (McMahan et al., 2018).

The clipping norm is fixed, or follows a quantile (Andrew et al., 2021).
"""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from fedreg import InputError
from fedreg.engine import NotOnBackend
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
from fedreg_standard.optimizers import clipped, norm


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


COUNT = "fedreg/unclipped"
"""Beside its update, a client sends a half if that was within the norm, and else minus a half."""


class AdaptivePrivateMean(PrivateMean):
    """As dp, but clip moves toward a quantile of the updates' norms, which is privately counted."""

    clip: float = option(0.1, "The largest L2 norm of a whole update in round 1.", above=0)
    noise_multiplier: float = option(
        1.0, "The multiplier at which dp would spend the same privacy.", at_least=0
    )
    quantile: float = option(0.5, "The share of updates to leave unclipped.", above=0, below=1)
    clip_rate: float = option(0.2, "How fast clip moves.", at_least=0)
    count_noise: float | None = option(
        None,
        "The standard deviation of the count's noise; none is a twentieth of a cohort, but at "
        "least noise_multiplier.",
        above=0,
    )

    def privacy(self) -> Privacy:
        """The count and the sum together spend what dp's sum alone would."""
        return super().privacy()

    def obstacle(self, ctx: Context) -> str | None:
        if ctx.expected_answers is None:
            return "adaptive-dp must know how many clients will answer, which a deadline hides."
        return None

    def init(self, ctx: Context, update: Tensors) -> Tree:
        if self.count_noise and 2 * self.count_noise <= self.noise_multiplier:
            raise NotOnBackend(
                f"count_noise={self.count_noise:g} alone would spend the whole budget. It must be "
                f"above half of noise_multiplier={self.noise_multiplier:g}."
            )
        return {"clip": self.clip}

    def noise(self, ctx: Context, update: Mapping[str, ArraySpec]) -> dict[str, Noise]:
        return super().noise(ctx, update) | ({COUNT: Noise()} if self.noise_multiplier else {})

    def transform(
        self, ctx: Context, state: Tree, update: Tensors, weight: Array
    ) -> tuple[Tensors, Array]:
        xp, clip = ctx.xp, state["clip"]
        vote = xp.where(norm(xp, *update.values()) <= clip, 0.5, -0.5)
        return {**clipped(xp, update, clip), COUNT: vote}, 1.0

    def finish(self, ctx: Context, state: Tree, total: Tensors, weight: Array) -> Combined:
        (of_count, of_sum), clip = self._noises(ctx), state["clip"]
        votes = total[COUNT] + (of_count * ctx.noise[COUNT] if ctx.noise else 0.0)
        share = 0.5 + votes / (ctx.expected_answers or ctx.cohort_size)
        share = ctx.xp.minimum(ctx.xp.maximum(share, 0.0), 1.0)
        update = noisy_mean(ctx, {k: v for k, v in total.items() if k != COUNT}, clip * of_sum)
        moved = clip * ctx.xp.exp(-self.clip_rate * (share - self.quantile))
        return Combined(update, {"clip": moved}, {"clip": clip})

    def _noises(self, ctx: Context) -> tuple[float, float]:
        """Return the count's standard deviation, and the sum's multiplier."""
        both = self.noise_multiplier
        if not both:
            return 0.0, 0.0
        of_count = self.count_noise or max(ctx.cohort_size / 20, both)
        return of_count, (both**-2 - (2 * of_count) ** -2) ** -0.5
