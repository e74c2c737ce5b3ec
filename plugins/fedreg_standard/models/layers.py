"""Networks as lists of layers, which settle names, shapes and initial values for all back ends."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg import InputError
from fedreg.protocol import Array, Context, Model, Tensors


class Layer:
    """One step of a network, as plain data."""


@dataclass(frozen=True)
class Dense(Layer):
    """Flattens its input. The kernel is (inputs, units)."""

    name: str
    units: int


@dataclass(frozen=True)
class Conv(Layer):
    """`padding` zeros go on each side. The kernel is (size, size, channels, filters)."""

    name: str
    filters: int
    size: int
    stride: int = 1
    padding: int = 0
    has_bias: bool = True


@dataclass(frozen=True)
class MaxPool(Layer):
    """Over 2x2 squares. An odd last row or column is left out."""


@dataclass(frozen=True)
class Relu(Layer):
    """max(x, leak * x)."""

    leak: float = 0.0


@dataclass(frozen=True)
class Sigmoid(Layer):
    """1 / (1 + exp(-x))."""


@dataclass(frozen=True)
class Reshape(Layer):
    """Gives each example a shape."""

    shape: tuple[int, ...]


@dataclass(frozen=True)
class DepthToSpace(Layer):
    """Doubles an image's sides: each pixel's channels, in quarters, become a 2x2 square."""


@dataclass(frozen=True)
class Dropout(Layer):
    """While training, zeroes a share of the values and scales up the rest."""

    rate: float


@dataclass(frozen=True)
class BatchNorm(Layer):
    """Over all axes but the last. It has statistics, so `run` leaves it to `normalized`."""

    name: str


@dataclass(frozen=True)
class GroupNorm(Layer):
    """Each example by itself, over its pixels and over each group of neighbouring channels."""

    name: str
    groups: int


@dataclass(frozen=True)
class MeanPool(Layer):
    """Over all of an image's pixels."""


@dataclass(frozen=True)
class Residual(Layer):
    """The sum of what two lists of layers make of the same input. Neither has dropout."""

    body: tuple[Layer, ...]
    skip: tuple[Layer, ...] = ()


@dataclass(frozen=True)
class Lstm(Layer):
    """Gives its state after each place of a sequence. `lstm_step` has its gates' order."""

    name: str
    units: int


LSTM_WEIGHTS = "kernel", "recurrent", "bias"
MOMENTUM, EPSILON = 0.9, 1e-5


def normalized(
    xp: Any, name: str, weights: Tensors, x: Array, mask: Array | None
) -> tuple[Array, Tensors]:
    """Apply a `BatchNorm`. With a batch's mask it trains, and also returns its new statistics."""
    mean, variance = weights[f"{name}/mean"], weights[f"{name}/variance"]
    statistics = {}
    if mask is not None:
        old = {f"{name}/mean": mean, f"{name}/variance": variance}
        mean, variance, _ = moments(xp, x, mask)
        for (key, before), now in zip(old.items(), (mean, variance), strict=True):
            statistics[key] = MOMENTUM * before + (1 - MOMENTUM) * now
    scale = weights[f"{name}/scale"] / xp.sqrt(variance + EPSILON)
    return (x - mean) * scale + weights[f"{name}/bias"], statistics


def moments(xp: Any, x: Array, mask: Array) -> tuple[Array, Array, Array]:
    """Return each channel's mean and variance over the real rows, and how many values it has.

    The channels are the last axis.
    """
    if x.shape[0] not in (None, mask.shape[0]):
        raise ValueError(f"the batch has {x.shape[0]} rows, but its mask has {mask.shape[0]}")
    pixels = tuple(range(1, len(x.shape) - 1))
    is_real = xp.expand_dims(xp.astype(mask > 0, xp.float32), axis=1)
    count = xp.sum(is_real) * math.prod(x.shape[1:-1])

    def mean_of(values: Array) -> Array:
        by_row = xp.sum(values, axis=pixels) if pixels else values
        return xp.sum(by_row * is_real, axis=0) / count

    mean = mean_of(x)
    return mean, mean_of(xp.square(x - mean)), count


def lstm_step(
    xp: Any, sigmoid: Callable[[Array], Array], gates: Sequence[Array], cell: Array
) -> tuple[Array, Array]:
    """Return the next state and cell. The gates are for input, forgetting, content and output."""
    enter, keep, content, show = gates
    cell = sigmoid(keep) * cell + sigmoid(enter) * xp.tanh(content)
    return sigmoid(show) * xp.tanh(cell), cell


def group_norm(
    xp: Any, x: Array, groups: int, scale: Array, bias: Array, epsilon: float = EPSILON
) -> Array:
    """Apply a `GroupNorm` to rows whose channels are the last axis."""
    pixels, channels = tuple(range(1, len(x.shape) - 1)), x.shape[-1]

    def group_means(values: Array) -> Array:
        """Return each channel's. Pixels go first, since a sum along them is the faster."""
        by_group = xp.reshape(xp.mean(values, axis=pixels), (-1, groups, channels // groups))
        spread = xp.mean(by_group, axis=2, keepdims=True) + xp.zeros_like(by_group)
        return xp.reshape(spread, (-1, *[1] * len(pixels), channels))

    centered = x - group_means(x)
    return centered * (scale / xp.sqrt(group_means(centered * centered) + epsilon)) + bias


def held(ctx: Context, norm: str) -> Array | None:
    """Return which of a norm's channels the client has, if it may lack some."""
    return ctx.client.holds.get(f"{norm}/scale") if ctx.client else None


def _narrow_group_norm(xp: Any, x: Array, groups: int, is_held: Array) -> Array:
    """Normalize as a network would that had only the first channels, which are held."""
    count = xp.maximum(xp.sum(xp.astype(is_held, xp.int32)), 1)
    group = xp.arange(x.shape[-1], dtype=xp.int32) * groups // count
    together = xp.astype(xp.expand_dims(group, axis=1) == group, xp.float32)
    shares = together / xp.sum(together, axis=0)

    def group_means(values: Array) -> Array:
        return xp.reshape(xp.matmul(xp.mean(values, axis=(1, 2)), shares), (-1, 1, 1, x.shape[-1]))

    centered = x - group_means(x)
    return centered / xp.sqrt(group_means(centered * centered) + EPSILON)


def hidden_units(layers: Sequence[Layer]) -> dict[str, tuple[int, ...]]:
    """As `Model.hidden_units`, for a list that ends in the head."""
    found: dict[str, tuple[int, ...]] = {}

    def follow(layers: Sequence[Layer], inputs: int) -> int:
        """Return the hidden units that the layers give."""
        for layer in layers:
            match layer:
                case Dense(name, units):
                    units = 0 if layer is head else units
                    found[f"{name}/kernel"], found[f"{name}/bias"] = (inputs, units), (units,)
                    inputs = units
                case Conv(name, filters, has_bias=has_bias):
                    found[f"{name}/kernel"], inputs = (0, 0, inputs, filters), filters
                    found.update({f"{name}/bias": (filters,)} if has_bias else {})
                case BatchNorm(name) | GroupNorm(name):
                    found[f"{name}/scale"] = found[f"{name}/bias"] = (inputs,)
                case Residual(body, skip):
                    inputs, _ = follow(body, inputs), follow(skip, inputs)
        return inputs

    head = layers[-1]
    follow(layers, 0)
    return found


class Layered(Model):
    """A model that is made of lists of layers. Each framework supplies `run`."""

    def run(
        self, ctx: Context, layers: Sequence[Layer], weights: Tensors, x: Array, seed: Array = None
    ) -> Array:
        """Pass `x` through the layers. Dropout is on if there is a seed."""
        raise NotImplementedError

    def run_portably(self, ctx: Context, layer: Layer, weights: Tensors, x: Array) -> Array:
        """Apply a layer for which the framework has no faster form."""
        match layer:
            case Residual(body, skip):
                return self.run(ctx, body, weights, x) + self.run(ctx, skip, weights, x)
            case MeanPool():
                return ctx.xp.mean(x, axis=(1, 2))
            case GroupNorm(name, groups):
                scale, bias = weights[f"{name}/scale"], weights[f"{name}/bias"]
                if (is_held := held(ctx, name)) is not None:
                    return _narrow_group_norm(ctx.xp, x, groups, is_held) * scale + bias
                return group_norm(ctx.xp, x, groups, scale, bias)
        return x  # Dropout that is off, or a pool that the convolution before it has done.


def glorot(shape: tuple[int, ...], rng: np.random.Generator) -> NDArray[Any]:
    """Draw a Glorot-uniform kernel, whose last two axes are its inputs and its outputs."""
    limit = math.sqrt(6 / (math.prod(shape[:-2]) * (shape[-2] + shape[-1])))
    return rng.uniform(-limit, limit, shape).astype(np.float32)


def initial_weights(
    layers: Sequence[Layer], input_shape: tuple[int, ...], rng: np.random.Generator
) -> dict[str, NDArray[Any]]:
    """Draw Glorot-uniform kernels, with zero biases."""
    weights: dict[str, NDArray[Any]] = {}

    def fill(name: str, size: int, **values: float) -> None:
        weights.update({f"{name}/{k}": np.full(size, v, np.float32) for k, v in values.items()})

    def draw(layers: Sequence[Layer], shape: tuple[int, ...]) -> tuple[int, ...]:
        """Return the shape of the layers' output."""
        for layer in layers:
            match layer:
                case Dense(name, units):
                    weights[f"{name}/kernel"] = glorot((math.prod(shape), units), rng)
                    fill(name, units, bias=0)
                    shape = (units,)
                case Conv(name, filters, size, stride, padding, has_bias):
                    _require_image(input_shape, shape, size - 2 * padding)
                    weights[f"{name}/kernel"] = glorot((size, size, shape[2], filters), rng)
                    if has_bias:
                        fill(name, filters, bias=0)
                    sides = ((side + 2 * padding - size) // stride + 1 for side in shape[:2])
                    shape = (*sides, filters)
                case MaxPool():
                    _require_image(input_shape, shape, 2)
                    shape = (shape[0] // 2, shape[1] // 2, shape[2])
                case MeanPool():
                    shape = shape[2:]
                case DepthToSpace():
                    shape = (shape[0] * 2, shape[1] * 2, shape[2] // 4)
                case Reshape():
                    shape = layer.shape
                case BatchNorm(name):
                    fill(name, shape[-1], scale=1, bias=0, mean=0, variance=1)
                case GroupNorm(name):
                    fill(name, shape[-1], scale=1, bias=0)
                case Residual(body, skip):
                    shape, _ = draw(body, shape), draw(skip, shape)
                case Lstm(name, units):
                    weights[f"{name}/kernel"] = glorot((shape[-1], 4 * units), rng)
                    weights[f"{name}/recurrent"] = glorot((units, 4 * units), rng)
                    weights[f"{name}/bias"] = np.array([0, 1, 0, 0], np.float32).repeat(units)
                    shape = (*shape[:-1], units)
        return shape

    draw(layers, input_shape)
    return weights


def _require_image(input_shape: tuple[int, ...], shape: tuple[int, ...], window: int) -> None:
    if len(shape) != 3:
        problem = "needs images, (height, width) or (height, width, channels)"
    elif min(shape[:2]) < window:
        problem = "needs larger images"
    else:
        return
    raise InputError(
        f"This convolutional model {problem}, but an example has the shape {input_shape}. "
        "Try model=mlp."
    )
