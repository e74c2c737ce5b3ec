"""Krum and Multi-Krum (Blanchard et al., 2017)."""

from collections.abc import Sequence

from fedreg import InputError
from fedreg.protocol import (
    Cohort,
    CohortAggregator,
    Combined,
    Context,
    Tensors,
    Tree,
    option,
)
from fedreg_standard.aggregators.distances import faulty, squared_distances


class Krum(CohortAggregator):
    """The update that is closest to its nearest neighbours, or the mean of several such."""

    weighted = False

    f: int | None = option(None, "Attackers to withstand; none is a fifth of a round.", at_least=0)
    keep: int = option(1, "The number of best updates to average.", at_least=1)

    def init(self, ctx: Context, update: Tensors) -> Tree:
        needed = max(self.keep, self.f + 3 if self.f else 0)
        if ctx.cohort_size < needed:
            raise InputError(
                f"Krum needs at least f + 3 and keep clients a round, which is {needed}, but has "
                f"{ctx.cohort_size}. Lower f or keep, or raise clients_per_round."
            )
        return ()

    def notes(self, ctx: Context) -> Sequence[str]:
        if ctx.cohort_size <= 2 * faulty(self.f, ctx.cohort_size) + 2:
            return ["Warning: Krum's guarantee needs more than 2f + 2 clients a round."]
        return ()

    def combine(self, ctx: Context, state: Tree, cohort: Cohort) -> Combined:
        if not cohort.updates:  # All the weights are local.
            return Combined({})
        xp, count = ctx.xp, cohort.weights.shape[0]
        neighbours = max(1, count - faulty(self.f, count) - 2)
        scores = xp.sum(xp.sort(squared_distances(xp, cohort), axis=1)[:, :neighbours], axis=1)
        best = xp.argsort(scores)[: self.keep]
        return Combined(
            {k: xp.mean(xp.take(each, best, axis=0), axis=0) for k, each in cohort.updates.items()}
        )
