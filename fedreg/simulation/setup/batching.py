"""Cutting a client's examples into the batches of a phase. Only the client's size matters."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedreg.protocol import Phase

FEWEST_FOR_STATISTICS = 4
"""The variance of fewer rows can be near 0, and one step on them can undo many rounds."""


class Batching(NamedTuple):
    """How a run cuts its clients' rows into batches."""

    shuffle: bool = True
    drop_last: bool = False
    fewest: int = 1
    """An epoch's last batch is left out if it is short, and has fewer rows than this."""
    widest: int | None = None
    """The most rows in a batch, whatever a phase asks for."""

    def of(self, phase: Phase) -> "Batching":
        """Return how one phase's are cut. Only training on whole passes leaves any batch out."""
        is_whole = phase.is_poisson or not phase.trains
        return self._replace(drop_last=False, fewest=1) if is_whole else self

    def width(self, phase: Phase, largest: int) -> int:
        """Return the rows of a full batch, if the largest client has so many."""
        return min(phase.batch_size or largest, self.widest or largest, largest)

    def batches(self, size: int, width: int) -> int:
        """Return the number of batches in one pass over so many rows."""
        full, rest = divmod(size, width)
        return full + (rest >= self.fewest and not (self.drop_last and full))


class Layout(NamedTuple):
    """One phase, for clients of one size."""

    chosen: NDArray[Any] | None
    """The positions, in the client's order for the round, that the phase uses. None is all."""
    epochs: int
    """The passes over the chosen examples that are begun."""
    places: NDArray[Any]
    """(steps, width) positions in those passes, laid end to end."""
    sizes: NDArray[Any]
    """The real examples in each step. In a Poisson phase, how many are expected."""
    chance: float | None = None
    """In a Poisson phase, that of each row in each step. Such a layout has no places."""

    @property
    def width(self) -> int:
        return int(self.places.shape[1])

    def widened(self, width: int) -> "Layout":
        """Return it with more padding, for a run in which other clients have larger batches."""
        padding = self.places[:, :1].repeat(width - self.width, axis=1)
        return self._replace(places=np.hstack([self.places, padding]))


def count_steps(phase: Phase, size: int, width: int, batching: Batching) -> tuple[int, int]:
    """Return a client's steps in one epoch of a phase, and in all of it, without laying any out."""
    batches = batching.of(phase).batches(size, width)
    batches = batches if phase.select is None else len(phase.select(batches))
    return batches, _steps(phase, batches)


def _steps(phase: Phase, batches: int) -> int:
    caps = (phase.steps, None if phase.epochs is None else int(phase.epochs) * batches)
    return min(int(cap) for cap in caps if cap is not None) if batches else 0


def lay_out(phase: Phase, size: int, width: int, batching: Batching) -> Layout:
    """Return the layout of `phase` for a client of `size` examples, in batches of `width`."""
    if phase.is_poisson:
        return _poisson(phase, size, count_steps(phase, size, width, batching)[1])
    starts = width * np.arange(batching.of(phase).batches(size, width))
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


def _poisson(phase: Phase, size: int, steps: int) -> Layout:
    expected = min(phase.batch_size or size, size)
    # A batch would outgrow this less than once in 10**15 steps.
    width = max(1, min(size, math.ceil(expected + 8 * math.sqrt(expected) + 12)))
    sizes = np.full(steps, expected, np.int32)
    return Layout(None, 1, np.zeros((0, width), int), sizes, expected / max(1, size))


def poisson_batches(
    layout: Layout, rows: NDArray[Any], rng: np.random.Generator
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Draw a client's batches, and return their rows and sizes.

    If each row is drawn with one chance, the gaps between those that are drawn are geometric.
    """
    gaps = rng.geometric(layout.chance or 1, (len(layout.sizes), layout.width))
    places = np.cumsum(gaps, axis=1) - 1
    is_real = places < len(rows)
    return rows.take(np.where(is_real, places, 0)), is_real.sum(axis=1, dtype=np.int32)


def pooled_layout(phase: Phase, sizes: NDArray[Any], cohort: int, batching: Batching) -> Layout:
    """Return the layout in which one client sees as many examples as a cohort would.

    That client holds the rows of a federation whose clients have these `sizes`.
    """
    total, width = int(sizes.sum()), batching.width(phase, int(sizes.max()))
    distinct, counts = np.unique(sizes, return_counts=True)
    seen = [lay_out(phase, int(size), width, batching).sizes.sum() for size in distinct]
    wanted = round(cohort * np.average(seen, weights=counts))
    if phase.is_poisson:
        return _poisson(phase, total, math.ceil(wanted / min(phase.batch_size or total, total)))
    width = batching.width(phase, total if phase.batch_size else round(cohort * sizes.mean()))
    batches, _ = count_steps(phase, total, width, batching)
    one_epoch = lay_out(replace(phase, epochs=1, steps=None), total, width, batching).sizes.sum()
    steps = batches * math.ceil(wanted / max(1, one_epoch))
    whole = lay_out(replace(phase, epochs=None, steps=max(1, steps)), total, width, batching)
    taken = np.diff(np.minimum(np.cumsum(whole.sizes), wanted), prepend=0).astype(np.int32)
    taken = taken[taken >= min(batching.of(phase).fewest, width)]
    return whole._replace(places=whole.places[: len(taken)], sizes=taken)
