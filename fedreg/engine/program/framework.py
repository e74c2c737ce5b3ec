"""The few operations of a back end that a program needs, and the noise that it draws for one."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from fedreg.protocol import Array, ArraySpec, Noise, Tensors, Tree


class Framework(Protocol):
    """What `Backend` is to a program, which must not know of engines. `Backend` describes each."""

    xp: Any
    draws_noise: bool

    def put(self, arrays: Tree) -> Tree: ...

    def add_rows(self, table: Array, rows: Array, values: Array) -> Array: ...

    def all_finite(self, arrays: Sequence[Array]) -> Array: ...

    def draw_noise(self, noise: Noise, key: Array) -> Array: ...

    def shapes(self, function: Callable[..., Tree], *arguments: Tree) -> Tree: ...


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
