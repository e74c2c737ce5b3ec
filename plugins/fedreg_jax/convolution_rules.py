"""Finding the convolutions and pools of a traced function, and choosing a fast form for each."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fedreg.protocol import Array
from fedreg_jax import convolution
from fedreg_jax.rewriting import Equation, Rule, Source, Swap, computes, stored

CHANNELS_LAST = jax.lax.conv_dimension_numbers((1,) * 4, (1,) * 4, ("NHWC", "HWIO", "NHWC"))
FEW_FILTERS = 16
"""With no more, XLA's time on a CPU goes to gathering pixels, and not to multiplying them."""


def of_a_model() -> list[Rule]:
    """Return the rules that give a model the present `convolution.form`."""
    rules: dict[str, list[Rule]] = {"native": [], "products": [as_products], "fused": [pooled]}
    return rules[convolution.form.get()]


def is_slow_in_a_loop(lowered: str) -> bool:
    """Return whether a lowered program has a convolution that `channels_last` didn't reach."""
    lines = [line for line in lowered.splitlines() if "stablehlo.convolution" in line]
    fast = "[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]", "batch_group_count = 1 :"
    return not all(mark in line for line in lines for mark in fast)


def pooled(equation: Equation, source: Source) -> Swap | None:
    """Before differentiating: speed up a 2x2 max-pool, with any convolution that leads to it."""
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
        return Swap(convolution.pool, equation.invars)
    if not convolution.gains_by_fusing(before.invars[1].aval.shape):
        return Swap(convolution.pool, equation.invars)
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

    return Swap(convolve, equation.invars) if stride == other else None


def channels_last(equation: Equation, source: Source) -> Swap | None:
    """After differentiating: give a convolution the one layout that is fast on a CPU.

    XLA does that by itself only outside loops, and is many times slower inside one.
    """
    if equation.primitive.name != "conv_general_dilated" or equation.invars[0].aval.ndim != 4:
        return None
    return Swap(functools.partial(_in_layout, **equation.params), equation.invars)


def _in_layout(x: Array, kernel: Array, *, dimension_numbers: Any, **how: Any) -> Array:
    x_order, kernel_order, result_order = (
        np.array(theirs)[np.argsort(ours)]
        for theirs, ours in zip(dimension_numbers, CHANNELS_LAST, strict=True)
    )
    # Without the barriers, XLA would fold the transposes back into the convolution.
    x, kernel = stored((x.transpose(x_order), kernel.transpose(kernel_order)))
    result = _convolve(x, kernel, **how)
    return stored(result).transpose(np.argsort(result_order))


def _convolve(x: Array, kernel: Array, **how: Any) -> Array:
    """With few filters, find two neighbouring outputs at once, from a kernel that covers both."""
    native = functools.partial(jax.lax.conv_general_dilated, dimension_numbers=CHANNELS_LAST)
    (count, _, line, _), (_, size, _, filters) = x.shape, kernel.shape
    is_narrow = filters <= FEW_FILTERS and 1 < size <= line // 2
    if not (is_narrow and _is_dense(how) and how["window_strides"] == (1, 1)):
        return native(x, kernel, **how)
    rows, (left, right) = how["padding"]
    width = left + line + right - size + 1
    both = jnp.concatenate(
        [jnp.pad(kernel, ((0, 0), (j, 1 - j), (0, 0), (0, 0))) for j in (0, 1)], 3
    )
    how |= {"window_strides": (1, 2), "padding": (rows, (left, right + width % 2))}
    pairs = stored(native(x, stored(both), **how))
    return pairs.reshape(count, pairs.shape[1], -1, filters)[:, :, :width]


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
        and _is_dense(equation.params)
        and all(each.aval.dtype == np.float32 for each in (*equation.invars, *equation.outvars))
        and equation.invars[1].aval.shape[0] == equation.invars[1].aval.shape[1]
    )


def _is_dense(how: dict[str, Any]) -> bool:
    return bool(
        how["lhs_dilation"] == how["rhs_dilation"] == (1, 1)
        and how["feature_group_count"] == how["batch_group_count"] == 1
    )


def _padded(x: Array, padding: Any) -> Array:
    sides = [(0, 0, 0), *((before, after, 0) for before, after in padding), (0, 0, 0)]
    return jax.lax.pad(x, np.float32(0), sides)
