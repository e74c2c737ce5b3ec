"""The built-in models for classification and regression.

The residual networks (He et al., 2016) are for small images, with group norm (Wu and He, 2018).
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from fedreg import InputError
from fedreg.protocol import (
    Array,
    Context,
    DataSpec,
    Forward,
    Kind,
    Model,
    TaskKind,
    Tensors,
    option,
)
from fedreg_standard.models.layers import (
    BatchNorm,
    Conv,
    Dense,
    Dropout,
    GroupNorm,
    Layer,
    Layered,
    MaxPool,
    MeanPool,
    Relu,
    Reshape,
    Residual,
    hidden_units,
    initial_weights,
    normalized,
)


class WithHead(Model):
    """A body, and a last layer whose input is the features."""

    task_kinds: ClassVar[Sequence[TaskKind]] = ("classification", "regression")

    def apply(
        self, ctx: Context, weights: Tensors, batch: Tensors, training: bool
    ) -> tuple[Array, Tensors]:
        return self._run(ctx, weights, batch, training)[:2]

    def forward_with_features(
        self, ctx: Context, weights: Tensors, batch: Tensors, training: bool
    ) -> tuple[Array, Forward, Array]:
        outputs, statistics, features = self._run(ctx, weights, batch, training)
        metrics = self.measure(ctx.in_mode(training), outputs, batch)
        rows = ctx.xp.reshape(features, (-1, math.prod(features.shape[1:])))
        return metrics["loss"].total / metrics["loss"].examples, Forward(statistics, metrics), rows

    def _run(
        self, ctx: Context, weights: Tensors, batch: Tensors, training: bool
    ) -> tuple[Array, Tensors, Array]:
        """Return the outputs, the new statistics, and the last layer's input."""
        raise NotImplementedError


class Sequential(WithHead, Layered):
    """A model that is one list of layers."""

    def layers(self, data: DataSpec) -> Sequence[Layer]:
        """Return the layers, first to last."""
        raise NotImplementedError

    def init(self, data: DataSpec, rng: np.random.Generator) -> dict[str, NDArray[Any]]:
        if data.vocab_size:
            raise InputError("This model takes numbers, not text. Try model=lstm or transformer.")
        return initial_weights(self.layers(data), data.image_shape, rng)

    def kind(self, name: str) -> Kind:
        return "statistic" if name.endswith(("/mean", "/variance")) else "trainable"

    def hidden_units(self, data: DataSpec) -> Mapping[str, Sequence[int]]:
        return hidden_units(self.layers(data))

    def allows_padding(self, kinds: Mapping[str, Kind]) -> bool:
        return True

    def _run(
        self, ctx: Context, weights: Tensors, batch: Tensors, training: bool
    ) -> tuple[Array, Tensors, Array]:
        *body, head = Reshape(ctx.data.image_shape), *self.layers(ctx.data)
        x, seed = batch["x"], batch["seed"] if training else None
        mask = batch["mask"] if training else None
        statistics: Tensors = {}
        waiting: list[Layer] = []
        for layer in body:
            if isinstance(layer, BatchNorm):
                x, waiting = self.run(ctx, waiting, weights, x, seed), []
                x, new = normalized(ctx.xp, layer.name, weights, x, mask)
                # Dropout goes by a layer's place in its stretch, so each stretch needs its seed.
                statistics, seed = statistics | new, None if seed is None else seed + (1 << 20)
            else:
                waiting.append(layer)
        features = self.run(ctx, waiting, weights, x, seed)
        return self.run(ctx, [head], weights, features), statistics, features


class Linear(Sequential):
    """Softmax regression, or linear regression."""

    is_smooth = True

    def layers(self, data: DataSpec) -> list[Layer]:
        return [Dense("dense0", data.outputs)]


class _WithHiddenLayers(Sequential):
    dropout: float = option(0.0, "Dropout after each hidden dense layer.", at_least=0, below=1)
    batch_norm: bool = option(False, "Batch norm after each hidden dense layer.")

    def draws_randomly(self) -> bool:
        return self.dropout > 0

    def _head(self, hidden: tuple[int, ...], data: DataSpec) -> list[Layer]:
        layers: list[Layer] = []
        for index, units in enumerate(hidden):
            norm = [BatchNorm(f"norm{index}")] if self.batch_norm else []
            layers += [Dense(f"dense{index}", units), *norm, Relu()]
            layers += [Dropout(self.dropout)] if self.dropout else []
        return [*layers, Dense(f"dense{len(hidden)}", data.outputs)]


class MLP(_WithHiddenLayers):
    """Dense layers with ReLU."""

    hidden: tuple[int, ...] = option((200, 200), "The hidden layers' widths.", at_least=1)

    def layers(self, data: DataSpec) -> list[Layer]:
        return self._head(self.hidden, data)


# ReLU and max-pooling commute, so these pool first and apply ReLU to a quarter of the values.


class CNN(_WithHiddenLayers):
    """3x3 convolutions of 32 and 64 filters, a 2x2 max-pool, and a dense layer of 128."""

    def layers(self, data: DataSpec) -> list[Layer]:
        body = [Conv("conv0", 32, 3), Relu(), Conv("conv1", 64, 3), MaxPool(), Relu()]
        return body + self._head((128,), data)


class LeNet(_WithHiddenLayers):
    """5x5 convolutions of 6 and 16 filters, each max-pooled, and dense layers of 120 and 84."""

    def layers(self, data: DataSpec) -> list[Layer]:
        first = [Conv("conv0", 6, 5), MaxPool(), Relu()]
        second = [Conv("conv1", 16, 5), MaxPool(), Relu()]
        return first + second + self._head((120, 84), data)


class ResNet(Sequential):
    """A 3x3 convolution, residual blocks, a mean over the pixels, and a dense layer."""

    widths: ClassVar[tuple[int, ...]]
    """Each block's filters. A block that widens also halves the image's sides."""

    norm_groups: int = option(2, "The groups of channels in each group norm.", at_least=1)

    def layers(self, data: DataSpec) -> list[Layer]:
        if self.widths[0] % self.norm_groups:
            raise InputError(f"norm_groups={self.norm_groups} must divide {self.widths[0]}.")
        layers, before = [*self._normed("stem", self.widths[0]), Relu()], self.widths[0]
        for index, width in enumerate(self.widths):
            name, stride = f"block{index}", 1 if width == before else 2
            first, second = self._normed(f"{name}a", width, stride), self._normed(f"{name}b", width)
            skip = () if width == before else self._normed(f"{name}skip", width, stride, size=1)
            layers += [Residual((*first, Relu(), *second), skip), Relu()]
            before = width
        return [*layers, MeanPool(), Dense("dense0", data.outputs)]

    def _normed(self, name: str, width: int, stride: int = 1, size: int = 3) -> tuple[Layer, ...]:
        convolution = Conv(name, width, size, stride, size // 2, has_bias=False)
        return convolution, GroupNorm(f"{name}_norm", self.norm_groups)


class ResNet8(ResNet):
    """Three residual blocks of 16, 32 and 64 filters, with group norm."""

    widths = 16, 32, 64


class ResNet18(ResNet):
    """Eight residual blocks of 64 to 512 filters, with group norm and no first max-pool."""

    widths = 64, 64, 128, 128, 256, 256, 512, 512
