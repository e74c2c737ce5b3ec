"""The random numbers of dropout, which follow from a batch's seed and the layer's place."""

import numpy as np
import tensorflow as tf

from fedreg.protocol import Array

_MULTIPLIERS = np.array([0x85EBCA6B, 0xC2B2AE35], np.uint32).view(np.int32)
"""Those of MurmurHash3's last step, after which each bit depends on all the others."""
_xor = tf.bitwise.bitwise_xor


def uniform(like: Array, seed: Array, layer: int, device: str) -> Array:
    """Return a number on [0, 1) for each of an array's."""
    if device == "cpu":
        # The raw operation, as tf.random's own can't be vectorized.
        key = tf.cast(seed, tf.int64) + layer * 2**32
        return tf.raw_ops.StatelessRandomUniform(shape=tf.shape(like), seed=key)
    # Vectorized, that operation is a loop over the clients. A hash of each place is not.
    places = tf.reshape(tf.range(tf.size(like)), tf.shape(like))
    bits = _mixed(_mixed(_xor(places, _mixed(seed[0]))) + _mixed(_mixed(seed[1]) + layer))
    return tf.cast(_shifted(bits, 8), tf.float32) / 2**24


def _mixed(bits: Array) -> Array:
    for shift, multiplier in zip((16, 13), _MULTIPLIERS, strict=True):
        bits = _xor(bits, _shifted(bits, shift)) * multiplier
    return _xor(bits, _shifted(bits, 16))


def _shifted(bits: Array, shift: int) -> Array:
    """Shift to the right as if there were no sign."""
    return tf.bitwise.bitwise_and(tf.bitwise.right_shift(bits, shift), (1 << (32 - shift)) - 1)
