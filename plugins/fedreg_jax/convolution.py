"""Convolutions as matrix products. On a CPU they beat XLA's own, above all inside a loop.

Images are (count, height, width, channels), and kernels (size, size, channels, filters).
"""

import contextlib
import contextvars
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from fedreg.protocol import Array
from fedreg_jax.rewriting import stored

Form: TypeAlias = Literal["native", "products", "fused"]
"""XLA's own convolution, a matrix product, or XLA's own unless `convolve_and_pool` can do it."""
form = contextvars.ContextVar[Form]("form", default="native")
"""The form to trace a model in."""

# Winograd's F(4, 3), as given by Lavin and Gray (2016): the outputs are A (B inputs * G kernel).
_A = [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
_B = [
    [4, 0, -5, 0, 1, 0],
    [0, -4, -4, 1, 1, 0],
    [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0],
    [0, 2, -1, -2, 1, 0],
    [0, 4, 0, -5, 0, 1],
]
_G = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_SEES = [[output <= at < output + 3 for at in range(6)] for output in range(4)]
_BY_CORNER = np.arange(16).reshape(2, 2, 2, 2).transpose(1, 3, 0, 2).ravel()
"""A 4x4 tile's outputs, ordered by their corner in the pool's squares."""
WINOGRAD_CHANNELS = 16
"""With fewer, the transforms cost more than they save."""


@contextlib.contextmanager
def in_form(chosen: Form) -> Iterator[None]:
    """Set `form` for a while."""
    token = form.set(chosen)
    try:
        yield
    finally:
        form.reset(token)


def gains_by_fusing(kernel: tuple[int, ...]) -> bool:
    """Return whether `convolve_and_pool` beats the two apart, for a kernel of this shape."""
    return kernel[0] == 3 or kernel[2] < WINOGRAD_CHANNELS


def shifted(x: Array, window: Sequence[int], strides: Sequence[int]) -> list[Array]:
    """Return, for each place in a window, the pixels that it meets as the window slides.

    The window and its strides are over an image's height and width, or else over all its axes.
    """
    if len(window) < x.ndim:
        window, strides = (1, *window, 1), (1, *strides, 1)
    reach = np.subtract(x.shape, window) + 1
    return [jax.lax.slice(x, at, reach + at, strides) for at in np.ndindex(*window)]


def convolve(x: Array, kernel: Array, stride: int) -> Array:
    """Return the convolution, without padding."""
    size, _, _, filters = kernel.shape
    patches = jnp.concatenate(shifted(x, (size, size), (stride, stride)), axis=-1)
    # XLA's compiler for GPUs can crash as it tries to fuse a product with the reshapes around it.
    apart = stored if form.get() == "products" else lambda array: array
    products = apart(apart(patches.reshape(-1, patches.shape[-1])) @ kernel.reshape(-1, filters))
    return products.reshape(*patches.shape[:-1], filters)


def convolve_and_pool(x: Array, kernel: Array) -> Array:
    """Return the maximum of each 2x2 square of the convolution at stride 1.

    A square's corners come out along the first axis, so that the pool reads long runs of memory.
    """
    size, _, channels, _ = kernel.shape
    height, width = ((side - size + 1) // 2 for side in x.shape[1:3])
    method = _by_winograd if size == 3 and channels >= WINOGRAD_CHANNELS else _by_squares
    return method(x, kernel, height, width)


def _by_squares(x: Array, kernel: Array, height: int, width: int) -> Array:
    """Find all four corners in one product. Channels are few, so the batch is the inner axis."""
    (count, _, line, channels), (size, _, _, filters) = x.shape, kernel.shape
    pixels = _grid(size + 1, size + 1, line)[:, None, None] + 2 * _grid(height, width, line)
    rows = (channels * pixels + np.arange(channels)[:, None]).ravel()
    patches = _take(stored(x).reshape(count, -1).T, rows).reshape(-1, height * width * count)
    sides = [((0, 0), (i, 1 - i), (j, 1 - j), (0, 0)) for i in range(2) for j in range(2)]
    moved = jnp.stack([jnp.pad(kernel.transpose(3, 0, 1, 2), each) for each in sides])
    corners = (moved.reshape(4 * filters, -1) @ patches).reshape(4, filters, -1)
    pooled = stored(_largest_corner(stored(corners), True))
    return stored(pooled.reshape(filters, height, width, count).transpose(3, 1, 2, 0))


def _by_winograd(x: Array, kernel: Array, height: int, width: int) -> Array:
    """Find each 4x4 tile from 36 products a channel and filter, not 144."""
    count, (_, _, channels, filters) = len(x), kernel.shape
    down, across = math.ceil(height / 2), math.ceil(width / 2)
    lines, line = 4 * down + 2, 4 * across + 2
    x = stored(jnp.pad(x, ((0, 0), (0, 2), (0, 2), (0, 0)))[:, :lines, :line])
    firsts = (lines * line * np.arange(count)[:, None] + 4 * _grid(down, across, line)).ravel()
    pixels = _grid(6, 6, line)[:, None] + firsts
    tiles = _take(x.reshape(-1, channels), pixels.ravel())
    inputs = (_in_2d(_B) @ tiles.reshape(36, -1)).reshape(36, -1, channels)
    kernels = (_in_2d(_G) @ kernel.reshape(9, -1)).reshape(36, channels, filters)
    corners = _in_2d(_A)[_BY_CORNER] @ (inputs @ kernels).reshape(36, -1)
    # A window of zeros must give 0, not a rounding error: the slope of a ReLU turns on that.
    is_lit = (stored(jnp.abs(x).sum(axis=3)).ravel()[pixels] != 0).astype(jnp.float32)
    is_live = _in_2d(_SEES)[_BY_CORNER] @ is_lit > 0
    corners, is_live = stored((corners.reshape(4, -1, filters), is_live.reshape(4, -1, 1)))
    pooled = stored(_largest_corner(corners, is_live))
    pooled = pooled.reshape(2, 2, count, down, across, filters).transpose(2, 3, 0, 4, 1, 5)
    return stored(pooled).reshape(count, 2 * down, 2 * across, filters)[:, :height, :width]


@jax.custom_jvp
def _largest_corner(corners: Array, is_live: Array) -> Array:
    """As `first_largest` of a stack of four. One that isn't live is 0, but keeps its gradient."""
    a, b, c, d = jnp.where(is_live, corners, 0)
    return jnp.maximum(jnp.maximum(a, b), jnp.maximum(c, d))


@_largest_corner.defjvp
def _follow_the_first_corner(primals: Any, tangents: Any) -> tuple[Array, Array]:
    (a, b, c, _), top = jnp.where(primals[1], primals[0], 0), _largest_corner(*primals)
    first = jnp.where(a == top, 0.0, jnp.where(b == top, 1.0, jnp.where(c == top, 2.0, 3.0)))
    is_first = stored(first) == np.arange(4, dtype=np.float32)[:, None, None]
    return top, jnp.where(is_first, tangents[0], 0).sum(axis=0)


@jax.custom_jvp
def first_largest(*arrays: Array) -> Array:
    """Return the largest of some arrays. Of equal values, the first gets the gradient."""
    return functools.reduce(jnp.maximum, arrays)


@first_largest.defjvp
def _follow_the_first(primals: Any, tangents: Any) -> tuple[Array, Array]:
    top, first = first_largest(*primals), jnp.zeros_like(primals[0])
    for place in reversed(range(len(primals))):
        first = jnp.where(primals[place] == top, place, first)
    first = stored(first)
    return top, sum(jnp.where(first == place, each, 0) for place, each in enumerate(tangents))


def _grid(down: int, across: int, line: int) -> NDArray[Any]:
    """Return the places of a block of pixels, in an image whose lines are laid end to end."""
    return np.ravel(line * np.arange(down)[:, None] + np.arange(across))


def _in_2d(transform: Any) -> NDArray[Any]:
    return np.kron(transform, transform).astype(np.float32)


def _take(table: Array, rows: NDArray[Any]) -> Array:
    return stored(stored(table).at[rows].get(mode="promise_in_bounds"))
