"""Finding the convolutions and pools of a traced function, and choosing a fast form for each."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fedreg.protocol import Array, Tree
from fedreg_jax import convolution
from fedreg_jax.layouts import CHANNELS_LAST, is_dense
from fedreg_jax.rewriting import Equation, Rule, Source, Swap, computes, rewritten, stored

FEW_PIXELS = 16
"""Of a result. With no more, a convolution's time on a CPU goes to moving its kernel about."""
LARGEST_WINDOW = 49
"""Up to so many shifted copies of an image are faster than XLA's own windows."""


def in_present_form(model: Callable[..., Tree]) -> Callable[..., Tree]:
    """Return a model's function with its convolutions in the present `convolution.form`."""
    rules: dict[str, list[Rule]] = {
        "native": [],
        "products": [as_products, depthwise_by_shifts, pool_by_shifts],
        "fused": [pooled, on_few_pixels, of_one_pixel, depthwise_by_shifts, pool_by_shifts],
    }
    chosen = rules[convolution.form.get()]
    return rewritten(model, *chosen) if chosen else model


def pooled(equation: Equation, source: Source) -> Swap | None:
    """Before differentiating: do a 2x2 max-pool at once with the convolution before it."""
    if not _is_pool(equation):
        return None
    absorbed, bias, x = [], [], equation.invars[0]
    # Adding a bias and ReLU keep the order of a channel's values, so the pool can come first.
    if (before := source(x)) and computes(before, jax.nn.relu):
        absorbed, x = [before], before.invars[0]
    has_relu = bool(absorbed)
    if (before := source(x)) and _is_bias(before):
        absorbed, (x, *bias) = [*absorbed, before], before.invars
    before = source(x)
    if not (before and _is_plain(before) and before.params["window_strides"] == (1, 1)):
        return None
    if not convolution.gains_by_fusing(before.invars[1].aval.shape):
        return None
    padding = before.params["padding"]

    def fused(x: Array, kernel: Array, *bias: Array) -> Array:
        x = sum(bias, convolution.convolve_and_pool(_padded(x, padding), kernel))
        return jax.nn.relu(x) if has_relu else x

    return Swap(fused, [*before.invars, *bias], [*absorbed, before])


def as_products(equation: Equation, source: Source) -> Swap | None:
    """Before differentiating: turn a convolution into a matrix product."""
    if not _is_plain(equation):
        return None
    padding, (stride, other) = equation.params["padding"], equation.params["window_strides"]

    def convolve(x: Array, kernel: Array) -> Array:
        return convolution.convolve(_padded(x, padding), kernel, stride)

    fits = stride == other and equation.invars[1].aval.shape[0] ** 2 <= LARGEST_WINDOW
    return Swap(convolve, equation.invars) if fits else None


def of_one_pixel(equation: Equation, source: Source) -> Swap | None:
    """Before differentiating: turn a convolution with a 1x1 kernel into a matrix product."""
    is_one = _is_plain(equation) and equation.invars[1].aval.shape[0] == 1
    return as_products(equation, source) if is_one else None


def on_few_pixels(equation: Equation, source: Source) -> Swap | None:
    """Before differentiating: multiply a small image's patches by a kernel in PyTorch's order."""
    if not _is_plain(equation) or math.prod(equation.outvars[0].aval.shape[1:3]) > FEW_PIXELS:
        return None
    before, how = source(equation.invars[1]), equation.params
    if not (before and before.params.get("permutation") == (2, 3, 1, 0)):
        return None

    def convolve(x: Array, kernel: Array) -> Array:
        windows = convolution.shifted(
            _padded(x, how["padding"]), kernel.shape[2:], how["window_strides"]
        )
        patches = stored(jnp.stack(windows, -1).reshape(-1, kernel[0].size))
        products = stored(patches @ kernel.reshape(len(kernel), -1).T)
        return products.reshape(equation.outvars[0].aval.shape)

    return Swap(convolve, [equation.invars[0], *before.invars], [before])


def depthwise_by_shifts(equation: Equation, source: Source) -> Swap | None:
    """Before differentiating: do a depthwise convolution on an image's shifted copies."""
    how = equation.params

    def depthwise(x: Array, kernel: Array) -> Array:
        padded = stored(_padded(x, how["padding"]))
        windows = convolution.shifted(padded, kernel.shape[:2], how["window_strides"])
        return stored(sum(map(jnp.multiply, windows, kernel.reshape(len(windows), -1))))

    if equation.primitive.name != "conv_general_dilated":
        return None
    *window, channels, filters = equation.invars[1].aval.shape
    fits = (
        how["dimension_numbers"] == CHANNELS_LAST
        and channels == 1 < filters == how["feature_group_count"]
        and is_dense(how | {"feature_group_count": 1})
        and math.prod(window) <= LARGEST_WINDOW
    )
    return Swap(depthwise, equation.invars) if fits else None


def pool_by_shifts(equation: Equation, source: Source) -> Swap | None:
    """Before differentiating: do a pool on an image's shifted copies."""
    name, how = equation.primitive.name, equation.params
    if name not in ("reduce_window_max", "reduce_window_sum") or len(how["padding"]) != 4:
        return None
    window, dilations = how["window_dimensions"], how["base_dilation"] + how["window_dilation"]
    fits = (
        {*window[::3], *how["window_strides"][::3], *dilations} == {1}
        and not np.any(how["padding"][::3])
        and equation.invars[0].aval.dtype == np.float32
        and equation.outvars[0].aval.size
        and math.prod(window) <= LARGEST_WINDOW
    )
    is_max = name == "reduce_window_max"
    return Swap(lambda x: _pool(x, how, is_max), equation.invars) if fits else None


def pool_slopes_by_shifts(equation: Equation, source: Source) -> Swap | None:
    """After differentiating: find a max-pool's gradient from an image's shifted copies.

    XLA scatters it, and a GPU sorts all that it scatters if its result must repeat.
    """
    how = equation.params
    if equation.primitive.name != "select_and_scatter_add" or how["select_prim"].name != "ge":
        return None

    def gradient(slopes: Array, x: Array) -> Array:
        return jax.vjp(lambda x: _pool(x, how, is_max=True), x)[1](slopes)[0]

    fits = equation.invars[0].aval.size and math.prod(how["window_dimensions"]) <= LARGEST_WINDOW
    return Swap(gradient, equation.invars) if fits else None


def _pool(x: Array, how: dict[str, Any], is_max: bool) -> Array:
    sides = [(before, after, 0) for before, after in how["padding"]]
    padded = stored(jax.lax.pad(x, np.array(-np.inf if is_max else 0, x.dtype), sides))
    windows = convolution.shifted(padded, how["window_dimensions"], how["window_strides"])
    return stored(convolution.first_largest(*windows) if is_max else sum(windows))


def _is_pool(equation: Equation) -> bool:
    how = equation.params
    return bool(
        equation.primitive.name == "reduce_window_max"
        and equation.invars[0].aval.dtype == np.float32
        and how["window_dimensions"] == how["window_strides"] == (1, 2, 2, 1)
        and not np.any(how["padding"])
        and how["base_dilation"] == how["window_dilation"] == (1, 1, 1, 1)
        and equation.outvars[0].aval.size
    )


def _is_bias(equation: Equation) -> bool:
    if equation.primitive.name != "add":
        return False
    x, bias = (each.aval.shape for each in equation.invars)
    return bool(x == equation.outvars[0].aval.shape and bias[:3] == (1, 1, 1))


def _is_plain(equation: Equation) -> bool:
    """Return whether it convolves float32 images, channels last, with a square and dense kernel."""
    return bool(
        equation.primitive.name == "conv_general_dilated"
        and equation.params["dimension_numbers"] == CHANNELS_LAST
        and is_dense(equation.params)
        and all(each.aval.dtype == np.float32 for each in (*equation.invars, *equation.outvars))
        and equation.invars[1].aval.shape[0] == equation.invars[1].aval.shape[1]
    )


def _padded(x: Array, padding: Any) -> Array:
    sides = [(0, 0, 0), *((before, after, 0) for before, after in padding), (0, 0, 0)]
    return jax.lax.pad(x, np.zeros((), x.dtype), sides)
