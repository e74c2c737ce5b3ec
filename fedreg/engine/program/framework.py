"""The few operations of a back end that a program needs, and what is built on them."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from fedreg import tree
from fedreg.protocol import Array, ArraySpec, Noise, Tensors, Tree


class Framework(Protocol):
    """What `Backend` is to a program, which must not know of engines. `Backend` describes each."""

    xp: Any
    draws_noise: bool

    def put(self, arrays: Tree) -> Tree: ...

    def add_rows(self, table: Array, rows: Array, values: Array) -> Array: ...

    def all_finite(self, arrays: Sequence[Array]) -> Array: ...

    def draw_noise(self, noise: Noise, key: Array) -> Array: ...

    def loop(
        self, count: Array, body: Callable[[Array, Tree], Tree], carry: Tree, most: int | None
    ) -> Tree: ...

    def shapes(self, function: Callable[..., Tree], *arguments: Tree) -> Tree: ...


LARGE = 1024
"""An array of so many numbers is drawn on the device, if the back end draws any there."""
KEY = Noise((4,), "uniform")
"""What the plan draws in its place. Each of the four numbers has 24 random bits."""


SLICE_SEEDS = 1_000_003
"""The seeds of a batch's slices lie so far apart, and so differ from those of the next steps."""


SAMPLERS = {"normal": "standard_normal", "uniform": "random"}


def draw(noise: Mapping[str, Noise], rng: np.random.Generator, *leading: int) -> Tensors:
    """Draw declared noise on the host, behind some leading axes."""
    return {
        name: getattr(rng, SAMPLERS[each.distribution])((*leading, *each.shape), dtype=np.float32)
        for name, each in sorted(noise.items())
    }


def zeros_of(specs: Tree) -> Tree:
    """Return NumPy arrays of zeros, with the shapes and types of a tree of specs."""
    return tree.map(lambda spec: np.zeros(spec.shape, spec.dtype), specs)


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


def from_key(backend: Framework, declared: Mapping[str, Noise], key: Array) -> Tensors:
    """Draw several arrays from one key. Those of a distribution are one draw, which is faster."""
    found, xp = {}, backend.xp
    for number, distribution in enumerate(("normal", "uniform")):
        own = {k: v for k, v in sorted(declared.items()) if v.distribution == distribution}
        ends = list(itertools.accumulate(math.prod(each.shape) for each in own.values()))
        if own:
            flat = backend.draw_noise(replace(own[min(own)], shape=(ends[-1],)), key ^ number)
            for name, first, last in zip(own, [0, *ends], ends, strict=False):
                found[name] = xp.reshape(flat[first:last], own[name].shape)
    return found


def in_slices(
    backend: Framework,
    step: Callable[[Tree, Tensors], Tree],
    carry: Tree,
    batch: Tensors,
    size: int,
) -> Tree:
    """`ctx.in_slices`. A batch's real rows come first, so the padding after them is skipped."""
    xp, length = backend.xp, batch["mask"].shape[0]
    real = xp.sum(xp.astype(batch["mask"] > 0, xp.int32))
    columns = {name: column for name, column in batch.items() if name != "seed"}

    def one(index: Array, carry: Tree) -> Tree:
        places = index * size + xp.arange(size, dtype=xp.int32)
        is_real = places < real
        rows = xp.where(is_real, places, 0)
        piece = {name: xp.take(column, rows, axis=0) for name, column in columns.items()}
        piece["mask"] = xp.where(is_real, piece["mask"], 0.0)
        return step(carry, {**piece, "seed": batch["seed"] + index * SLICE_SEEDS})

    most = length and math.ceil(length / size)
    return backend.loop((real + size - 1) // size, one, tree.map(xp.asarray, carry), most)
