"""The built-in pairs of generator and discriminator."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from fedreg import InputError
from fedreg.protocol import AdversarialModel, Array, Context, DataSpec, Tensors, option
from fedreg_standard.models.layers import (
    Conv,
    Dense,
    DepthToSpace,
    Layer,
    Layered,
    Relu,
    Reshape,
    Sigmoid,
    initial_weights,
)


class GanModel(Layered, AdversarialModel):
    """Two lists of layers."""

    leak: float = option(0.2, "The slope of ReLU below 0.", at_least=0, below=1)
    output: Literal["linear", "sigmoid"] = option(
        "linear", "The generator's last activation. sigmoid is for data within 0 and 1."
    )

    def generator(self, data: DataSpec) -> Sequence[Layer]:
        """Return the generator's layers, without its last activation."""
        raise NotImplementedError

    def discriminator(self, data: DataSpec) -> Sequence[Layer]:
        """Return the discriminator's layers."""
        raise NotImplementedError

    def init(self, data: DataSpec, rng: np.random.Generator) -> dict[str, NDArray[Any]]:
        generator = initial_weights(self.generator(data), (self.noise_size,), rng)
        return generator | initial_weights(self.discriminator(data), data.image_shape, rng)

    def generate(self, ctx: Context, weights: Tensors, noise: Array) -> Array:
        layers = [*self.generator(ctx.data), *([Sigmoid()] if self.output == "sigmoid" else [])]
        return self.run(ctx, [*layers, Reshape(ctx.data.input_shape)], weights, noise)

    def discriminate(self, ctx: Context, weights: Tensors, x: Array) -> Array:
        layers = [Reshape(ctx.data.image_shape), *self.discriminator(ctx.data), Reshape(())]
        return self.run(ctx, layers, weights, x)


class GanMLP(GanModel):
    """A generator and a discriminator of dense layers."""

    generator_hidden: tuple[int, ...] = option((128, 128), "The generator's widths.", at_least=1)
    discriminator_hidden: tuple[int, ...] = option(
        (128, 128), "The discriminator's widths.", at_least=1
    )

    def generator(self, data: DataSpec) -> list[Layer]:
        return self._dense("generator", self.generator_hidden, math.prod(data.input_shape))

    def discriminator(self, data: DataSpec) -> list[Layer]:
        return self._dense("discriminator", self.discriminator_hidden, 1)

    def _dense(self, network: str, hidden: tuple[int, ...], outputs: int) -> list[Layer]:
        layers: list[Layer] = []
        for index, units in enumerate((*hidden, outputs)):
            layers += [Dense(f"{network}/dense{index}", units), Relu(self.leak)]
        return layers[:-1]


class GanConv(GanModel):
    """A small convolutional pair, for images whose sides are multiples of 4."""

    noise_size = 32
    filters: int = option(16, "Filters at half the size. A quarter has twice as many.", at_least=1)

    def generator(self, data: DataSpec) -> list[Layer]:
        shape = data.image_shape
        if len(shape) != 3 or shape[0] % 4 or shape[1] % 4:
            raise InputError(
                "gan-conv needs images whose height and width are multiples of 4, but an example "
                f"has the shape {data.input_shape}. Try model=gan-mlp."
            )
        small, relu = (shape[0] // 4, shape[1] // 4, 2 * self.filters), Relu(self.leak)
        return [
            *(Dense("generator/dense0", math.prod(small)), relu, Reshape(small)),
            *(Conv("generator/conv0", 4 * self.filters, 3, padding=1), DepthToSpace(), relu),
            *(Conv("generator/conv1", 4 * shape[2], 3, padding=1), DepthToSpace()),
        ]

    def discriminator(self, data: DataSpec) -> list[Layer]:
        relu = Relu(self.leak)
        return [
            *(Conv("discriminator/conv0", self.filters, 4, stride=2, padding=1), relu),
            *(Conv("discriminator/conv1", 2 * self.filters, 4, stride=2, padding=1), relu),
            Dense("discriminator/dense0", 1),
        ]
