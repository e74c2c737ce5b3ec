"""The base of the threaded and the vectorized engine, which runs the server's side of a round."""

import functools
import operator
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fedreg import tree
from fedreg.engine.backend import Backend, Engine, RoundOutput
from fedreg.engine.executors.cohort_updates import Collusion, cohort_of
from fedreg.engine.plan import PhaseShape, Plan
from fedreg.engine.program.records import Report, ServerState, Shared, Status, Sum, Summaries
from fedreg.engine.program.round import Program
from fedreg.engine.program.server import Proposal
from fedreg.protocol import Array, Broadcast, Cohort, Tensors, Tree


class Reports:
    """A cohort's reports, gathered on the host in the cohort's order."""

    def __init__(self, program: Program, client_states: Sequence[Tree]) -> None:
        spec, count = program.report_spec, len(client_states)
        self._keeps_state = program.client.keeps_state
        self.summaries = np.zeros((count, *spec.summary.shape), np.float32)
        self.states = list(client_states)
        self.updates = {k: np.empty((count, *v.shape), v.dtype) for k, v in spec.update.items()}

    def take(self, members: Sequence[int], stacked: Report) -> None:
        """Fetch the reports of a chunk, which may have more rows than members."""
        report = tree.map(np.asarray, stacked)
        self.summaries[members] = report.summary[: len(members)]
        for name, update in report.update.items():
            self.updates[name][members] = update[: len(members)]
        if self._keeps_state:
            for place, member in enumerate(members):
                self.states[member] = tree.map(functools.partial(_row, place), report.state)


class CompiledEngine(Engine):
    """A subclass runs the clients, from `_open`'s result to `_conclude`'s arguments."""

    def __init__(self, backend: Backend, program: Program, phases: Sequence[PhaseShape]) -> None:
        self.backend, self.program, self.phases = backend, program, phases
        self._zero = backend.put(tree.map(lambda s: np.zeros(s.shape, s.dtype), program.sum_spec))
        self._compiled: dict[Any, Callable[..., Tree]] = {}
        self._open: Callable[..., Shared] = _as_they_are
        if not program.broadcasts_weights_only:
            self._open = self.compile(program.open, np.int32(0), program.initial_state)
        self._collusion = Collusion(backend, program, self._call)
        self._merge = self.compile(_merge, self._zero, self._zero)

    def wait(self, arrays: Tree) -> None:
        """Return when the arrays have been computed."""

    def _conclude(
        self, state: ServerState, plan: Plan, shared: Shared, sums: list[Sum], reports: Reports
    ) -> RoundOutput:
        program, summaries, updates = self.program, reports.summaries, reports.updates
        if program.client.attack.colludes:
            self._collusion.forge(plan, summaries, updates)
        usable = Summaries.of(summaries).status == Status.USABLE
        if not program.server.is_served(int(usable.sum())):
            return RoundOutput(state, summaries, reports.states, False, False, {})
        received: list[Sum] | Cohort = sums
        if not program.sums:
            received = cohort_of(plan, summaries, updates, usable)
        elif not program.client.streams:
            received = [self._collusion.sum(shared, plan, summaries, updates)]
        new, sound, metrics = self._serve(np.int32(plan.round), state, received, plan)
        self.wait(new)
        new, served, rejected = program.server.accept(state, new, True, bool(sound))
        values = {name: float(value) for name, value in metrics.items()}
        return RoundOutput(new, summaries, reports.states, served, rejected, values)

    def _serve(
        self, round: Array, state: ServerState, received: list[Sum] | Cohort, plan: Plan
    ) -> tuple[ServerState, Array, Tensors]:
        server = self.program.server

        def apply(round: Array, state: ServerState, received: Any, noise: Tensors) -> Tree:
            if self.program.sums:
                received = functools.reduce(_merge, received)
            proposal = server.apply(round, state, received, noise)
            if server.phases:
                return proposal
            return proposal.state, server.is_sound(proposal), proposal.metrics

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
