"""Averages: the weighted and the clipped mean, and the coordinate-wise median and trimmed mean.

The last two are those of Yin et al. (2018).
"""

import math
from collections.abc import Sequence

from fedreg.protocol import (
    Array,
    Cohort,
    CohortAggregator,
    Combined,
    Context,
    StreamingAggregator,
    Tensors,
    Tree,
    in_channels,
    option,
)
from fedreg_standard.optimizers import clipped


class WeightedMean(StreamingAggregator):
    """The mean of the updates, weighted as the clients say."""

    weighted = True


class ClippedMean(WeightedMean):
    """The weighted mean of updates that are scaled to a bounded norm."""

    clip: float = option(1.0, "The largest L2 norm of a whole update.", above=0, run_time=True)
    clipped_channels: str | None = option(
        None, "The channels that it scales, joined by +. none is all."
    )

    def row_wise(self) -> bool:
        return True

    def transform(
        self, ctx: Context, state: Tree, update: Tensors, weight: Array
    ) -> tuple[Tensors, Array]:
        chosen = in_channels(update, self.clipped_channels)
        return update | clipped(ctx.xp, chosen, self.clip), weight


class _MiddleMean(CohortAggregator):
    weighted = False

    def cut(self, updates: int) -> int:
        """Return how many of each coordinate's values to leave out at each end."""
        raise NotImplementedError

    def obstacle(self, ctx: Context) -> str | None:
        if self.cut(ctx.cohort_size):
            return None
        return (
            f"The aggregator cuts nothing from {ctx.cohort_size} update(s), and so is the plain "
            "mean. It needs more clients a round, or a larger trim."
        )

    def notes(self, ctx: Context) -> Sequence[str]:
        if ctx.model.tables() and self.cut(ctx.cohort_size):
            return ["This aggregator never moves a table's rows that few clients use."]
        return ()

    def combine(self, ctx: Context, state: Tree, cohort: Cohort) -> Combined:
        xp, count = ctx.xp, cohort.weights.shape[0]
        cut = self.cut(count)
        return Combined(
            {
                name: xp.mean(xp.sort(stacked, axis=0)[cut : count - cut], axis=0)
                for name, stacked in cohort.updates.items()
            }
        )


class Median(_MiddleMean):
    """Each coordinate's median, unweighted."""

    def cut(self, updates: int) -> int:
        return (updates - 1) // 2


class TrimmedMean(_MiddleMean):
    """Each coordinate's mean without its lowest and highest values, unweighted."""

    trim: float = option(0.2, "The share left out at each end.", at_least=0, below=0.5)

    def cut(self, updates: int) -> int:
        # Rounded first, since 0.29 * 100 is just under 29.
        return min(math.floor(round(self.trim * updates, 6)), (updates - 1) // 2)

    def obstacle(self, ctx: Context) -> str | None:
        return super().obstacle(ctx) if self.trim else None
