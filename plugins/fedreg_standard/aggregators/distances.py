"""What the rules that compare whole updates share. Their geometry takes one matrix product."""

from typing import Any

from fedreg.protocol import Array, Cohort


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
