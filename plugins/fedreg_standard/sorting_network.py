"""Batcher's odd-even merge sort (1968), as a table that the back ends sort a cohort with."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

LONGEST = 4096
FEWEST_VALUES = 1 << 17
"""A framework's own sort takes a few milliseconds for so many, which is not worth compiling for."""
BLOCK_VALUES = 1 << 15
"""So many are sorted at a time, which keeps them in a core's cache."""


def suits_a_network(shape: Sequence[int], axis: int) -> bool:
    """Return whether sorting along an axis means sorting many short rows."""
    values = math.prod(shape)
    return 1 < shape[axis] <= LONGEST and values >= max(FEWEST_VALUES, 64 * shape[axis])


def block_width(length: int, rows: int) -> int:
    """Return how many rows of this length to sort at a time."""
    return min(rows, max(64, BLOCK_VALUES // length // 16 * 16))


def partners(length: int) -> NDArray[np.int32]:
    """Return each place's partner in each of an even number of stages. Some are their own.

    In a stage the lower place of each pair gets the lesser value.
    """
    places, stages = np.arange(length, dtype=np.int32), []
    for merge in range((length - 1).bit_length()):
        run = 1 << merge  # Sorted runs of this length are merged in pairs.
        for distance in (run >> halvings for halvings in range(merge + 1)):
            is_lower = (places // distance % 2 == 0) == (distance == run)
            same_pair = places // (2 * run) == (places + distance) // (2 * run)
            lower = places[is_lower & same_pair & (places + distance < length)]
            stage = places.copy()
            stage[lower], stage[lower + distance] = lower + distance, lower
            stages.append(stage)
    return np.array(stages + [places] * (len(stages) % 2))
