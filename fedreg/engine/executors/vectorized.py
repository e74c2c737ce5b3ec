"""The engine that steps many clients at once, which is what a GPU is fast at."""

import functools
import math
import textwrap
import time
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fedreg import tree
from fedreg.engine.backend import Backend, Engine, RoundOutput
from fedreg.engine.executors.base import ChunkEngine, merge, with_frozen
from fedreg.engine.executors.reports import Trained
from fedreg.engine.executors.slots import Packed, ScheduledChunk, SlotPacker
from fedreg.engine.executors.stacks import nbytes
from fedreg.engine.executors.threaded import LaneEngine
from fedreg.engine.plan import PhaseShape, Plan
from fedreg.engine.program.records import Report, ServerState, Shared, Sum
from fedreg.engine.program.round import Program
from fedreg.protocol import Array, Tensors, Tree

MOST_CLIENTS = 1024
COPIES = 4
"""Of a client's carry, for a first guess at a chunk's memory."""
CHUNK_SHARE = 0.75
"""The most of the remaining memory that a compiled chunk may ask for."""
PACKED_BYTES = 256 << 20
"""Packing a round ahead of time stops after so much. The rest is packed when it is needed."""


class Launched(NamedTuple):
    """A round that the device may still be working on."""

    state: ServerState
    settle: Callable[[], RoundOutput]
    """Waits for it."""


class _ChunkTooLarge(Exception):
    """A chunk ran out of memory. If the server does, a smaller chunk is no help."""


class VectorEngine(ChunkEngine):
    """A chunk of clients is one vectorized loop, in which a few slots take their steps.

    All chunks have one shape, so a run compiles once, and again only if memory runs out.
    """

    devices = 1
    """A chunk's clients are spread over so many."""

    def __init__(
        self, backend: Backend, program: Program, examples: Tensors, phases: Sequence[PhaseShape]
    ) -> None:
        started = time.perf_counter()
        super().__init__(backend, program, phases)
        self._merge = self._build("merge", merge, self._zero, self._zero)
        is_summed = program.client.streams and not program.report_spec.update
        self.is_deferred = is_summed and not program.client.keeps_state
        """Whether `launch` returns before the round is done."""
        self._useful_steps = self._all_steps = 0
        room, data = self.memory(), nbytes(examples)
        self._on_host = examples if data > room / 2 else None
        self._examples = None if self._on_host else self.place(examples)
        self._cohort = program.cohort_size
        if any(len(each) > self._cohort for each in program.expected_steps):
            # Cohorts vary in size, and a second chunk for a few more clients would be wasteful.
            self._cohort = min(program.ctx.population, self._cohort + 3 * math.isqrt(self._cohort))
        most = self.devices * min(math.ceil(self._cohort / self.devices), MOST_CLIENTS)
        self._room, most = self._allot(room - (0 if self._on_host else data), most, self.devices)
        held = [program.carry_spec] * COPIES + [program.report_spec, program.inputs_spec]
        self._fit(min(most, self.devices * (self._room // 2 // nbytes(held))))
        self.compile_s = time.perf_counter() - started

    @abstractmethod
    def vectorize(self, function: Callable[..., Tree], *stacked: Tree) -> Tree:
        """Apply a function to each row of some trees. Raise if that can't be vectorized."""

    @abstractmethod
    def loop(self, count: Array, body: Callable[[Array, Tree], Tree], carry: Tree) -> Tree:
        """Return the carry after `body(index, carry)` for each index below `count`."""

    @abstractmethod
    def is_out_of_memory(self, error: Exception) -> bool:
        """Return whether a smaller chunk could help."""

    def place(self, examples: Tensors) -> Tree:
        """Put the data where the chunks read it."""
        return self.backend.put(examples)

    def compile_chunk(self, function: Callable[..., Tree], *specs: Tree) -> Callable[..., Tree]:
        """Compile the function of (shared, examples, chunk), for all the devices."""
        return self.compile(function, *specs)

    def chunk_memory(self, compiled: Callable[..., Tree]) -> int:
        """Return the bytes that `compile_chunk`'s result takes of a device as it runs, or 0."""
        return 0

    def gather_rows(self, stacked: Array, rows: Array) -> Array:
        """Return some rows. Each device's share of them lies in its own share of `stacked`."""
        return self.backend.xp.take(stacked, rows, axis=0)

    @abstractmethod
    def scatter_rows(self, stacked: Array, rows: Array, values: Array) -> Array:
        """Return `stacked` with such rows replaced. No row is named twice."""

    def describe(self) -> dict[str, Any]:
        found = {
            "execution": "vectorized",
            "threads": 1,
            "devices": self.devices,
            "runs_ahead": self.is_deferred,
            "chunk": self._packer.capacity,
            "slots": self._packer.slots,
            "data_on_device": self._on_host is None,
            **self._placement(),
        }
        if self._all_steps:
            found["useful_step_share"] = self._useful_steps / self._all_steps
        return found

    def pack_ahead(self, plan: Plan) -> Plan:
        """Return a plan with its chunks on the device. Any thread may do this, at any time."""
        return self._packer.ahead(plan, min(PACKED_BYTES, self._room // 16))

    def round(self, state: ServerState, client_states: Sequence[Tree], plan: Plan) -> RoundOutput:
        return self.launch(state, client_states, plan).settle()

    def launch(self, state: ServerState, client_states: Sequence[Tree], plan: Plan) -> Launched:
        """Start one round."""
        trained = self._train_clients(self.opened(state, plan.round), client_states, plan)
        if not self.is_deferred:
            output = self._conclude(state, plan, trained)
            return Launched(output.state, lambda: output)
        proposed, sound, metrics = self._serve(self._call, state, trained.sums, plan)
        updates, reports = trained.sums[0].updates, trained.reports
        new, verdict = self._call("accept", self._accept, state, proposed, sound, updates)
        new = with_frozen(new, state)

        def settle() -> RoundOutput:
            served, rejected = map(bool, np.asarray(verdict))
            values = {name: float(value) for name, value in metrics.items() if served}
            return RoundOutput(new, reports.summaries, reports.states, served, rejected, values)

        return Launched(new, settle)

    def _train_clients(self, shared: Shared, states: Sequence[Any], plan: Plan) -> Trained:
        while True:
            try:
                return self._run_chunks(shared, states, plan)
            except _ChunkTooLarge:
                started = time.perf_counter()
            self._fit(self._packer.capacity // 2)
            self.compile_s += time.perf_counter() - started

    def _run_chunks(self, shared: Shared, states: Sequence[Any], plan: Plan) -> Trained:
        reports = self._reports(states)
        total, steps = self._zero, 0
        for packed in self._packer.chunks(plan):
            own = reports.states_of(packed.members, self._packer.capacity)
            try:
                part, report = self._run(shared, *self._inputs(packed, own))
            except Exception as error:
                if self._can_shrink(error):
                    raise _ChunkTooLarge from error
                raise
            total = part if total is self._zero else self._merge(total, part)
            reports.take(packed.members, report)
            steps += packed.steps
        self._useful_steps += int(plan.steps.sum())
        self._all_steps += steps
        return Trained(shared, [total], reports)

    def _accept(self, old: ServerState, new: ServerState, sound: Array, updates: Array) -> Tree:
        server = self.program.server
        old, new = server.changing(old), server.changing(new)
        state, served, rejected = server.accept(old, new, server.is_served(updates), sound)
        return state, self.backend.xp.stack([served, rejected])

    def _inputs(self, packed: Packed, states: Tree) -> tuple[Tensors, ScheduledChunk]:
        chunk = packed.chunk._replace(states=states, run_time_values=self.run_time_values)
        return packed.examples or self._examples, chunk  # type: ignore[return-value]

    def _can_shrink(self, error: Exception) -> bool:
        return self.is_out_of_memory(error) and self._packer.capacity > self.devices

    def _fit(self, most: int) -> None:
        """Compile for the largest chunk that fits, and rehearse it."""
        program, devices = self.program, self.devices
        while True:
            # The chunks of a round are made equal, so that its last is not nearly empty.
            count = math.ceil(self._cohort / (devices * max(1, most // devices)))
            capacity = devices * math.ceil(self._cohort / count / devices)
            self._packer = SlotPacker(
                self.backend, program, self.phases, capacity, devices, self._on_host
            )
            try:
                needed, rehearse = self._compile_chunk()
                if needed > CHUNK_SHARE * self._room and capacity > devices:
                    most = int(capacity * CHUNK_SHARE * self._room / needed)
                    continue
                return rehearse()
            except Exception as error:
                if not self._can_shrink(error):
                    raise
            most = capacity // 2

    def _compile_chunk(self) -> tuple[int, Callable[[], None]]:
        """Return the bytes that a chunk needs, and a function that runs one on made-up clients."""
        program, packed = self.program, self._packer.rehearsal()
        specs = program.shared_spec, *self._inputs(packed, self._packer.states_spec)

        def chunk(shared: Shared, examples: Tensors, chunk: ScheduledChunk) -> Tree:
            run = program.parts.taking_values(
                ChunkProgram(self, len(packed.members), examples, chunk).run
            )
            return run(chunk.run_time_values, shared)

        self._run = program.builds.once("chunk", specs, lambda: self.compile_chunk(chunk, *specs))

        def rehearse() -> None:
            self._rehearse(
                len(packed.members),
                self._packer.capacity,
                lambda shared, states: self._run(shared, *self._inputs(packed, states)),
            )

        return self.chunk_memory(self._run), rehearse


class ChunkProgram:
    """All the clients begin together and end together. In between, slots take their steps."""

    def __init__(
        self, engine: VectorEngine, capacity: int, examples: Tensors, chunk: ScheduledChunk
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
        return client.sum.add_all(zero, usable, terms, chunk.inputs), reports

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


def choose_engine(
    backend: Backend,
    program: Program,
    examples: Tensors,
    phases: Sequence[PhaseShape],
    execution: str,
    *,
    vectorized: type[VectorEngine],
    lanes: type[LaneEngine],
) -> Engine:
    """Return the engine that `execution` names. What can't be vectorized runs in lanes."""
    reason = None
    if execution == "vectorized" or (execution == "auto" and backend.device == "gpu"):
        reason = "its batches can't be padded"
        try:
            if program.allows_padding:
                return vectorized(backend, program, examples, phases)
        except Exception as error:  # If a part is at fault, the lanes will say so.
            reason = textwrap.shorten(f"{type(error).__name__}: {error}", 200)
    engine = lanes(backend, program, examples, phases, execution)
    if reason:
        engine.notes = [
            f"It is not vectorized, but runs as {engine.describe()['execution']}: {reason}."
        ]
    return engine
