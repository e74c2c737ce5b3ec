"""Rules that spare forming each example's gradient of a dense layer (Goodfellow, 2015).

That gradient is an outer product of two vectors. Its norm is the product of theirs, and a weighted
sum of such gradients is one product of matrices. XLA drops the gradients once nothing uses them.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from fedreg.protocol import Array
from fedreg_jax.rewriting import Equation, Source, Swap


def squared_norms(equation: Equation, source: Source) -> Swap | None:
    """Swap the sum of each outer product's squares."""
    if equation.primitive.name != "reduce_sum" or tuple(equation.params["axes"]) != (1, 2):
        return None
    square = source.shared(equation.invars[0])
    if (
        square
        and square.primitive.name == "square"
        and (pair := _factors(square.invars[0], source))
    ):
        return Swap(lambda *two: _squares(two[0]) * _squares(two[1]), pair)
    return None


def weighted_sums(equation: Equation, source: Source) -> Swap | None:
    """Swap the sum of the outer products, each times its own number, and some perhaps left out."""
    over_rows = (((0,), (0,)), ((), ()))
    if (
        equation.primitive.name != "dot_general"
        or equation.params["dimension_numbers"] != over_rows
    ):
        return None
    weights, stacked = equation.invars
    stacked, *conditions = _unmasked(stacked, source)
    if weights.aval.ndim == 1 and (pair := _factors(stacked, source)):
        return Swap(_weighted_sum, (weights, *pair, *conditions))
    return None


def _weighted_sum(weights: Array, a: Array, b: Array, is_kept: Array = True) -> Array:
    a, b = (jnp.where(jnp.reshape(is_kept, (-1, 1)), _rows(each), 0) for each in (a, b))
    return a.T @ (weights[:, None] * b)


def _unmasked(stacked: Any, source: Source) -> tuple[Any, ...]:
    """Return the stack, and then the condition of any `where` that sets whole rows of it to 0."""
    made = source.shared(stacked)
    if made and made.params.get("name") == "_where" and len(made.invars) == 3:
        is_kept, kept, other = made.invars
        is_by_row = is_kept.aval.shape[1:] == (1, 1) and kept.aval.shape == stacked.aval.shape
        if is_by_row and isinstance(other, Literal) and not np.any(other.val):
            return kept, is_kept
    return (stacked,)


def _factors(stacked: Any, source: Source) -> tuple[Any, Any] | None:
    """Return the vectors along the second and the third axis of a stack of outer products."""
    if stacked.aval.ndim != 3 or (made := source.shared(stacked)) is None:
        return None
    if made.primitive.name == "transpose" and tuple(made.params["permutation"]) == (0, 2, 1):
        pair = _factors(made.invars[0], source)
        return pair and (pair[1], pair[0])
    if made.primitive.name != "dot_general":
        return None
    (summed, _), batch = made.params["dimension_numbers"]
    left, right = made.invars
    is_outer = all(left.aval.shape[axis] == 1 for axis in summed) and left.aval.ndim == 2 + len(
        summed
    )
    return (left, right) if is_outer and tuple(map(tuple, batch)) == ((0,), (0,)) else None


def _rows(x: Array) -> Array:
    return x.reshape(len(x), -1)


def _squares(x: Array) -> Array:
    return jnp.square(_rows(x)).sum(axis=1)
