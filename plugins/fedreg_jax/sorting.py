"""Sorting many short rows on a CPU, as the median of a cohort does. XLA's sort is slow at that.

A sorting network compares the same places whatever their values, so one step of it is a minimum
and a maximum over many rows at once.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from fedreg.protocol import Array
from fedreg_jax.rewriting import Equation, Source, Swap, stored
from fedreg_standard.sorting_network import block_width, partners, suits_a_network

_SIGNLESS = np.int32(0x7FFFFFFF)


def by_network(equation: Equation, source: Source) -> Swap | None:
    """After differentiating: sort with a network, where that is faster."""
    if equation.primitive.name != "sort" or len(equation.invars) != 1:
        return None
    x, axis = equation.invars[0].aval, equation.params["dimension"]
    if x.dtype != np.float32 or not suits_a_network(x.shape, axis):
        return None
    return Swap(functools.partial(_sort, axis), equation.invars)


def _sort(axis: int, x: Array) -> Array:
    moved = jnp.moveaxis(x, axis, 0)
    columns = moved.reshape(len(moved), -1)
    length, count = columns.shape
    width = block_width(length, count)
    # Two stages a turn, so that each can write where the other reads.
    stages = partners(length).reshape(-1, 2, length)

    def stage(keys: Array, partner: NDArray[np.int32]) -> Array:
        other = keys.at[partner].get(mode="promise_in_bounds")
        is_first = (partner > np.arange(length, dtype=np.int32))[:, None]
        return stored(jnp.where(is_first, jnp.minimum(keys, other), jnp.maximum(keys, other)))

    def block(index: Array, columns: Array) -> Array:
        # The last block is moved back to fit, and sorts some columns again.
        values = jax.lax.dynamic_slice_in_dim(columns, index * width, width, axis=1)
        # As integers, a NaN goes last and doesn't spread through the minima.
        keys = _mirrored(jnp.where(jnp.isnan(values), np.float32(np.nan), values).view(jnp.int32))
        keys, _ = jax.lax.scan(lambda k, two: (stage(stage(k, two[0]), two[1]), None), keys, stages)
        values = _mirrored(keys).view(jnp.float32)
        return jax.lax.dynamic_update_slice_in_dim(columns, values, index * width, axis=1)

    columns = jax.lax.fori_loop(0, math.ceil(count / width), block, columns)
    return jnp.moveaxis(columns.reshape(moved.shape), 0, axis)


def _mirrored(bits: Array) -> Array:
    """Reverse the order of the negative numbers, so that floats' bits compare as the floats do."""
    return bits ^ ((bits >> 31) & _SIGNLESS)
