"""Rules for after differentiating. They give convolutions and products their fastest shapes."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fedreg.protocol import Array
from fedreg_jax.rewriting import Equation, Source, Swap, stored

CHANNELS_LAST = jax.lax.conv_dimension_numbers((1,) * 4, (1,) * 4, ("NHWC", "HWIO", "NHWC"))
FEW_FILTERS = 16
"""With no more, XLA's time on a CPU goes to gathering pixels, and not to multiplying them."""
BAND_BYTES = 1 << 18
"""A kernel's gradient reads an image many times, so it takes bands that fit a core's cache."""
LONG_SUM, FEW_SUMS, PARTS = 2048, 1 << 20, 16
"""A product with no more sums, each at least so long, leaves most of a GPU idle."""


def is_slow_in_a_loop(lowered: str) -> bool:
    """Return whether a lowered program has a convolution that `channels_last` didn't reach."""
    lines = [line for line in lowered.splitlines() if "stablehlo.convolution" in line]
    fast = "[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]", "batch_group_count = 1 :"
    return not all(mark in line for line in lines for mark in fast)


def channels_last(equation: Equation, source: Source) -> Swap | None:
    """After differentiating: give a convolution the one layout that is fast on a CPU.

    XLA does that by itself only outside loops, and is many times slower inside one.
    """
    if equation.primitive.name != "conv_general_dilated" or equation.invars[0].aval.ndim != 4:
        return None
    return Swap(functools.partial(_in_layout, **equation.params), equation.invars)


def wide_gradients(equation: Equation, source: Source) -> Swap | None:
    """After differentiating: find the gradient of a layer of few units with the units first.

    JAX states it so, but XLA would turn it about, and then take twice as long on a CPU.
    """
    how, over_rows = equation.params, (((0,), (0,)), ((), ()))
    if equation.primitive.name != "dot_general" or how["dimension_numbers"] != over_rows:
        return None
    shape = equation.outvars[0].aval.shape
    if not (len(shape) == 2 and shape[0] <= FEW_FILTERS < shape[1]):
        return None
    return Swap(lambda *two: stored(equation.primitive.bind(*two, **how)), equation.invars)


def long_sums_in_parts(equation: Equation, source: Source) -> Swap | None:
    """After vectorizing: cut up a product's few long sums, as in a small kernel's gradient."""
    if equation.primitive.name != "dot_general":
        return None
    (summed, batches), result = equation.params["dimension_numbers"], equation.outvars[0].aval
    if len(summed[0]) != 1 or result.size > FEW_SUMS or result.dtype != np.float32:
        return None
    axes = [axis for (axis,) in summed]
    length = equation.invars[0].aval.shape[axes[0]]
    parts = math.gcd(length, PARTS)

    def multiply(*two: Array) -> Array:
        cut = (
            x.reshape(*x.shape[:axis], parts, -1, *x.shape[axis + 1 :])
            for x, axis in zip(two, axes, strict=True)
        )
        more = tuple(
            (*(each + (each > axis) for each in old), axis)
            for old, axis in zip(batches, axes, strict=True)
        )
        numbers = {"dimension_numbers": (tuple((axis + 1,) for axis in axes), more)}
        return equation.primitive.bind(*cut, **equation.params | numbers).sum(len(batches[0]))

    return Swap(multiply, equation.invars) if length >= LONG_SUM and result.size else None


def is_dense(how: dict[str, Any]) -> bool:
    """Return whether a convolution has neither groups nor gaps."""
    return bool(
        how["lhs_dilation"] == how["rhs_dilation"] == (1, 1)
        and how["feature_group_count"] == how["batch_group_count"] == 1
    )


def _in_layout(x: Array, kernel: Array, *, dimension_numbers: Any, **how: Any) -> Array:
    x_order, kernel_order, result_order = (
        np.array(theirs)[np.argsort(ours)]
        for theirs, ours in zip(dimension_numbers, CHANNELS_LAST, strict=True)
    )

    def convolve(x: Array, kernel: Array, **how: Any) -> Array:
        x, kernel = stored((x, kernel))  # A transpose is fast only by itself.
        result = _convolve(x.transpose(x_order), kernel.transpose(kernel_order), **how)
        return result.transpose(np.argsort(result_order))

    is_gradient = x_order[0] and how["lhs_dilation"] == how["window_strides"] == (1, 1)
    rows = kernel.shape[kernel_order[0]]
    wanted = min(rows // 4, max(x.nbytes, kernel.nbytes) // BAND_BYTES)
    bands = [count for count in range(4, wanted + 1) if rows % count == 0]
    if is_gradient and bands:
        return _in_bands(convolve, x, kernel, (x_order[1], kernel_order[0]), bands[-1], how)
    return convolve(x, kernel, **how)


def _in_bands(
    convolve: Callable[..., Array],
    x: Array,
    kernel: Array,
    axes: tuple[int, int],
    count: int,
    how: dict[str, Any],
) -> Array:
    """Sum the convolutions with some of a kernel's rows at a time. `axes` are those of the rows."""
    rows, gap, (sides, others) = kernel.shape[axes[1]], how["rhs_dilation"][0], how["padding"]
    padding: Any = [(*sides, 0) if axis == axes[0] else (0, 0, 0) for axis in range(4)]
    x, kernel = stored((jax.lax.pad(x, np.zeros((), x.dtype), padding), kernel))
    height = rows // count
    reach = x.shape[axes[0]] - (rows - height) * gap

    def band(index: Array) -> Array:
        pixels = jax.lax.dynamic_slice_in_dim(x, index * height * gap, reach, axes[0])
        own = jax.lax.dynamic_slice_in_dim(kernel, index * height, height, axes[1])
        return convolve(pixels, own, **how | {"padding": ((0, 0), others)})

    return jax.lax.map(band, jnp.arange(count)).sum(0)


def _convolve(x: Array, kernel: Array, **how: Any) -> Array:
    (_, _, line, channels), (_, size, _, filters) = x.shape, kernel.shape
    if channels == 3 and how["feature_group_count"] == 1:  # Four are several times as fast.
        x = jnp.pad(x, ((0, 0), (0, 0), (0, 0), (0, 1)))
        kernel = jnp.pad(kernel, ((0, 0), (0, 0), (0, 1), (0, 0)))
    if is_dense(how | {"lhs_dilation": (1, 1)}) and how["window_strides"] == (1, 1):
        if how["lhs_dilation"] != (1, 1):
            return _by_phases(x, kernel, **how)
        if filters <= FEW_FILTERS and 1 < size <= line // 2:
            return _in_pairs(x, kernel, **how)
    return _native(x, kernel, **how)


def _native(x: Array, kernel: Array, **how: Any) -> Array:
    # Without the barriers, XLA would fold any transposes back into the convolution.
    x, kernel = stored((x, kernel))
    return stored(jax.lax.conv_general_dilated(x, kernel, dimension_numbers=CHANNELS_LAST, **how))


def _in_pairs(x: Array, kernel: Array, **how: Any) -> Array:
    """With few filters, find two neighbouring outputs at once, from a kernel that covers both."""
    (count, _, line, _), (_, size, _, filters) = x.shape, kernel.shape
    rows, (left, right) = how["padding"]
    width = left + line + right - size + 1
    both = jnp.concatenate(
        [jnp.pad(kernel, ((0, 0), (j, 1 - j), (0, 0), (0, 0))) for j in (0, 1)], 3
    )
    how |= {"window_strides": (1, 2), "padding": (rows, (left, right + width % 2))}
    pairs = _native(x, both, **how)
    return pairs.reshape(count, pairs.shape[1], -1, filters)[:, :, :width]


def _by_phases(x: Array, kernel: Array, **how: Any) -> Array:
    """Undo a stride without multiplying by the gaps. Each place between two pixels gets filters."""
    (down, across), padding, sides = how["lhs_dilation"], [], []
    for axis, (gap, (low, high)) in enumerate(zip((down, across), how["padding"], strict=True)):
        old, size = x.shape[1 + axis], kernel.shape[axis]
        sides.append((old - 1) * gap + low + high - size + 2)
        first, last = -(low // gap), (size - 2 - low + gap) // gap
        padding.append((-first, math.ceil(sides[-1] / gap) + last - old))
        taps = gap * np.arange(first, last + 1) + low - np.arange(gap)[:, None]
        taps = np.where((taps >= 0) & (taps < size), taps, size)
        phases = jnp.take(kernel, taps, axis, mode="fill", fill_value=0)
        kernel = jax.lax.collapse(jnp.moveaxis(phases, axis, 3), 3, 5)
    y = _convolve(x, kernel, **how | {"lhs_dilation": (1, 1), "padding": tuple(padding)})
    count, height, width, _ = y.shape
    y = y.reshape(count, height, width, across, down, -1).transpose(0, 1, 4, 2, 3, 5)
    return stored(y.reshape(count, height * down, width * across, -1)[:, : sides[0], : sides[1]])
