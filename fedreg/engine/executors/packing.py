"""Assigning a cohort's clients to threads, and packing their inputs into fixed-shape arrays."""

import contextlib
import heapq
import math
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedreg import tree
from fedreg.engine.executors.stacks import nbytes
from fedreg.engine.plan import ClientInputs, PhaseShape, Plan, Steps
from fedreg.engine.program.framework import noise_specs, zeros_of
from fedreg.engine.program.round import Program
from fedreg.protocol import Array, ArraySpec, Tree, spec_of

HEADROOM = 1.25
"""A chunk holds this much more than a lane's expected share, so one is usually enough."""
LARGE_BYTES = 1 << 18


class Chunk(NamedTuple):
    """The inputs of a number of `clients`. The arrays are longer, and the rest is unused."""

    clients: Array
    phases: tuple[Steps, ...]
    inputs: ClientInputs
    states: Tree


def assign(steps: NDArray[Any], lanes: int) -> list[list[int]]:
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

    def __init__(
        self, program: Program, phases: Sequence[PhaseShape], capacity: int, slack: float = 1
    ) -> None:
        """A chunk has room for `capacity` clients with `slack` times the mean number of steps."""
        self.capacity, self._phases = capacity, phases
        typical = (min(phase.most_steps, slack * phase.mean_steps) for phase in phases)
        needed = (max(1, p.most_steps, capacity * n) for p, n in zip(phases, typical, strict=True))
        # A power of two, so that another seed's partition can use the same cached compilation.
        self._steps = [1 << math.ceil(math.log2(count)) for count in needed]

        def ints(*shape: int) -> ArraySpec:
            return ArraySpec(shape, np.dtype(np.int32))

        def stacked(array: Any) -> ArraySpec:
            return ArraySpec((self.capacity, *array.shape), spec_of(array).dtype)

        steps = tuple(
            Steps(
                offsets=ints(self.capacity + 1),
                rows=ints(count, shape.width),
                sizes=ints(count),
                seeds=ints(count, program.client.seed_words(phase)),
                noise=noise_specs(program.client.batch_noise(phase), count, shape.width),
            )
            for phase, (count, shape) in enumerate(zip(self._steps, phases, strict=True))
        )
        inputs, states = tree.map(stacked, (program.inputs_spec, program.client.initial_state))
        self.spec = Chunk(ints(), steps, inputs, states)
        # Packing is many short NumPy calls. Threads that make them at once spend most of their time
        # passing the GIL back and forth, so they take turns. Large noise is drawn without the GIL.
        is_large = nbytes(program.inputs_spec) > LARGE_BYTES
        self._turn = contextlib.nullcontext() if is_large else threading.Lock()

    def chunks(self, plan: Plan, members: Sequence[int]) -> Iterator[tuple[Sequence[int], Chunk]]:
        """Yield runs of `members`, each with its chunk, which has no states yet."""
        while members:
            with self._turn:
                taken = np.cumsum(plan.steps[members[: self.capacity]], axis=0)
                count = max(1, int((taken <= self._steps).all(axis=1).sum()))
                group, members = members[:count], members[count:]
                phases, inputs = tree.map(_pad, self.spec[1:3], plan.work(group))
            yield group, Chunk(np.asarray(count, np.int32), phases, inputs, ())

    def rehearsal(self, clients: int) -> Chunk:
        """Return a chunk in which so many clients take one step of each phase, on the first row."""
        phases, inputs = zeros_of(self.spec[1:3])
        for shape, steps in zip(self._phases, phases, strict=True):
            if shape.batch_sizes:
                steps.offsets[:] = np.arange(self.capacity + 1).clip(max=len(steps.sizes))
                steps.sizes[:] = shape.batch_sizes[0]
        return Chunk(np.asarray(clients, np.int32), phases, inputs, ())


def _pad(spec: ArraySpec, values: NDArray[Any]) -> NDArray[Any]:
    if values.shape == spec.shape:
        return values.astype(spec.dtype, copy=False)
    padded = np.zeros(spec.shape, spec.dtype)
    padded[: len(values)] = values
    return padded
