"""Sorting many short rows on a CPU, with a network that XLA compiles. `tf.sort` is slow at that."""

import contextvars
import functools
import math
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from fedreg.protocol import Array, Tree
from fedreg_standard.sorting_network import block_width, partners, suits_a_network
from fedreg_tf import graphs

_may_use_xla = contextvars.ContextVar("may_use_xla", default=False)


def with_networks(function: Callable[..., Tree]) -> Callable[..., Tree]:
    """Return a function in which `sort` may use a network. It must be traced for a CPU."""

    def call(*arguments: Tree) -> Tree:
        token = _may_use_xla.set(True)
        try:
            return function(*arguments)
        finally:
            _may_use_xla.reset(token)

    return call


def sort(x: Array, axis: int) -> Array:
    """Return the values in ascending order along an axis."""
    is_known = _may_use_xla.get() and x.dtype == tf.float32 and x.shape.is_fully_defined()
    if not is_known or not suits_a_network(x.shape, axis):
        return tf.sort(x, axis=axis)

    @tf.custom_gradient  # type: ignore[untyped-decorator]
    def by_network(x: Array) -> tuple[Array, Callable[[Array], Array]]:
        def gradient(upstream: Array) -> Array:
            with tf.GradientTape() as tape:
                tape.watch(x)
                plain = tf.sort(x, axis=axis)
            return tape.gradient(plain, x, upstream)

        order = np.roll(range(len(x.shape)), -axis)
        moved = tf.transpose(x, order)
        columns = _sorted_columns(tf.reshape(moved, (moved.shape[0], -1)))
        return tf.transpose(tf.reshape(columns, moved.shape), np.argsort(order)), gradient

    return by_network(x)


@functools.partial(tf.function, autograph=False, jit_compile=True)
def _sorted_columns(columns: Array) -> Array:
    length, count = columns.shape
    width, stages = block_width(length, count), tf.constant(partners(length))
    blocks = math.ceil(count / width)
    # As integers, a NaN goes last and doesn't spread through the minima.
    keys = _mirrored(tf.bitcast(tf.where(tf.math.is_nan(columns), np.nan, columns), tf.int32))
    keys = tf.reshape(tf.pad(keys, [(0, 0), (0, -count % width)]), (length, blocks, width))

    def stage(index: Array, keys: Array) -> Array:
        other = tf.gather(keys, stages[index])
        is_first = (stages[index] > tf.range(length))[:, None]
        return tf.where(is_first, tf.minimum(keys, other), tf.maximum(keys, other))

    def block(keys: Array) -> Array:
        return graphs.loop(0, stages.shape[0], stage, keys)

    keys = tf.transpose(tf.map_fn(block, tf.transpose(keys, (1, 0, 2))), (1, 0, 2))
    return tf.bitcast(_mirrored(tf.reshape(keys, (length, -1))[:, :count]), tf.float32)


def _mirrored(bits: Array) -> Array:
    """Reverse the order of the negative numbers, so that floats' bits compare as the floats do."""
    return tf.where(bits < 0, tf.bitwise.bitwise_xor(bits, 0x7FFFFFFF), bits)
