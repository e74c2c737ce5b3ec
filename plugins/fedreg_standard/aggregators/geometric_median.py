"""The geometric median, by Weiszfeld's iteration (Pillutla et al., 2022)."""

from fedreg.protocol import Array, Cohort, CohortAggregator, Combined, Context, Tree
from fedreg_standard.aggregators.distances import is_diagonal, products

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
