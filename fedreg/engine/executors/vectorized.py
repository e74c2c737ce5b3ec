"""The engine that steps many clients at once, which is what a GPU is fast at."""

import functools
import math
import time
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fedreg import tree
from fedreg.engine.backend import Backend, Launched, RoundOutput
from fedreg.engine.executors.base import CompiledEngine, Reports
from fedreg.engine.executors.packing import Chunk, Packer
from fedreg.engine.plan import PhaseShape, Plan
from fedreg.engine.program.records import Report, ServerState, Shared, Sum
from fedreg.engine.program.round import Program
from fedreg.protocol import Array, Tensors, Tree

MOST_CLIENTS = 1024
COPIES = 4
"""Of a client's carry in a step: the old, the gradients, the new, and the one that is kept."""
SLACK = 4
"""The longest clients share a chunk, so it has room for so many times the mean number of steps."""


class _ChunkTooLarge(Exception):
    """A chunk ran out of memory. If the server does, a smaller chunk is no help."""


class VectorEngine(CompiledEngine):
    """Clients are sorted by their number of steps, and each chunk of them is one vectorized loop.

    All chunks have one shape, so a run compiles once, and again only if memory runs out.
    """

    devices = 1
    """A chunk's clients are spread over so many."""

    def __init__(
        self, backend: Backend, program: Program, examples: Tensors, phases: Sequence[PhaseShape]
    ) -> None:
        started = time.perf_counter()
        super().__init__(backend, program, phases)
        self.is_deferred = program.client.streams and not program.client.keeps_state
        room = self.memory()
        self._is_resident = sum(column.nbytes for column in examples.values()) <= room / 2
        self._examples = self.place(examples) if self._is_resident else examples
        held = [program.carry_spec] * COPIES + [program.report_spec, program.inputs_spec]
        affordable = self.devices * (room // 2) // sum(spec.nbytes for spec in tree.leaves(held))
        self._fit(min(program.cohort_size, affordable, self.devices * MOST_CLIENTS))
        self.compile_s = time.perf_counter() - started

    @abstractmethod
    def vectorize(self, function: Callable[..., Tree], *stacked: Tree) -> Tree:
        """Apply a function to each row of some trees. Raise if that can't be vectorized."""

    @abstractmethod
    def loop(self, count: Array, body: Callable[[Array, Tree], Tree], carry: Tree) -> Tree:
        """Return the carry after `body(index, carry)` for each index below `count`."""

    @abstractmethod
    def memory(self) -> int:
        """Return the bytes that one device can be expected to have free."""

    @abstractmethod
    def is_out_of_memory(self, error: Exception) -> bool:
        """Return whether a smaller chunk could help."""

    def place(self, examples: Tensors) -> Tree:
        """Put the data where the chunks read it."""
        return self.backend.put(examples)

    def compile_chunk(self, function: Callable[..., Tree], *specs: Tree) -> Callable[..., Tree]:
        """Compile the function of (shared, examples, chunk), for all the devices."""
        return self.compile(function, *specs)

    def describe(self) -> dict[str, Any]:
        return {
            "execution": "vectorized",
            "threads": 1,
            "devices": self.devices,
            "runs_ahead": self.is_deferred,
            "chunk": self._packer.capacity,
            "data_on_device": self._is_resident,
        }

    def round(self, state: ServerState, client_states: Sequence[Tree], plan: Plan) -> RoundOutput:
        return self.launch(state, client_states, plan).settle()

    def launch(self, state: ServerState, client_states: Sequence[Tree], plan: Plan) -> Launched:
        while True:
            try:
                return self._launch(state, client_states, plan)
            except _ChunkTooLarge:
                started = time.perf_counter()
            self._fit(self._packer.capacity // 2)
            self.compile_s += time.perf_counter() - started

    def _can_shrink(self, error: Exception) -> bool:
        return self.is_out_of_memory(error) and self._packer.capacity > self.devices

    def _fit(self, capacity: int) -> None:
        """Compile for the largest chunk that runs, of at most about `capacity` clients."""
        program = self.program
        while True:
            capacity = self.devices * max(1, math.ceil(capacity / self.devices))
            self._packer = Packer(program, self.phases, capacity, SLACK)
            blank = tree.map(lambda spec: np.zeros(spec.shape, spec.dtype), self._packer.spec)
            try:
                arguments = self._fed(blank)
                self._run = self.compile_chunk(self._chunk, program.shared_spec, *arguments)
                self.wait(self._run(self._open(np.int32(0), program.initial_state), *arguments))
                return
            except Exception as error:
                if not self._can_shrink(error):
                    raise
            capacity //= 2

    def _fed(self, chunk: Chunk) -> tuple[Tensors, Chunk]:
        """Return the data for a chunk. If not all fits the device, that is only its own rows."""
        if self._is_resident:
            return self._examples, chunk
        rows, phases, first = [steps.rows.ravel() for steps in chunk.phases], [], 0
        for steps in chunk.phases:
            places = np.arange(first, first := first + steps.rows.size, dtype=np.int32)
            phases.append(steps._replace(rows=places.reshape(steps.rows.shape)))
        own = {name: column[np.concatenate(rows)] for name, column in self._examples.items()}
        return own, chunk._replace(phases=tuple(phases))

    def _launch(self, state: ServerState, client_states: Sequence[Tree], plan: Plan) -> Launched:
        round = np.int32(plan.round)
        shared = self._open(round, state)
        reports = Reports(self.program, client_states)
        total = self._zero
        pending = []
        by_steps = np.argsort(-plan.steps.sum(axis=1), kind="stable").tolist()
        for members, chunk in self._packer.chunks(plan, by_steps, client_states):
            try:
                part, report = self._run(shared, *self._fed(chunk))
            except Exception as error:
                if self._can_shrink(error):
                    raise _ChunkTooLarge from error
                raise
            total = part if total is self._zero else self._merge(total, part)
            pending.append((members, report))
            if not self.is_deferred and len(pending) > 1:  # Whole updates must not pile up there.
                reports.take(*pending.pop(0))

        def fetch() -> None:
            for each in pending:
                reports.take(*each)

        if not self.is_deferred:
            fetch()
            output = self._conclude(state, plan, shared, [total], reports)
            return Launched(output.state, lambda: output)
        proposed, sound, metrics = self._serve(round, state, [total], plan)
        new, verdict = self._call("accept", self._accept, state, proposed, sound, total.updates)

        def settle() -> RoundOutput:
            fetch()
            served, rejected = map(bool, np.asarray(verdict))
            values = {name: float(value) for name, value in metrics.items() if served}
            return RoundOutput(new, reports.summaries, reports.states, served, rejected, values)

        return Launched(new, settle)

    def _accept(self, old: ServerState, new: ServerState, sound: Array, updates: Array) -> Tree:
        server = self.program.server
        state, served, rejected = server.accept(old, new, server.is_served(updates), sound)
        return state, self.backend.xp.stack([served, rejected])

    def _chunk(self, shared: Shared, examples: Tensors, chunk: Chunk) -> tuple[Sum, Report]:
        xp, client, inputs = self.backend.xp, self.program.client, chunk.inputs
        places = xp.arange(self._packer.capacity, dtype=xp.int32)
        is_real = places < chunk.clients

        # Each function narrows for itself. Passed on, the shared weights would be copied for all.
        def begin(_: Array, state: Tree, own: Tree) -> Tree:
            return client.begin(client.narrow(shared, own), state, own)

        def end(_: Array, carry: Tree, own: Tree) -> Tree:
            return client.end(client.narrow(shared, own), carry, own)

        carries = self.vectorize(begin, places, chunk.states, inputs)
        for phase, steps in enumerate(chunk.phases):
            firsts = steps.offsets[:-1]
            counts = xp.where(is_real, steps.offsets[1:] - firsts, 0)
            step = functools.partial(self._step, phase, shared, examples, chunk, firsts, counts)
            carries = self.loop(xp.max(counts), step, carries)
        usable, terms, reports = self.vectorize(end, places, carries, inputs)
        zero = tree.map(lambda spec: xp.zeros(spec.shape, dtype=xp.float32), self.program.sum_spec)
        return client.add_all(zero, xp.logical_and(usable, is_real), terms, inputs), reports

    def _step(
        self,
        phase: int,
        shared: Shared,
        examples: Tensors,
        chunk: Chunk,
        firsts: Array,
        counts: Array,
        index: Array,
        carries: Tree,
    ) -> Tree:
        xp, client, steps = self.backend.xp, self.program.client, chunk.phases[phase]
        is_active = index < counts
        take = functools.partial(xp.take, indices=xp.where(is_active, firsts + index, 0), axis=0)
        rows, sizes, seeds, noise = tree.map(take, steps[1:])
        mask = xp.arange(rows.shape[1], dtype=xp.int32) < xp.expand_dims(sizes, axis=1)
        batches = {name: xp.take(column, rows, axis=0) for name, column in examples.items()}
        batches |= {**noise, "mask": xp.astype(mask, xp.float32), "seed": seeds}

        def step(active: Array, carry: Tree, batch: Tensors, own: Tree) -> Tree:
            new = client.step(phase, client.narrow(shared, own), carry, batch)
            return tree.map(lambda one, other: xp.where(active, one, other), new, carry)

        return self.vectorize(step, is_active, carries, batches, chunk.inputs)
