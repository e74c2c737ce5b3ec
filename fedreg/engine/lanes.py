"""The engine that runs clients one after another in lanes, with one lane a core."""

import collections
import functools
import operator
import os
import time
from abc import abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeAlias

import numpy as np

from fedreg import tree
from fedreg.engine.backend import Backend, Engine, RoundOutput
from fedreg.engine.chunks import Chunk, Packer, deal
from fedreg.engine.client import Report, Shared, Status, Sum
from fedreg.engine.cohorts import Collusion, cohort_of
from fedreg.engine.plan import PhaseShape, Plan
from fedreg.engine.program import Program
from fedreg.engine.server import Proposal, ServerState
from fedreg.protocol import Array, Broadcast, Cohort, Tensors, Tree

Lane: TypeAlias = Callable[[Shared, Tensors, Chunk], tuple[Sum, Report]]
"""From (shared, examples, chunk) to the chunk's sum and its clients' reports, stacked."""


def cores() -> int:
    """Return the number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class LaneEngine(Engine):
    """All of a lane engine that is not a framework's own: a subclass compiles, and loops a chunk.

    Which client goes to which lane depends on the plan alone, and the lanes' sums are added in a
    fixed order. So the threads' timing never changes a result.
    """

    def __init__(
        self,
        backend: Backend,
        program: Program,
        examples: Tensors,
        phases: Sequence[PhaseShape],
        execution: str,
    ) -> None:
        started = time.perf_counter()
        self.backend, self.program, self.phases = backend, program, phases
        self.examples = backend.put(examples)
        if execution == "auto":
            execution = "lanes" if backend.device == "cpu" else "sequential"
        self._execution = execution
        self.lanes = max(1, min(cores(), program.cohort_size)) if execution == "lanes" else 1
        self._pool = ThreadPoolExecutor(max(1, self.lanes - 1), thread_name_prefix="fedreg-lane")
        self._packer = Packer(program, phases, self.lanes)
        self.capacity = self._packer.capacity
        self._zero = backend.put(tree.map(lambda s: np.zeros(s.shape, s.dtype), program.sum_spec))
        self.spent: collections.deque[Sum] = collections.deque(maxlen=2 * self.lanes)
        """Sums that are done with. A lane may reuse one: large new arrays cost page faults."""
        self._compiled: dict[Any, Callable[..., Tree]] = {}
        self._open: Callable[..., Shared] = _as_they_are
        if not program.broadcasts_weights_only:
            self._open = self.compile(program.open, np.int32(0), program.initial_state)
        self._collusion = Collusion(backend, program, self._call)
        self._merge = self.compile(_merge, self._zero, self._zero)
        self._lane = self.compile_lane(self._packer.spec)
        self.compile_s = time.perf_counter() - started

    @abstractmethod
    def compile_lane(self, chunk: Chunk) -> Lane:
        """Compile now all that a chunk of this shape can need. The result runs on many threads."""

    def wait(self, arrays: Tree) -> None:
        """Return when the arrays have been computed."""

    def describe(self) -> dict[str, Any]:
        return {"execution": self._execution, "threads": self.lanes}

    def round(self, state: ServerState, client_states: Sequence[Tree], plan: Plan) -> RoundOutput:
        program, round = self.program, np.int32(plan.round)
        shared = self._open(round, state)
        summaries = np.zeros((len(plan.clients), *program.report_spec.summary.shape), np.float32)
        new_states = list(client_states)
        updates = {
            name: np.empty((len(plan.clients), *spec.shape), spec.dtype)
            for name, spec in program.report_spec.update.items()
        }

        def run_lane(members: Sequence[int]) -> Sum:
            total: Sum = self._zero
            for group, chunk in self._packer.chunks(plan, members, client_states):
                part, report = self._lane(shared, self.examples, chunk)
                total = part if total is self._zero else self._merge(total, part)
                report = tree.map(np.asarray, report)
                summaries[group] = report.summary[: len(group)]
                for name, stacked in report.update.items():
                    updates[name][group] = stacked[: len(group)]
                if program.client.keeps_state:
                    for place, member in enumerate(group):
                        new_states[member] = tree.map(functools.partial(_row, place), report.state)
            return total

        first, *others = deal(plan.steps, self.lanes)
        running = [self._pool.submit(run_lane, members) for members in others]
        sums = [run_lane(first), *(lane.result() for lane in running)]

        if program.client.attack.colludes:
            self._collusion.forge(plan, summaries, updates)
        usable = summaries[:, 0] == Status.USABLE
        if not usable.any() and not program.runs_when_empty:
            return RoundOutput(state, summaries, new_states, False, False, {})
        received: list[Sum] | Cohort = sums
        if not program.sums:
            received = cohort_of(plan, summaries, updates, usable)
        elif not program.client.streams:
            received = [self._collusion.sum(shared, plan, summaries, updates)]
        new_state, sound, metrics = self._serve(round, state, received, plan)
        self.wait(new_state)
        self.spent.extend(each for each in sums if each is not self._zero)
        values = {name: float(value) for name, value in metrics.items()}
        rejected = not bool(sound)
        return RoundOutput(
            state if rejected else new_state, summaries, new_states, True, rejected, values
        )

    def _serve(
        self, round: Array, state: ServerState, received: list[Sum] | Cohort, plan: Plan
    ) -> tuple[ServerState, Array, Tensors]:
        server = self.program.server

        def apply(round: Array, state: ServerState, received: Any, noise: Tensors) -> Tree:
            if self.program.sums:
                received = functools.reduce(_merge, received)
            proposal = server.apply(round, state, received, noise)
            return (
                proposal
                if server.phases
                else (proposal.state, server.is_sound(proposal), proposal.metrics)
            )

        size = len(received.clients) if isinstance(received, Cohort) else None
        result = self._call(("apply", size), apply, round, state, received, plan.noise)
        if not server.phases:
            return result  # type: ignore[no-any-return]
        proposal: Proposal = result
        metrics = dict(proposal.metrics)
        for phase, batches in enumerate(plan.server_batches):
            step = functools.partial(server.step, phase)
            for batch in batches:
                proposal = self._call(phase, step, round, proposal._replace(metrics={}), batch)
                metrics.update(proposal.metrics)
        sound = self._call("is_sound", server.is_sound, proposal._replace(metrics={}))
        return proposal.state, sound, metrics

    def _call(self, key: Any, function: Callable[..., Tree], *arguments: Tree) -> Tree:
        if key not in self._compiled:
            self.wait(arguments)
            started = time.perf_counter()
            self._compiled[key] = self.compile(function, *arguments)
            self.compile_s += time.perf_counter() - started
        return self._compiled[key](*arguments)


def _as_they_are(round: Array, state: ServerState) -> Shared:
    # Compiled, this would copy the weights.
    return Shared(round, Broadcast(state.weights), state.aggregator)


def _merge(one: Sum, other: Sum) -> Sum:
    merged: Sum = tree.map(operator.add, one, other)
    return merged


def _row(place: int, stacked: Array) -> Array:
    # A copy, so that one client's state doesn't keep its whole chunk alive.
    return np.array(stacked[place])
