"""Cutting a client's examples into the batches of a phase. Only the client's size matters."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedreg.protocol import Phase


class Layout(NamedTuple):
    """One phase, for clients of one size."""

    chosen: NDArray[Any] | None
    """The positions, in the client's order for the round, that the phase uses. None is all."""
    epochs: int
    """The passes over the chosen examples that are begun."""
    places: NDArray[Any]
    """(steps, width) positions in those passes, laid end to end."""
    sizes: NDArray[Any]
    """The real examples in each step."""


def count_steps(phase: Phase, size: int, width: int) -> tuple[int, int]:
    """Return a client's steps in one epoch of a phase, and in all of it, without laying any out."""
    batches = -(-size // width)
    batches = batches if phase.select is None else len(phase.select(batches))
    return batches, _steps(phase, batches)


def _steps(phase: Phase, batches: int) -> int:
    caps = (phase.steps, None if phase.epochs is None else int(phase.epochs) * batches)
    return min(int(cap) for cap in caps if cap is not None) if batches else 0


def lay_out(phase: Phase, size: int, width: int) -> Layout:
    """Return the layout of `phase` for a client of `size` examples, in batches of `width`."""
    starts = np.arange(0, size, width)
    chosen = None
    if phase.select is not None:
        starts = starts[np.asarray(phase.select(len(starts)), np.int64)]
        chosen = (starts[:, None] + np.arange(width)).ravel()
        chosen = chosen[chosen < size]
    one_epoch = np.minimum(size - starts, width).astype(np.int32)
    steps = _steps(phase, len(starts))
    sizes = np.resize(one_epoch, steps)
    within = np.arange(width)
    places = (np.cumsum(sizes) - sizes)[:, None] + np.where(within < sizes[:, None], within, 0)
    return Layout(chosen, math.ceil(steps / max(1, len(starts))), places, sizes)
