"""Rounding a tensor at random to a few bits, without bias (Suresh et al., 2017)."""

import math
from typing import Any

from fedreg.protocol import Array, ArraySpec

RANGE_BYTES = 8
"""A tensor's minimum and maximum, as float32."""


def rounded(xp: Any, values: Array, uniform: Array, bits: int) -> Array:
    """Round to `2**bits` levels from the least value to the greatest, by noise on [0, 1)."""
    top, least = 2.0**bits - 1, xp.min(values)
    step = (xp.max(values) - least) / top
    place = (values - least) / xp.where(step > 0, step, 1.0)
    below = xp.floor(place)
    level = below + xp.astype(uniform < place - below, xp.float32)
    return least + step * xp.minimum(level, top)


def rounded_bytes(spec: ArraySpec, bits: int) -> int:
    """Return the size of such a tensor."""
    return math.ceil(math.prod(spec.shape) * bits / 8) + RANGE_BYTES
