"""Bulyan (El Mhamdi, Guerraoui and Rouault, 2018)."""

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
from fedreg_standard.aggregators.distances import faulty, squared_distances

FAR = 1e34
"""No distance counts as more, so that a score is finite, and below those of the earlier winners."""


class Bulyan(CohortAggregator):
    """Krum's winners one after another, and then each coordinate's mean near their median."""

    weighted = False

    f: int | None = option(
        None, "Attackers to withstand; none is a fifth of a round, if that can be.", at_least=0
    )

    def init(self, ctx: Context, update: Tensors) -> Tree:
        if self.f and ctx.cohort_size < 4 * self.f + 3:
            raise InputError(
                f"Bulyan needs at least 4f + 3 clients a round, which is {4 * self.f + 3}, but has "
                f"{ctx.cohort_size}. Lower f, or raise clients_per_round."
            )
        return ()

    def obstacle(self, ctx: Context) -> str | None:
        if self.f is None and not self._faulty(ctx.cohort_size):
            return "With fewer than 7 clients a round, Bulyan is the plain mean."
        return super().obstacle(ctx)

    def combine(self, ctx: Context, state: Tree, cohort: Cohort) -> Combined:
        if not cohort.updates:  # All the weights are local.
            return Combined({})
        xp, count = ctx.xp, cohort.weights.shape[0]
        f = self._faulty(count)
        if not f:
            return Combined({name: xp.mean(v, axis=0) for name, v in cohort.updates.items()})
        winners = _winners(ctx, squared_distances(xp, cohort), f)
        return Combined(
            {
                name: _near_the_median(xp, xp.sort(xp.take(stacked, winners, axis=0), axis=0), f)
                for name, stacked in cohort.updates.items()
            }
        )

    def _faulty(self, updates: int) -> int:
        """A round that has lost some updates withstands as many attackers as it still can."""
        return max(0, min(faulty(self.f, updates), (updates - 3) // 4))


def _winners(ctx: Context, distances: Array, f: int) -> Array:
    """Return the places of the updates that Krum picks, until only 2f are left."""
    xp, count = ctx.xp, distances.shape[0]
    places, distances = xp.arange(count), xp.minimum(distances, FAR)

    def pick(carry: Tree) -> Tree:
        left, is_left = carry
        nearest = xp.sort(xp.where(is_left, distances, FAR), axis=1)
        scores = xp.sum(xp.where(places < xp.maximum(left - f - 2, 1), nearest, 0.0), axis=1)
        winner = xp.argmin(xp.where(is_left, scores, xp.inf))
        return left - 1, xp.logical_and(is_left, places != winner)

    _, is_left = ctx.while_loop(lambda c: c[0] > 2 * f, pick, (xp.asarray(count), places >= 0))
    return xp.argsort(xp.astype(is_left, xp.int32))[: count - 2 * f]


def _near_the_median(xp: Any, ordered: Array, f: int) -> Array:
    """Return the mean of all but the 2f sorted values that lie farthest from their median."""
    count = ordered.shape[0]
    kept, median = count - 2 * f, (ordered[(count - 1) // 2] + ordered[count // 2]) / 2
    # The nearest are a run of the sorted values. It starts one later for each low value that is
    # farther away than the high one which would take its place.
    is_farther = median - ordered[: 2 * f] > ordered[kept:] - median
    first = xp.sum(xp.astype(is_farther, xp.int32), axis=0)
    places = xp.reshape(xp.arange(count), (count,) + (1,) * len(median.shape))
    is_kept = xp.logical_and(places >= first, places < first + kept)
    return xp.sum(xp.where(is_kept, ordered, 0.0), axis=0) / kept
