"""The weighted mean, and the same with each update's norm clipped."""

from fedreg.protocol import Array, Context, StreamingAggregator, Tensors, Tree, option
from fedreg_standard.optimizers import clipped


class WeightedMean(StreamingAggregator):
    """The mean of the updates, weighted as the clients say."""

    weighted = True


class ClippedMean(WeightedMean):
    """The weighted mean of updates that are scaled to a bounded norm."""

    clip: float = option(1.0, "The largest L2 norm of a whole update.", above=0, run_time=True)

    def row_wise(self) -> bool:
        return True

    def transform(
        self, ctx: Context, state: Tree, update: Tensors, weight: Array
    ) -> tuple[Tensors, Array]:
        return clipped(ctx.xp, update, self.clip), weight
