"""Cutting a client's examples into the batches of a phase. Only the client's size matters."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedreg.engine.plan import PhaseShape
from fedreg.protocol import Phase

FEWEST_FOR_BATCH_NORM = 4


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


def count_steps(phase: Phase, size: int, width: int, drop_last: bool) -> tuple[int, int]:
    """Return a client's steps in one epoch of a phase, and in all of it, without laying any out."""
    batches = _batches(size, width, drop_last)
    batches = batches if phase.select is None else len(phase.select(batches))
    return batches, _steps(phase, batches)


def _batches(size: int, width: int, drop_last: bool) -> int:
    return size // width if drop_last and size > width else -(-size // width)


def _steps(phase: Phase, batches: int) -> int:
    caps = (phase.steps, None if phase.epochs is None else int(phase.epochs) * batches)
    return min(int(cap) for cap in caps if cap is not None) if batches else 0


def lay_out(phase: Phase, size: int, width: int, drop_last: bool) -> Layout:
    """Return the layout of `phase` for a client of `size` examples, in batches of `width`."""
    starts = width * np.arange(_batches(size, width, drop_last))
    chosen = None
    if phase.select is not None:
        starts = starts[np.asarray(phase.select(len(starts)), np.int64)]
        chosen = (starts[:, None] + np.arange(width)).ravel()
        chosen = chosen[chosen < size]
    one_epoch = np.minimum(size - starts, width).astype(np.int32)
    steps = _steps(phase, len(starts))
    sizes = np.resize(one_epoch, steps)
    within = np.arange(width)
    batches, one_pass = max(1, len(starts)), size if chosen is None else len(chosen)
    firsts = np.resize(np.cumsum(one_epoch) - one_epoch, steps)
    firsts += one_pass * (np.arange(steps) // batches)
    places = firsts[:, None] + np.where(within < sizes[:, None], within, 0)
    return Layout(chosen, math.ceil(steps / batches), places, sizes)


def tiny_batch_notes(shapes: Sequence[PhaseShape], drop_last: bool) -> Iterator[str]:
    """Warn a model with batch norm of batches whose variance can be near 0."""
    sizes = (size for shape in shapes for size in shape.batch_sizes)
    if min(sizes, default=FEWEST_FOR_BATCH_NORM) < FEWEST_FOR_BATCH_NORM:
        remedy = "" if drop_last else " Set drop_last=true to leave out short last batches."
        yield (
            f"Warning: some batches have fewer than {FEWEST_FOR_BATCH_NORM} rows. With batch norm, "
            f"one such step can undo many rounds of training.{remedy}"
        )
