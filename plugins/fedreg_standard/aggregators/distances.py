"""The rules that go by the distances between updates.

They are Krum (Blanchard et al., 2017), Bulyan (El Mhamdi, Guerraoui and Rouault, 2018),
nearest-neighbour mixing (Allouah et al., 2023), the geometric median by Weiszfeld's iteration
(Pillutla et al., 2022) and centered clipping (Karimireddy, He and Jaggi, 2021).
"""

from collections.abc import Sequence
from typing import Any

from fedreg import InputError
from fedreg.protocol import (
    Array,
    Cohort,
    CohortAggregator,
    Combined,
    Context,
    Mixing,
    Tensors,
    Tree,
    option,
    warning,
)


def products(xp: Any, cohort: Cohort) -> Array:
    """Return the inner products of all updates, as seen from one of them that is no outlier.

    Products lose precision far from the origin, which is why it moves.
    """
    count = cohort.weights.shape[0]
    tensors = [xp.reshape(each, (count, -1)) for each in cohort.updates.values()]
    norms = sum(xp.sum(xp.square(rows), axis=1) for rows in tensors)
    typical = xp.argsort(norms)[(count - 1) // 2]
    moved = (rows - xp.take(rows, typical, axis=0) for rows in tensors)
    return sum(xp.matmul(rows, xp.permute_dims(rows, (1, 0))) for rows in moved)


def is_diagonal(xp: Any, count: int) -> Array:
    """Return the identity matrix, as booleans."""
    places = xp.arange(count)
    return places[:, None] == places


def squared_distances(xp: Any, cohort: Cohort) -> Array:
    """Return those between all updates. One's to itself, and any that overflows, is infinite."""
    inner, is_own = products(xp, cohort), is_diagonal(xp, cohort.weights.shape[0])
    squares = xp.sum(xp.where(is_own, inner, 0.0), axis=1)
    # Made symmetric, so that a tie goes to the first client on every back end.
    distances = squares[:, None] + squares - (inner + xp.permute_dims(inner, (1, 0)))
    is_valid = xp.logical_and(xp.isfinite(distances), xp.logical_not(is_own))
    return xp.where(is_valid, xp.maximum(distances, 0.0), xp.inf)


def faulty(f: int | None, updates: int) -> int:
    """Return the attackers to withstand among some updates: the option `f`, or else a fifth."""
    return updates // 5 if f is None else f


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
            return [warning("Krum's guarantee needs more than 2f + 2 clients a round.")]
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


class NearestNeighbours(Mixing):
    """Each update becomes the mean of all but the f that are farthest from it."""

    f: int | None = option(
        None, "Attackers to withstand; none is a fifth of a round.", at_least=0, follows=True
    )

    def obstacle(self, ctx: Context) -> str | None:
        if faulty(self.f, ctx.cohort_size):
            return None
        return "With f=0, nnm makes every update the plain mean. Raise f or clients_per_round."

    def notes(self, ctx: Context) -> list[str]:
        if ctx.cohort_size <= 2 * faulty(self.f, ctx.cohort_size):
            return [warning("the guarantee of nnm needs more than 2f clients a round.")]
        return []

    def mix(self, ctx: Context, cohort: Cohort) -> Tensors:
        xp, count = ctx.xp, cohort.weights.shape[0]
        nearest = max(1, count - faulty(self.f, count))
        distances = xp.where(is_diagonal(xp, count), -1.0, squared_distances(xp, cohort))
        ranks = xp.argsort(xp.argsort(distances, axis=1), axis=1)
        shares = xp.astype(ranks < nearest, xp.float32) / nearest
        return {name: xp.tensordot(shares, v, axes=1) for name, v in cohort.updates.items()}


MOST_STEPS = 1000
TOLERANCE = 1e-6
"""It has converged when no update's share changes by more than this part of itself."""
NEAREST = 1e-7
"""A distance counts as at least this part of a typical one, so that no share is infinite."""


class GeometricMedian(CohortAggregator):
    """The point with the least summed distance to the whole updates, unweighted.

    Every iterate is a mix of the updates. So the iteration runs on their shares in it, and needs
    only their inner products.
    """

    weighted = False

    def combine(self, ctx: Context, state: Tree, cohort: Cohort) -> Combined:
        if not cohort.updates:  # All the weights are local.
            return Combined({})
        xp, count = ctx.xp, cohort.weights.shape[0]
        inner, identity = products(xp, cohort), xp.astype(is_diagonal(xp, count), xp.float32)
        squares = xp.sum(xp.where(identity > 0, inner, 0.0), axis=1)
        counts = squares < 1e36  # One so far away that its distance may overflow is left out.
        inner = xp.where(xp.logical_and(counts[:, None], counts), inner, 0.0)
        least = NEAREST * xp.sqrt(xp.sort(squares)[(count - 1) // 2]) + 1e-18

        def step(carry: Tree) -> Tree:
            steps, shares, _ = carry
            # Each row is the shares less 1 at its own place, where that could round to 0.
            others = shares * (1 - identity)
            to_each = others - identity * xp.sum(others, axis=1, keepdims=True)
            squared = xp.sum(xp.matmul(to_each, inner) * to_each, axis=1)
            pulls = 1 / xp.maximum(xp.sqrt(xp.maximum(squared, 0.0)), least)
            pulls = xp.where(counts, pulls, 0.0)
            new = pulls / xp.sum(pulls)
            return steps + 1, new, xp.any(xp.abs(new - shares) > TOLERANCE * new)

        def goes_on(carry: Tree) -> Array:
            return xp.logical_and(carry[0] < MOST_STEPS, carry[2])

        mean = xp.astype(counts, xp.float32) / xp.sum(xp.astype(counts, xp.float32))
        _, shares, _ = ctx.while_loop(goes_on, step, (xp.asarray(0), mean, xp.asarray(True)))
        return Combined({k: xp.tensordot(shares, v, axes=1) for k, v in cohort.updates.items()})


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
