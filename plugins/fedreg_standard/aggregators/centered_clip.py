"""Centered clipping (Karimireddy, He and Jaggi, 2021)."""

from fedreg.protocol import Cohort, CohortAggregator, Combined, Context, Tensors, Tree, option


class CenteredClip(CohortAggregator):
    """The last round's result, moved by the mean of the clipped differences from it, unweighted."""

    weighted = False

    clip: float = option(
        1.0, "The largest L2 norm of a whole update's difference.", above=0, run_time=True
    )

    def init(self, ctx: Context, update: Tensors) -> Tree:
        return update

    def combine(self, ctx: Context, state: Tree, cohort: Cohort) -> Combined:
        if not cohort.updates:  # All the weights are local.
            return Combined({}, state)
        xp, count = ctx.xp, cohort.weights.shape[0]
        away = {name: stacked - state[name] for name, stacked in cohort.updates.items()}
        squares = sum(xp.sum(xp.reshape(xp.square(v), (count, -1)), axis=1) for v in away.values())
        shares = self.clip / xp.maximum(xp.sqrt(squares), self.clip) / count
        centre = {k: state[k] + xp.tensordot(shares, v, axes=1) for k, v in away.items()}
        return Combined(centre, state | centre)
