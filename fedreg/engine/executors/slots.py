"""Packing a round for the vectorized engine: its chunks, each with a schedule for every phase.

A chunk's steps are shared out among a few slots, so that unequal clients leave few of them idle.
In one *tick*, every slot takes one step of some client. The clients' steps are laid end to end and
cut into equal runs, one for each slot (McNaughton, 1959). No client has more steps than a run, so
one that is cut in two is never in two slots at once.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedreg.engine.backend import Backend
from fedreg.engine.executors.packing import Chunk, Packer
from fedreg.engine.executors.stacks import nbytes
from fedreg.engine.plan import ClientInputs, PhaseShape, Plan, Steps, Work
from fedreg.engine.program.round import Program
from fedreg.protocol import Array, Tensors, Tree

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


SLACK = 4
"""The longest clients share a chunk, so it has room for so many times the mean number of steps."""


class ScheduledChunk(NamedTuple):
    """A `Chunk`, with all else that the vectorized loop takes."""

    clients: Array
    phases: tuple[Steps, ...]
    inputs: ClientInputs
    states: Tree
    schedules: tuple[Schedule, ...]
    run_time_values: Tree = ()


class Packed(NamedTuple):
    """A chunk on the device, which lacks only its clients' states and the run-time values."""

    members: Sequence[int]
    examples: Tensors | None
    """Its own rows, if the data is not on the device."""
    chunk: ScheduledChunk
    steps: int
    """Those of all its slots, whether they are busy or idle."""


class SlotPacker:
    """Packs chunks of one shape. Several threads may use it at once."""

    def __init__(
        self,
        backend: Backend,
        program: Program,
        phases: Sequence[PhaseShape],
        capacity: int,
        devices: int,
        on_host: Tensors | None,
    ) -> None:
        """`on_host` is the data, if the device has no room for it."""
        self._backend, self._phases, self._devices = backend, phases, devices
        self._on_host, self.capacity = on_host, capacity
        self._packer = Packer(program, phases, capacity, SLACK)
        self.states_spec = self._packer.spec.states
        cohorts = [steps[self._in_order(steps)] for steps in program.expected_steps]
        filled = np.concatenate([np.pad(c, ((0, -len(c) % capacity), (0, 0))) for c in cohorts])
        chunks = filled.reshape(len(filled) // capacity, capacity, len(phases))
        self.slots = [choose_slots(chunks[:, :, phase], devices) for phase in range(len(phases))]

    def chunks(self, plan: Plan) -> Iterator[Packed]:
        """Yield a round's chunks."""
        if isinstance(plan, _PackedPlan) and plan.packer is self:
            yield from plan.ready
            members = plan.rest
        else:
            members = self._in_order(plan.steps)
        for group, chunk in self._packer.chunks(plan, members):
            yield self._packed(group, chunk)

    def ahead(self, plan: Plan, most_bytes: int) -> Plan:
        """Return a plan that holds its first chunks, up to about so many bytes."""
        ready, size = [], 0
        for packed in self.chunks(plan):
            ready.append(packed)
            size += nbytes((packed.chunk, packed.examples))
            if size > most_bytes:
                break
        rest = self._in_order(plan.steps)[sum(len(each.members) for each in ready) :]
        copied = {each.name: getattr(plan, each.name) for each in fields(Plan)}
        return _PackedPlan(**copied, plan=plan, packer=self, ready=ready, rest=rest)

    def rehearsal(self) -> Packed:
        """Return a full chunk in which each client takes one step of each phase."""
        chunk = self._packer.rehearsal(self.capacity)
        return self._packed(range(self.capacity), chunk)

    def _in_order(self, steps: NDArray[Any]) -> Sequence[int]:
        """Return a cohort's members, the longest first, unless that would load one device most."""
        if self._devices > 1:
            return list(range(len(steps)))
        return np.argsort(-steps.sum(axis=1), kind="stable").tolist()  # type: ignore[no-any-return]

    def _packed(self, members: Sequence[int], chunk: Chunk) -> Packed:
        schedules = []
        for steps, shape, slots in zip(chunk.phases, self._phases, self.slots, strict=True):
            counts = np.zeros(self.capacity, np.int64)
            counts[: len(members)] = np.diff(steps.offsets[: len(members) + 1])
            longest = 1 << (shape.most_steps - 1).bit_length()
            most_ticks = max(longest, math.ceil(len(steps.sizes) / (slots // self._devices)))
            schedules.append(schedule(counts, slots, self._devices, most_ticks))
        taken = sum(int(each.ticks) * each.steps.shape[1] for each in schedules)
        examples, chunk = self._own_rows(chunk)
        placed = self._backend.put((examples, ScheduledChunk(*chunk, tuple(schedules))))
        return Packed(members, *placed, taken)  # type: ignore[call-arg]

    def _own_rows(self, chunk: Chunk) -> tuple[Tensors | None, Chunk]:
        if self._on_host is None:
            return None, chunk
        rows, phases, first = [steps.rows.ravel() for steps in chunk.phases], [], 0
        for steps in chunk.phases:
            places = np.arange(first, first := first + steps.rows.size, dtype=np.int32)
            phases.append(steps._replace(rows=places.reshape(steps.rows.shape)))
        own = {name: column[np.concatenate(rows)] for name, column in self._on_host.items()}
        return own, chunk._replace(phases=tuple(phases))


def unpacked(plan: Plan) -> Plan:
    """Return a plan without any chunks that it holds on the device."""
    return plan.plan if isinstance(plan, _PackedPlan) else plan


@dataclass(frozen=True)
class _PackedPlan(Plan):
    plan: Plan
    packer: SlotPacker
    ready: Sequence[Packed]
    rest: Sequence[int]

    def work(self, members: Sequence[int]) -> Work:
        return self.plan.work(members)
