"""Declared noise, which the plan draws on the host unless it is large and the device is a GPU."""

import math
from collections.abc import Mapping

import numpy as np

from fedreg.engine.program.framework import Framework
from fedreg.protocol import ArraySpec, Noise, Tensors

LARGE = 1024
"""An array of so many numbers is drawn on the device, if the back end draws any there."""
KEY = Noise((4,), "uniform")
"""What the plan draws in its place. Each of the four numbers has 24 random bits."""


def noise_specs(noise: Mapping[str, Noise], *leading: int) -> dict[str, ArraySpec]:
    """Return the shapes of declared noise, behind some leading axes."""
    return {k: ArraySpec((*leading, *v.shape), np.dtype(np.float32)) for k, v in noise.items()}


class DeclaredNoise:
    """The arrays that one method declares."""

    def __init__(self, backend: Framework, declared: Mapping[str, Noise]) -> None:
        self._backend = backend
        self.on_device = {
            name: each
            for name, each in declared.items()
            if backend.draws_noise and math.prod(each.shape) >= LARGE
        }
        self.planned = {**declared, **dict.fromkeys(self.on_device, KEY)}
        """What a plan must draw."""

    def arrays(self, planned: Tensors) -> Tensors:
        """Return the declared arrays, from those of the plan."""
        backend, xp = self._backend, self._backend.xp
        return planned | {
            name: backend.draw_noise(each, xp.astype(planned[name] * 2.0**24, xp.int32))
            for name, each in self.on_device.items()
        }
