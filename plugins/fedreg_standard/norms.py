"""The L2 norm, against `xp`."""

from typing import Any

from fedreg.protocol import Array, Tensors


def norm(xp: Any, *tensors: Array) -> Array:
    """Return the norm of all the tensors' values together."""
    return xp.sqrt(sum((xp.sum(xp.square(tensor)) for tensor in tensors), 0.0))


def clipped(xp: Any, update: Tensors, limit: float) -> Tensors:
    """Return an update, scaled as a whole to a norm of at most `limit`."""
    scale = limit / xp.maximum(norm(xp, *update.values()), limit)
    return {name: scale * value for name, value in update.items()}
