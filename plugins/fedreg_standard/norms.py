"""The L2 norm, against `xp`."""

from typing import Any

from fedreg.protocol import Array


def norm(xp: Any, *tensors: Array) -> Array:
    """Return the norm of all the tensors' values together."""
    return xp.sqrt(sum((xp.sum(xp.square(tensor)) for tensor in tensors), 0.0))
