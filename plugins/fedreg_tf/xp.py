"""The portable part of the Python Array API, on TensorFlow."""

import builtins
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from fedreg import tree
from fedreg.protocol import Array, Tree
from fedreg_tf import graphs, sorting

Axis = int | tuple[int, ...] | None

float32, int32, bool = tf.float32, tf.int32, tf.bool
inf, nan, pi = np.inf, np.nan, np.pi

abs, sign, square, sqrt, exp, tanh = tf.abs, tf.sign, tf.square, tf.sqrt, tf.exp, tf.tanh
floor, ceil, round, log = tf.floor, tf.math.ceil, tf.round, tf.math.log
sin, cos = tf.sin, tf.cos
logical_and, logical_or, logical_not = tf.logical_and, tf.logical_or, tf.logical_not
zeros_like, ones_like, reshape, matmul = tf.zeros_like, tf.ones_like, tf.reshape, tf.linalg.matmul


def __getattr__(name: str) -> Any:
    raise AttributeError(f"xp.{name} is not in the subset that every back end has")


def asarray(value: Any, dtype: Any = None) -> Array:
    array = tf.convert_to_tensor(value, dtype_hint=dtype)
    if dtype is None and not tf.is_tensor(value):
        # NumPy's 64-bit values become 32-bit, as in JAX.
        dtype = {tf.float64: float32, tf.int64: int32}.get(array.dtype)
    return array if dtype is None else tf.cast(array, dtype)


def astype(x: Array, dtype: Any) -> Array:
    return tf.cast(x, dtype)


def zeros(shape: int | Sequence[int], dtype: Any = float32) -> Array:
    return tf.zeros([shape] if isinstance(shape, int) else shape, dtype)


def ones(shape: int | Sequence[int], dtype: Any = float32) -> Array:
    return tf.ones([shape] if isinstance(shape, int) else shape, dtype)


def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Array:
    return tf.range(start, stop, step, dtype=dtype)


def isfinite(x: Array) -> Array:
    return tf.math.is_finite(x) if x.dtype.is_floating else tf.ones_like(x, bool)


def isnan(x: Array) -> Array:
    return tf.math.is_nan(x) if x.dtype.is_floating else tf.zeros_like(x, bool)


def _alike(one: Any, other: Any) -> tuple[Array, Array]:
    """Give a Python number the type of the array beside it."""
    dtype = next((x.dtype for x in (one, other) if tf.is_tensor(x)), None)
    if dtype is None:
        dtype = float32 if isinstance(one + other, float) else int32
    return tf.convert_to_tensor(one, dtype), tf.convert_to_tensor(other, dtype)


def where(condition: Array, one: Any, other: Any) -> Array:
    return tf.where(condition, *_alike(one, other))


def minimum(one: Any, other: Any) -> Array:
    return tf.minimum(*_alike(one, other))


def maximum(one: Any, other: Any) -> Array:
    return tf.maximum(*_alike(one, other))


def pow(one: Any, other: Any) -> Array:
    return tf.pow(*_alike(one, other))


def clip(x: Array, min: Any = None, max: Any = None) -> Array:
    x = x if min is None else maximum(x, min)
    return x if max is None else minimum(x, max)


def _reduction(function: Callable[..., Array], booleans_as: Any = None) -> Callable[..., Array]:
    def reduce(x: Array, axis: Axis = None, keepdims: builtins.bool = False) -> Array:
        x = asarray(x)
        if booleans_as is not None and x.dtype == bool:
            x = tf.cast(x, booleans_as)
        return function(x, axis=axis, keepdims=keepdims)

    return reduce


def _of_floats(function: Callable[..., Array]) -> Callable[..., Array]:
    # TensorFlow's mean of integers is rounded down.
    return lambda x, **how: function(x if x.dtype.is_floating else tf.cast(x, float32), **how)


sum, prod = _reduction(tf.reduce_sum, int32), _reduction(tf.reduce_prod, int32)
min, max = _reduction(tf.reduce_min), _reduction(tf.reduce_max)
all, any = _reduction(tf.reduce_all), _reduction(tf.reduce_any)
mean, std = _reduction(_of_floats(tf.reduce_mean)), _reduction(_of_floats(tf.math.reduce_std))


def _along(x: Array, axis: int | None) -> tuple[Array, int]:
    return (tf.reshape(x, [-1]), 0) if axis is None else (x, axis)


def argmax(x: Array, axis: int | None = None) -> Array:
    return tf.argmax(*_along(x, axis), output_type=int32)


def argmin(x: Array, axis: int | None = None) -> Array:
    return tf.argmin(*_along(x, axis), output_type=int32)


def take(x: Array, indices: Array, axis: int | None = None) -> Array:
    x, axis = _along(x, axis)
    return tf.gather(x, indices, axis=axis)


def sort(x: Array, axis: int = -1) -> Array:
    return sorting.sort(tf.convert_to_tensor(x), axis)


def argsort(x: Array, axis: int = -1) -> Array:
    return tf.argsort(x, axis=axis, stable=True)


def stack(arrays: Sequence[Array], axis: int = 0) -> Array:
    return tf.stack(list(arrays), axis)


def concat(arrays: Sequence[Array], axis: int = 0) -> Array:
    return tf.concat(list(arrays), axis)


def expand_dims(x: Array, axis: int = 0) -> Array:
    return tf.expand_dims(x, axis)


def permute_dims(x: Array, axes: Sequence[int]) -> Array:
    return tf.transpose(x, axes)


def tensordot(one: Array, other: Array, axes: Any = 2) -> Array:
    return tf.tensordot(one, other, axes)


def svd(x: Array) -> tuple[Array, Array, Array]:
    values, left, right = tf.linalg.svd(x)
    return left, values, tf.linalg.matrix_transpose(right)


def vmap(function: Callable[..., Tree]) -> Callable[..., Tree]:
    def call(*stacked: Tree) -> Tree:
        if tf.executing_eagerly():  # TensorFlow would trace the function anew for each call.
            return tree.by_rows(function, stacked, stack)
        return graphs.vectorized(function, stacked, may_loop=True)

    return call
