"""Packing a round for the vectorized engine: its chunks, each with a schedule for every phase."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedreg.engine.backend import Backend
from fedreg.engine.executors.packing import Chunk, Packer
from fedreg.engine.executors.slots import Schedule, choose_slots, schedule
from fedreg.engine.executors.stacks import nbytes
from fedreg.engine.plan import ClientInputs, PhaseShape, Plan, Steps, Work
from fedreg.engine.program.round import Program
from fedreg.protocol import Array, Tensors, Tree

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
