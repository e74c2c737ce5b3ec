"""What the operations of an exported graph get, beside JAX's arrays."""

import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from fedreg.engine import NotOnBackend
from fedreg.protocol import Array


class Unsupported(NotOnBackend):
    """A module does something that has no form here."""

    def __init__(self, deed: str) -> None:
        super().__init__(f"it {deed}")


def failure(where: str, error: Exception) -> Unsupported:
    """Return the refusal of something that has raised an error."""
    cause = textwrap.shorten(f"{type(error).__name__}: {error}", 200)
    return Unsupported(f"fails {where}, with {cause.rstrip('.')}")


@dataclass(frozen=True)
class Image:
    """A tensor whose second axis, the channels, is stored last, where convolutions are fast."""

    last: Array


class Call(NamedTuple):
    """One use of an operation."""

    target: Any
    """PyTorch's own operation."""
    shape: Any
    dtype: Any
    """These two are of its first result."""
    mask: Array
    """The batch's."""
    uniform: Callable[[tuple[int, ...]], Array]
    """Draws numbers on [0, 1)."""
    keeps: Callable[[tuple[int, ...], Any], Array]
    """Draws booleans, each of which is true with some probability."""


def plain(x: Any) -> Any:
    """Return a value with its axes in PyTorch's order."""
    return jnp.moveaxis(x.last, -1, 1) if isinstance(x, Image) else x


def last(x: Any, axes: int = 0) -> Any:
    """Return a value with its channels last, once it has at least so many axes."""
    if isinstance(x, Image):
        return x.last
    if not isinstance(x, jax.Array) or not x.ndim:
        return x
    return jnp.moveaxis(x.reshape((1,) * (axes - x.ndim) + x.shape), 1, -1)


def moved(axis: int, axes: int) -> int:
    """Return where an `Image` stores one of so many axes."""
    return [0, axes - 1, *range(1, axes - 1)][axis]
