"""Networks as lists of layers, which settle names, shapes and initial values for all back ends."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fedreg import InputError
from fedreg.protocol import Array, Context, Model, Tensors


@dataclass(frozen=True)
class Dense:
    """Flattens its input. The kernel is (inputs, units)."""

    name: str
    units: int


@dataclass(frozen=True)
class Conv:
    """`padding` zeros go on each side. The kernel is (size, size, channels, filters)."""

    name: str
    filters: int
    size: int
    stride: int = 1
    padding: int = 0


@dataclass(frozen=True)
class MaxPool:
    """Over 2x2 squares. An odd last row or column is left out."""


@dataclass(frozen=True)
class Relu:
    """max(x, leak * x)."""

    leak: float = 0.0


@dataclass(frozen=True)
class Sigmoid:
    """1 / (1 + exp(-x))."""


@dataclass(frozen=True)
class Reshape:
    """Gives each example a shape."""

    shape: tuple[int, ...]


@dataclass(frozen=True)
class DepthToSpace:
    """Doubles an image's sides: each pixel's channels, in quarters, become a 2x2 square."""


@dataclass(frozen=True)
class Dropout:
    """While training, zeroes a share of the values and scales up the rest."""

    rate: float


@dataclass(frozen=True)
class BatchNorm:
    """Over all axes but the last. It has statistics, so `run` leaves it to `normalized`."""

    name: str


Layer: TypeAlias = (
    Dense | Conv | MaxPool | Relu | Sigmoid | Reshape | DepthToSpace | Dropout | BatchNorm
)
MOMENTUM, EPSILON = 0.9, 1e-5


def normalized(
    xp: Any, name: str, weights: Tensors, x: Array, training: bool
) -> tuple[Array, Tensors]:
    """Apply a `BatchNorm`. Also return its new statistics, if it is training."""
    mean, variance = weights[f"{name}/mean"], weights[f"{name}/variance"]
    statistics = {}
    if training:
        axes = tuple(range(len(x.shape) - 1))
        old, mean = {f"{name}/mean": mean, f"{name}/variance": variance}, xp.mean(x, axis=axes)
        variance = xp.mean(xp.square(x - mean), axis=axes)
        for (key, before), now in zip(old.items(), (mean, variance), strict=True):
            statistics[key] = MOMENTUM * before + (1 - MOMENTUM) * now
    scale = weights[f"{name}/scale"] / xp.sqrt(variance + EPSILON)
    return (x - mean) * scale + weights[f"{name}/bias"], statistics


class Layered(Model):
    """A model that is made of lists of layers. Each framework supplies `run`."""

    def run(
        self, ctx: Context, layers: Sequence[Layer], weights: Tensors, x: Array, seed: Array = None
    ) -> Array:
        """Pass `x` through the layers. Dropout is on if there is a seed."""
        raise NotImplementedError


def initial_weights(
    layers: Sequence[Layer], input_shape: tuple[int, ...], rng: np.random.Generator
) -> dict[str, NDArray[Any]]:
    """Draw Glorot-uniform kernels, with zero biases."""
    weights, shape = {}, input_shape
    for layer in layers:
        kernel: tuple[int, ...] = ()
        match layer:
            case Dense(name, units):
                kernel, shape = (math.prod(shape), units), (units,)
            case Conv(name, filters, size, stride, padding):
                _require_image(input_shape, shape, size - 2 * padding)
                kernel = (size, size, shape[2], filters)
                shape = (
                    *((side + 2 * padding - size) // stride + 1 for side in shape[:2]),
                    filters,
                )
            case MaxPool():
                _require_image(input_shape, shape, 2)
                shape = (shape[0] // 2, shape[1] // 2, shape[2])
            case DepthToSpace():
                shape = (shape[0] * 2, shape[1] * 2, shape[2] // 4)
            case Reshape():
                shape = layer.shape
            case BatchNorm(name):
                for part, value in {"scale": 1, "bias": 0, "mean": 0, "variance": 1}.items():
                    weights[f"{name}/{part}"] = np.full(shape[-1], value, np.float32)
        if kernel:
            limit = math.sqrt(6 / (math.prod(kernel[:-2]) * (kernel[-2] + kernel[-1])))
            weights[f"{name}/kernel"] = rng.uniform(-limit, limit, kernel).astype(np.float32)
            weights[f"{name}/bias"] = np.zeros(kernel[-1], np.float32)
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
