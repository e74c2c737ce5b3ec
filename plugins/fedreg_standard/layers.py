"""Networks as lists of layers, which settle names, shapes and initial values for all back ends."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fedreg import InputError
from fedreg.protocol import DataSpec, Model


@dataclass(frozen=True)
class Dense:
    """Flattens its input. The kernel is (inputs, units)."""

    name: str
    units: int


@dataclass(frozen=True)
class Conv:
    """Stride 1 and no padding. The kernel is (size, size, channels, filters)."""

    name: str
    filters: int
    size: int


@dataclass(frozen=True)
class MaxPool:
    """Over 2x2 squares. An odd last row or column is left out."""


@dataclass(frozen=True)
class Relu:
    """max(x, 0)."""


@dataclass(frozen=True)
class Dropout:
    """While training, zeroes a share of the values and scales up the rest."""

    rate: float


Layer: TypeAlias = Dense | Conv | MaxPool | Relu | Dropout


def image_shape(data: DataSpec) -> tuple[int, ...]:
    """Return the shape of one input, with a channel axis if it is an image without one."""
    return (*data.input_shape, 1) if len(data.input_shape) == 2 else data.input_shape


class Sequential(Model):
    """A model that is a list of layers. Each framework supplies `apply`."""

    def layers(self, data: DataSpec) -> Sequence[Layer]:
        """Return the layers, first to last."""
        raise NotImplementedError

    def init(self, data: DataSpec, rng: np.random.Generator) -> dict[str, NDArray[Any]]:
        """Draw Glorot-uniform kernels, with zero biases."""
        weights, shape = {}, image_shape(data)
        for layer in self.layers(data):
            kernel: tuple[int, ...]
            match layer:
                case Dense(name, units):
                    kernel, shape = (math.prod(shape), units), (units,)
                case Conv(name, filters, size):
                    _require_image(data, shape, size)
                    kernel = (size, size, shape[2], filters)
                    shape = (shape[0] - size + 1, shape[1] - size + 1, filters)
                case MaxPool():
                    _require_image(data, shape, 2)
                    shape = (shape[0] // 2, shape[1] // 2, shape[2])
                    continue
                case _:
                    continue
            limit = math.sqrt(6 / (math.prod(kernel[:-2]) * (kernel[-2] + kernel[-1])))
            weights[f"{name}/kernel"] = rng.uniform(-limit, limit, kernel).astype(np.float32)
            weights[f"{name}/bias"] = np.zeros(kernel[-1], np.float32)
        return weights


def _require_image(data: DataSpec, shape: tuple[int, ...], window: int) -> None:
    if len(shape) != 3:
        problem = "needs images, (height, width) or (height, width, channels)"
    elif min(shape[:2]) < window:
        problem = "needs larger images"
    else:
        return
    raise InputError(
        f"This convolutional model {problem}, but an example has the shape {data.input_shape}. "
        "Try model=mlp."
    )
