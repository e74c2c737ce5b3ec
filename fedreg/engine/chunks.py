"""Dealing a cohort to lanes, and packing each lane's clients into arrays of one fixed shape."""

import heapq
import math
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedreg import tree
from fedreg.engine.checks import spec_of
from fedreg.engine.plan import ClientInputs, PhaseShape, Plan, Steps, Work
from fedreg.engine.program import Program, noise_specs
from fedreg.protocol import Array, ArraySpec, Tree

MOST_CLIENTS = 256
MOST_BYTES = 64 << 20
HEADROOM = 1.25
"""A chunk holds this much more than a lane's expected share, so one is usually enough."""


class Chunk(NamedTuple):
    """The inputs of a number of `clients`. The arrays are longer, and the rest is unused."""

    clients: Array
    phases: tuple[Steps, ...]
    inputs: ClientInputs
    states: Tree


def deal(steps: NDArray[Any], lanes: int) -> list[list[int]]:
    """Give each client, longest first, to the lane with the least work so far."""
    costs = (steps.sum(axis=1) + 1).tolist()
    members: list[list[int]] = [[] for _ in range(lanes)]
    loads = [(0, lane) for lane in range(lanes)]
    for member in sorted(range(len(costs)), key=costs.__getitem__, reverse=True):
        load, lane = loads[0]
        members[lane].append(member)
        heapq.heapreplace(loads, (load + costs[member], lane))
    return members


class Packer:
    """Cuts a lane's clients into chunks. Any client of the population fits, so none recompiles."""

    def __init__(self, program: Program, phases: Sequence[PhaseShape], lanes: int) -> None:
        per_client = tree.leaves((program.report_spec, program.inputs_spec))
        affordable = MOST_BYTES // sum(spec.nbytes for spec in per_client)
        share = math.ceil(HEADROOM * program.cohort_size / lanes)
        self.capacity = max(1, min(share, affordable, MOST_CLIENTS))
        self._steps = [
            max(1, phase.most_steps, math.ceil(self.capacity * phase.mean_steps))
            for phase in phases
        ]

        def ints(*shape: int) -> ArraySpec:
            return ArraySpec(shape, np.dtype(np.int32))

        def stacked(array: Any) -> ArraySpec:
            return ArraySpec((self.capacity, *array.shape), spec_of(array).dtype)

        steps = tuple(
            Steps(
                offsets=ints(self.capacity + 1),
                rows=ints(count, shape.width),
                sizes=ints(count),
                seeds=ints(count, 2),
                noise=noise_specs(phase.noise, count, shape.width),
            )
            for count, shape, phase in zip(self._steps, phases, program.client.phases, strict=True)
        )
        inputs, states = tree.map(stacked, (program.inputs_spec, program.client.initial_state))
        self.spec = Chunk(ints(), steps, inputs, states)
        # Packing is many short NumPy calls. Threads that make them at once spend most of their time
        # passing the GIL back and forth, so they take turns.
        self._turn = threading.Lock()

    def chunks(
        self, plan: Plan, members: Sequence[int], states: Sequence[Tree]
    ) -> Iterator[tuple[Sequence[int], Chunk]]:
        """Yield runs of `members`, each with its chunk."""
        while members:
            with self._turn:
                taken = np.cumsum(plan.steps[members[: self.capacity]], axis=0)
                count = max(1, int((taken <= self._steps).all(axis=1).sum()))
                group, members = members[:count], members[count:]
                chunk = self._pack(plan.work(group), [states[member] for member in group])
            yield group, chunk

    def _pack(self, work: Work, states: Sequence[Tree]) -> Chunk:
        stacked = states[0]
        if tree.leaves(stacked):
            stacked = tree.map(lambda *each: np.stack(each), *states)
        filled = tree.map(_pad, self.spec[1:], (*work, stacked))
        return Chunk(np.asarray(len(states), np.int32), *filled)


def _pad(spec: ArraySpec, values: NDArray[Any]) -> NDArray[Any]:
    padded = np.zeros(spec.shape, spec.dtype)
    padded[: len(values)] = values
    return padded
