"""Sharing a chunk's steps out among a few slots, so that unequal clients leave few of them idle.

In one *tick*, every slot takes one step of some client. The clients' steps are laid end to end and
cut into equal runs, one for each slot (McNaughton, 1959). No client has more steps than a run, so
one that is cut in two is never in two slots at once.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedreg.protocol import Array

USEFUL = 0.85
"""The share of steps that should be of use. More slots than that allows would only wait."""


class Schedule(NamedTuple):
    """One phase of a chunk. The arrays are longer than its `ticks`, and the rest is unused."""

    ticks: Array
    clients: Array
    """(ticks, slots) places in the chunk. They differ within a tick, in idle slots too."""
    steps: Array
    """(ticks, slots) places in the phase's `Steps`, or -1 where a slot is idle."""


def schedule(counts: NDArray[Any], slots: int, devices: int, most_ticks: int) -> Schedule:
    """Schedule clients with these numbers of steps. Each device has an equal share of both."""
    shape, group, own = (most_ticks, slots), len(counts) // devices, slots // devices
    clients, steps = np.zeros(shape, np.int32), np.full(shape, -1, np.int32)
    ticks = int(_ticks(counts.reshape(devices, -1), own).max())
    for device in range(devices if ticks else 0):
        first, columns = device * group, slice(device * own, (device + 1) * own)
        who, which = _fill(counts[first : first + group], own, ticks)
        clients[:ticks, columns] = first + who
        steps[:ticks, columns] = np.where(which < 0, -1, counts[:first].sum() + which)
    return Schedule(np.asarray(ticks, np.int32), clients, steps)


def choose_slots(chunks: NDArray[Any], devices: int) -> int:
    """Return the most slots that chunks with such numbers of steps keep busy.

    There are few choices, so that another seed's clients can mostly use the same compiled program.
    """
    counts = chunks.reshape(len(chunks), devices, chunks.shape[1] // devices)
    group = counts.shape[2]
    ladder = {group, *(k << n for k in (1, 3) for n in range(group.bit_length()))}
    for own in sorted((each for each in ladder if each <= group), reverse=True):
        if counts.sum() >= USEFUL * own * devices * _ticks(counts, own).max(axis=1).sum():
            break
    return own * devices


def _ticks(counts: NDArray[Any], slots: int) -> NDArray[Any]:
    return np.asarray(np.maximum(counts.max(axis=-1), -(-counts.sum(axis=-1) // slots)))


def _fill(counts: NDArray[Any], slots: int, ticks: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the client and the step of each slot in each tick."""
    if slots == len(counts):  # Each client keeps its own slot, and so its carry never moves.
        index = np.arange(ticks)[:, None]
        steps = np.where(index < counts, np.cumsum(counts) - counts + index, -1)
        return np.arange(slots), steps
    owner = np.repeat(np.arange(len(counts)), counts)
    slot, tick = np.divmod(np.arange(len(owner)), ticks)
    # The idle slots are a tick's last. They get clients that no other slot has in that tick.
    is_busy = np.zeros((ticks, min(len(counts), 2 * slots)), bool)
    is_near = owner < is_busy.shape[1]
    is_busy[tick[is_near], owner[is_near]] = True
    clients = np.argsort(is_busy, axis=1, kind="stable")[:, slots - 1 :: -1]
    clients[tick, slot] = owner
    steps, in_order = np.full((ticks, slots), -1), np.lexsort((tick, owner))
    steps[tick[in_order], slot[in_order]] = np.arange(len(owner))
    return clients, steps
