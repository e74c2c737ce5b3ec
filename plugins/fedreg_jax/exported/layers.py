"""The operations that stand for a whole layer. Their arguments are those of PyTorch's own."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch

from fedreg.protocol import Array
from fedreg_jax.exported.values import Call, Image, Unsupported, last, plain
from fedreg_standard.models.layers import group_norm, lstm_step, moments

Sizes = Sequence[int]


def linear(x: Array, weight: Array, bias: Array = None) -> Array:
    return _affine(jnp.tensordot(x, weight, (-1, -1)), None, bias)


def convolution(
    call: Call,
    x: Any,
    weight: Any,
    bias: Any,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
) -> Image:
    x, weight = last(x), plain(weight)
    axes = x.ndim - 2
    stride, padding, dilation, more = (
        _each(sizes, axes) for sizes in (stride, padding, dilation, output_padding)
    )
    sides, spread = [(side, side) for side in padding], (1,) * axes
    if transposed:  # It is the gradient of a convolution.
        weight = weight.reshape(groups, -1, *weight.shape[1:]).swapaxes(1, 2)
        weight = jnp.flip(jax.lax.collapse(weight, 0, 2), tuple(range(2, x.ndim)))
        reach = np.multiply(dilation, np.subtract(weight.shape[2:], 1)) - padding
        sides = [(int(side), int(side + extra)) for side, extra in zip(reach, more, strict=True)]
        stride, spread = spread, stride
    kernel = jnp.moveaxis(weight, (0, 1), (-1, -2))
    if axes == 1:  # Only images have fast forms.
        x, kernel, sides = x[:, None], kernel[None], [(0, 0), *sides]
        stride, spread, dilation = (1, *stride), (1, *spread), (1, *dilation)
    space = "DHW"[5 - x.ndim :]
    layout = f"N{space}C", f"{space}IO", f"N{space}C"
    y = jax.lax.conv_general_dilated(x, kernel, stride, sides, spread, dilation, layout, groups)
    return Image(_affine(y[:, 0] if axes == 1 else y, None, plain(bias)))


def pooling(pool: Callable[..., Array], axes: int) -> Callable[..., Any]:
    """Return a pool over so many axes, from one that takes the channels last and the new sides."""

    def operation(call: Call, x: Any, *arguments: Any, **keywords: Any) -> Any:
        is_batch = len(call.shape) == axes + 2
        x = last(x if is_batch else plain(x)[None])
        y = Image(pool(call._replace(shape=call.shape[-axes:]), x, *arguments, **keywords))
        y = y if is_batch else plain(y)[0]
        return (y, None) if len(call.target._schema.returns) == 2 else y  # Without its indices.

    return operation


def max_pool(
    call: Call,
    x: Array,
    size: Sizes,
    stride: Sizes = (),
    padding: Sizes = (0,),
    dilation: Sizes = (1,),
    ceil_mode: bool = False,
) -> Array:
    if max(dilation) > 1:
        raise Unsupported("has a max-pool with dilation, whose gradient JAX lacks")
    return _windows(jax.lax.max, -np.inf, x, call.shape, size, stride, padding)


def avg_pool(
    call: Call,
    x: Array,
    size: Sizes,
    stride: Sizes = (),
    padding: Sizes = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Array:
    def sums(x: Array, padding: Sizes) -> Array:
        return _windows(jax.lax.add, 0.0, x, call.shape, size, stride, padding)

    counted = np.array(_each(padding, x.ndim - 2)) * count_include_pad
    with jax.ensure_compile_time_eval():
        ones = jnp.ones((1, *x.shape[1:-1] + 2 * counted, 1))
        counts = divisor_override or sums(ones, (0,) if count_include_pad else padding)
    return sums(x, padding) / counts


def adaptive_max_pool(call: Call, x: Array, sizes: Sizes) -> Array:
    for axis, new in reversed(list(enumerate(call.shape, 1))):
        old = x.shape[axis]
        spans = ((i * old // new, math.ceil((i + 1) * old / new)) for i in range(new))
        pieces = (jax.lax.slice_in_dim(x, *span, axis=axis) for span in spans)
        x = jnp.concatenate([extreme(jnp.argmax, each, axis, True)[0] for each in pieces], axis)
    return x


def resampled(call: Call, x: Array, *arguments: Any) -> Array:
    """An average or an interpolation along each axis in turn. PyTorch shows us its weights."""
    if call.target.__name__.startswith("adaptive") and math.prod(call.shape) == 1:
        return x.mean(tuple(range(1, x.ndim - 1)), keepdims=True)
    sides = x.shape[1:-1]
    for axis, side in enumerate(sides):
        alone = [side if each == axis else 1 for each in range(len(sides))]
        units = torch.eye(side).reshape(1, side, *alone).expand(1, side, *sides)
        found = call.target(units, *arguments)[0].movedim(1 + axis, 1)
        matrix = found.reshape(*found.shape[:2], -1)[..., 0].numpy()
        x = jnp.moveaxis(jnp.tensordot(x, matrix, (1 + axis, 0)), -1, 1 + axis)
    return x


def extreme(find: Callable[..., Array], x: Array, dim: int, keepdim: bool = False) -> Any:
    """Return the values and the indices. Of equal values, the first gets the gradient."""
    places = find(x, dim, keepdims=True)
    is_chosen = places == jax.lax.broadcasted_iota(places.dtype, x.shape, dim % x.ndim)
    values = jnp.where(is_chosen, x, 0).sum(dim, keepdims=keepdim)
    return values, places.reshape(values.shape)


def batch_norm(
    call: Call,
    x: Any,
    weight: Array,
    bias: Array,
    mean: Array,
    variance: Array,
    training: bool,
    momentum: float,
    eps: float,
) -> Any:
    x, new = last(x), [mean, variance]
    if training:
        # Several rows may belong to one example. Instance norm has one row for the whole batch.
        each, rest = divmod(len(x), len(call.mask))
        if rest and len(x) > 1:
            raise Unsupported("has a batch norm whose first axis is not the batch's")
        mean, variance, count = moments(jnp, x, call.mask.repeat(each) if each else jnp.ones(1))
        now = jax.lax.stop_gradient((mean, variance * count / (count - 1)))
        new = [
            None if old is None else (1 - momentum) * old + momentum * value
            for old, value in zip(new, now, strict=True)
        ]
    y = _affine(x - mean, _affine(jax.lax.rsqrt(variance + eps), weight, None), bias)
    return Image(y) if y.ndim > 2 else y, None, None, *new


def by_groups(
    call: Call,
    x: Any,
    groups: int,
    weight: Array = None,
    bias: Array = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Any:
    x, scale = last(x), 1.0 if weight is None else weight
    y = group_norm(jnp, x, groups, scale, 0.0 if bias is None else bias, eps)
    return Image(y) if y.ndim > 2 else y


def layer_norm(
    x: Array,
    shape: Sizes,
    weight: Array = None,
    bias: Array = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Array:
    axes = tuple(range(-len(shape), 0))
    x = x - x.mean(axes, keepdims=True)
    return _affine(x * jax.lax.rsqrt((x * x).mean(axes, keepdims=True) + eps), weight, bias)


def embedding(
    table: Array,
    ids: Array,
    padding_idx: int = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Array:
    if scale_grad_by_freq:
        raise Unsupported("has an embedding with scale_grad_by_freq")
    rows = jnp.take(table, ids, axis=0)
    return jnp.where((ids == padding_idx)[..., None], jax.lax.stop_gradient(rows), rows)


def dropout(call: Call, x: Array, rate: float) -> Array:
    if not rate:
        return x
    return jnp.where(call.keeps(x.shape, 1 - rate), x * (1 / (1 - rate) if rate < 1 else 0), 0)


def attention(
    call: Call,
    query: Array,
    key: Array,
    value: Array,
    attn_mask: Array = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Array:
    if enable_gqa:
        key, value = (each.repeat(query.shape[-3] // each.shape[-3], -3) for each in (key, value))
    scores = query @ key.mT * (query.shape[-1] ** -0.5 if scale is None else scale)
    if is_causal:
        attn_mask = np.tri(*scores.shape[-2:], dtype=bool)
    if attn_mask is None:
        return dropout(call, jax.nn.softmax(scores), dropout_p) @ value
    offsets = jnp.where(attn_mask, 0.0, -jnp.inf) if attn_mask.dtype == bool else attn_mask
    # A query that may see nothing gives zeros.
    is_blind = jnp.isneginf(offsets).all(-1, keepdims=True)
    shares = jnp.where(is_blind, 0, jax.nn.softmax(scores + jnp.where(is_blind, 0, offsets)))
    return dropout(call, shares, dropout_p) @ value


def lstm_cell(inputs: Array, recurrent: Array, state: Array, cell: Array) -> Sequence[Array]:
    return lstm_step(jnp, jax.nn.sigmoid, jnp.split(inputs + recurrent, 4, axis=1), cell)


def gru_cell(inputs: Array, recurrent: Array, state: Array) -> Sequence[Array]:
    units = state.shape[1]
    reset, keep = jnp.split(jax.nn.sigmoid((inputs + recurrent)[:, :-units]), 2, axis=1)
    new = jnp.tanh(inputs[:, -units:] + reset * recurrent[:, -units:])
    return [new + keep * (state - new)]


def recurrence(
    cell: Callable[..., Sequence[Array]],
    call: Call,
    x: Array,
    first: Any,
    weights: Sequence[Array],
    has_biases: bool,
    layers: int,
    rate: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[Array, ...]:
    """Return the outputs, and the last states of each layer and direction."""
    first = first if isinstance(first, list | tuple) else [first]
    x, directions, ends = x.swapaxes(0, 1) if batch_first else x, 1 + bidirectional, []
    count = len(weights) // (layers * directions)

    def run(x: Array, index: int) -> Array:
        kernel, recurrent, *more = weights[index * count : (index + 1) * count]
        bias, own_bias, *projection = more if has_biases else (None, None, *more)

        def step(states: list[Array], inputs: Array) -> tuple[list[Array], Array]:
            state, *others = cell(inputs, linear(states[0], recurrent, own_bias), *states)
            state = functools.reduce(linear, projection, state)
            return [state, *others], state

        start = [each[index] for each in first]
        end, y = jax.lax.scan(step, start, linear(x, kernel, bias), reverse=index % directions > 0)
        ends.append(end)
        return y

    for layer in range(layers):
        x = dropout(call, x, rate if layer and train else 0)
        x = jnp.concatenate([run(x, layer * directions + way) for way in range(directions)], -1)
    return x.swapaxes(0, 1) if batch_first else x, *map(jnp.stack, zip(*ends, strict=True))


def _windows(
    combine: Callable[..., Array], blank: float, x: Array, sides: Sizes, size: Sizes, *more: Sizes
) -> Array:
    """Combine each window's values. The padding at the far end is whatever gives these sides."""
    size, stride, padding = (_each(e or size, len(sides)) for e in (size, *more))
    ends = [
        (before, max(0, (new - 1) * step + count - old - before))
        for old, new, count, step, before in zip(
            x.shape[1:-1], sides, size, stride, padding, strict=True
        )
    ]
    pads = [(0, 0), *ends, (0, 0)]
    return jax.lax.reduce_window(x, blank, combine, (1, *size, 1), (1, *stride, 1), pads)


def _affine(x: Array, scale: Array, bias: Array) -> Array:
    x = x if scale is None else x * scale
    return x if bias is None else x + bias


def _each(sizes: Sizes, axes: int) -> tuple[int, ...]:
    """PyTorch takes one number for all the axes."""
    return tuple(itertools.islice(itertools.cycle(sizes), axes))
