"""Sorting many short rows, and finding the largest entries. On a CPU, XLA is slow at both."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from fedreg.protocol import Array, Tree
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


FOLD = 16
"""XLA reduces slowly on a CPU, so a count first adds so many rows elementwise."""


def largest(values: Array, count: int) -> Array:
    """Return whether each entry is among them. It takes only passes that count."""
    size = len(values)
    magnitudes = jnp.pad(jnp.abs(values).astype(jnp.float32), (0, -size % FOLD))

    def goes_on(carry: Tree) -> Array:
        bit, _, passing = carry
        return (bit >= 0) & (passing != count)

    def step(carry: Tree) -> Tree:
        # Positive floats are in the order of their bits, so the threshold's are found one by one.
        bit, bits, passing = carry
        higher = bits | (1 << bit)
        found = _count_from(magnitudes, higher.view(jnp.float32))
        is_enough = found >= count
        return bit - 1, jnp.where(is_enough, higher, bits), jnp.where(is_enough, found, passing)

    start = jnp.int32(30), jnp.int32(0), jnp.int32(size)
    _, bits, passing = jax.lax.while_loop(goes_on, step, start)
    threshold, real = bits.view(jnp.float32), magnitudes[:size]

    def last_tie() -> Array:
        room = count - jnp.sum(real > threshold)
        return jnp.argmax(jnp.cumsum(real == threshold) >= room).astype(jnp.int32)

    last = jax.lax.cond(passing == count, lambda: jnp.int32(size), last_tie)
    return (real > threshold) | ((real == threshold) & (jnp.arange(size) <= last))


def _count_from(magnitudes: Array, threshold: Array) -> Array:
    return jnp.sum(
        sum((row >= threshold).astype(jnp.int32) for row in magnitudes.reshape(FOLD, -1))
    )
