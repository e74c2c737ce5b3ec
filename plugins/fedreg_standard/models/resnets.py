"""Residual networks (He et al., 2016) for small images, with group norm (Wu and He, 2018)."""

from typing import ClassVar

from fedreg import InputError
from fedreg.protocol import DataSpec, option
from fedreg_standard.models.layers import Conv, Dense, GroupNorm, Layer, MeanPool, Relu, Residual
from fedreg_standard.models.networks import Sequential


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
