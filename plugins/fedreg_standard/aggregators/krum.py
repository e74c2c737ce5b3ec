"""Krum and Multi-Krum (Blanchard et al., 2017)."""

from collections.abc import Sequence
from typing import Any

from fedreg import InputError
from fedreg.protocol import (
    Array,
    Cohort,
    CohortAggregator,
    Combined,
    Context,
    Tensors,
    Tree,
    option,
)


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
        if ctx.cohort_size <= 2 * self._faulty(ctx.cohort_size) + 2:
            return ["Warning: Krum's guarantee needs more than 2f + 2 clients a round."]
        return ()

    def combine(self, ctx: Context, state: Tree, cohort: Cohort) -> Combined:
        if not cohort.updates:  # All the weights are local.
            return Combined({})
        xp, count = ctx.xp, cohort.weights.shape[0]
        rows = [xp.reshape(each, (count, -1)) for each in cohort.updates.values()]
        neighbours = max(1, count - self._faulty(count) - 2)
        scores = xp.sum(xp.sort(_squared_distances(xp, rows), axis=1)[:, :neighbours], axis=1)
        best = xp.argsort(scores)[: self.keep]
        return Combined(
            {k: xp.mean(xp.take(each, best, axis=0), axis=0) for k, each in cohort.updates.items()}
        )

    def _faulty(self, updates: int) -> int:
        return updates // 5 if self.f is None else self.f


def _squared_distances(xp: Any, tensors: Sequence[Array]) -> Array:
    """Return those between all updates. One's to itself, and any that overflows, is infinite."""
    places = xp.arange(tensors[0].shape[0])
    # Products lose precision far from the origin, so it moves to an update that is no outlier.
    norms = sum(xp.sum(xp.square(rows), axis=1) for rows in tensors)
    typical = xp.argsort(norms)[(tensors[0].shape[0] - 1) // 2]
    moved = (rows - xp.take(rows, typical, axis=0) for rows in tensors)
    products = sum(xp.matmul(rows, xp.permute_dims(rows, (1, 0))) for rows in moved)
    squares = xp.sum(xp.where(places[:, None] == places, products, 0.0), axis=1)
    # Made symmetric, so that a tie goes to the first client on every back end.
    distances = squares[:, None] + squares - (products + xp.permute_dims(products, (1, 0)))
    is_valid = xp.logical_and(xp.isfinite(distances), places[:, None] != places)
    return xp.where(is_valid, xp.maximum(distances, 0.0), xp.inf)
