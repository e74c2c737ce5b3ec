"""The random numbers of dropout, which follow from a batch's seed and the layer's place."""

import numpy as np
import tensorflow as tf

from fedreg.protocol import Array

_MULTIPLIERS = np.array([0x85EBCA6B, 0xC2B2AE35], np.uint32)
"""Those of MurmurHash3's last step, after which each bit depends on all the others."""
_xor, _shifted = tf.bitwise.bitwise_xor, tf.bitwise.right_shift


def uniform(like: Array, seed: Array, layer: int, device: str) -> Array:
    """Return a number on [0, 1) for each of an array's."""
    if device == "cpu":
        # The raw operation, as tf.random's own can't be vectorized.
        key = tf.cast(seed, tf.int64) + layer * 2**32
        return tf.raw_ops.StatelessRandomUniform(shape=tf.shape(like), seed=key)
    # Vectorized, that operation is a loop over the clients. A hash of each place is not.
    # The kernels for int32 would run on the host.
    places = tf.cast(tf.range(tf.size(like, tf.int64)), tf.uint32)
    places, seed = tf.reshape(places, tf.shape(like)), tf.cast(seed, tf.uint32)
    bits = _mixed(_mixed(_xor(places, _mixed(seed[0]))) + _mixed(_mixed(seed[1]) + layer))
    return tf.cast(_shifted(bits, 8), tf.float32) / 2**24


def _mixed(bits: Array) -> Array:
    for shift, multiplier in zip((16, 13), _MULTIPLIERS, strict=True):
        bits = _xor(bits, _shifted(bits, shift)) * multiplier
    return _xor(bits, _shifted(bits, 16))
