"""A chunk's round as one vectorized function, for the vectorized engine to compile."""

import functools
from collections.abc import Callable
from typing import Protocol

from fedreg import tree
from fedreg.engine.backend import Backend
from fedreg.engine.executors.slot_packing import ScheduledChunk
from fedreg.engine.program.records import Report, Shared, Sum
from fedreg.engine.program.round import Program
from fedreg.protocol import Array, Tensors, Tree


class Vectorizer(Protocol):
    """What the function needs of a `VectorEngine`, which describes each."""

    backend: Backend
    program: Program

    def vectorize(self, function: Callable[..., Tree], *stacked: Tree) -> Tree: ...

    def loop(self, count: Array, body: Callable[[Array, Tree], Tree], carry: Tree) -> Tree: ...

    def gather_rows(self, stacked: Array, rows: Array) -> Array: ...

    def scatter_rows(self, stacked: Array, rows: Array, values: Array) -> Array: ...


class ChunkProgram:
    """All the clients begin together and end together. In between, slots take their steps."""

    def __init__(
        self, engine: Vectorizer, capacity: int, examples: Tensors, chunk: ScheduledChunk
    ) -> None:
        self._capacity = capacity
        self._engine, self._examples, self._chunk = engine, examples, chunk
        self._xp, self._client = engine.backend.xp, engine.program.client

    def run(self, shared: Shared) -> tuple[Sum, Report]:
        """Return the chunk's sum, and its clients' reports."""
        engine, xp, client, chunk = self._engine, self._xp, self._client, self._chunk
        places = xp.arange(self._capacity, dtype=xp.int32)

        # Each function narrows for itself. Passed on, the shared weights would be copied for all.
        def begin(_: Array, state: Tree, own: Tree) -> Tree:
            return client.begin(client.narrow(shared, own), state, own)

        def end(_: Array, state: Tree, carry: Tree, own: Tree) -> Tree:
            return client.end(client.narrow(shared, own), state, carry, own)

        carries = engine.vectorize(begin, places, chunk.states, chunk.inputs)
        for phase, schedule in enumerate(chunk.schedules):
            carries = engine.loop(
                schedule.ticks, functools.partial(self._tick, phase, shared), carries
            )
        usable, terms, reports = engine.vectorize(end, places, chunk.states, carries, chunk.inputs)
        usable = xp.logical_and(usable, places < chunk.clients)
        zero = tree.map(
            lambda spec: xp.zeros(spec.shape, dtype=xp.float32), engine.program.sum_spec
        )
        return client.add_all(zero, usable, terms, chunk.inputs), reports

    def _tick(self, phase: int, shared: Shared, tick: Array, carries: Tree) -> Tree:
        engine, xp, client, chunk = self._engine, self._xp, self._client, self._chunk
        clients, steps = (xp.take(each, tick, axis=0) for each in chunk.schedules[phase][1:])
        batches = self._batches(phase, xp.maximum(steps, 0))

        def step(is_busy: Array, batch: Tensors, carry: Tree, own: Tree) -> Tree:
            new = client.step(phase, client.narrow(shared, own), carry, batch)
            return tree.map(lambda one, other: xp.where(is_busy, one, other), new, carry)

        if clients.shape[0] == self._capacity:  # Each client has a slot of its own.
            return engine.vectorize(step, steps >= 0, batches, carries, chunk.inputs)
        taken = tree.map(lambda each: engine.gather_rows(each, clients), (carries, chunk.inputs))
        stepped = engine.vectorize(step, steps >= 0, batches, *taken)
        return tree.map(lambda all_, new: engine.scatter_rows(all_, clients, new), carries, stepped)

    def _batches(self, phase: int, steps: Array) -> Tensors:
        xp = self._xp
        take = functools.partial(xp.take, indices=steps, axis=0)
        rows, sizes, seeds, noise = tree.map(take, self._chunk.phases[phase][1:])
        mask = xp.arange(rows.shape[1], dtype=xp.int32) < xp.expand_dims(sizes, axis=1)
        columns = {name: xp.take(each, rows, axis=0) for name, each in self._examples.items()}
        return {**columns, **noise, "mask": xp.astype(mask, xp.float32), "seed": seeds}
