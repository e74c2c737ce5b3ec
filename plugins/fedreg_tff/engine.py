"""Running rounds as TFF computations."""

import os
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow_federated as tff
from numpy.typing import NDArray

from fedreg import InputError, tree
from fedreg.engine.backend import Engine, RoundOutput
from fedreg.engine.plan import PhaseShape, Plan
from fedreg.engine.program.records import ServerState, Status, Summaries
from fedreg.engine.program.round import Program
from fedreg.protocol import Tensors, Tree
from fedreg_tf import graphs
from fedreg_tff.inputs import Client, Feeder, Server, restored, struct, zeros
from fedreg_tff.lowering import Lowering, Outcome, Sizes
from fedreg_tff.runtime import Runtime


class OnRuntime(Engine):
    """An engine with an executor of its own."""

    def __init__(self, program: Program, examples: Tensors, phases: Sequence[PhaseShape]) -> None:
        self.program, self.feeder = program, Feeder(program, examples, phases)
        self.runtime = Runtime()

    def compile(self, function: Callable[..., Tree], *arguments: Tree) -> Callable[..., Tree]:
        return graphs.compile_on("/CPU:0", function, arguments)

    def describe(self) -> dict[str, Any]:
        return {"execution": "tff", "threads": len(os.sched_getaffinity(0))}


class RoundInputs(NamedTuple):
    """The arguments of `next` for one round, and the ids of its cohort."""

    server: Any
    clients: list[Any]
    client_ids: list[str]


class LoweredProcess(tff.templates.IterativeProcess):  # type: ignore[misc]
    """`next(state, server, clients, client_states)` gives (state, outcome, summaries, states)."""

    inputs: Callable[[int], RoundInputs]
    initial_client_state: Any
    context: Callable[[], Any]


class LoweredEngine(OnRuntime):
    """Any program, as a `tff.templates.IterativeProcess`."""

    def __init__(self, program: Program, examples: Tensors, phases: Sequence[PhaseShape]) -> None:
        started = time.perf_counter()
        super().__init__(program, examples, phases)
        self._lowering = Lowering(program, self.feeder)
        self._processes: dict[Sizes | None, tuple[LoweredProcess, Outcome]] = {}
        self.compile_s = time.perf_counter() - started

    def export(self, plan_of: Callable[[int], Plan], ids: Sequence[str]) -> LoweredProcess:
        def inputs(round: int) -> RoundInputs:
            plan = plan_of(round)
            clients = list(map(struct, self.feeder.clients(plan)))
            cohort = [ids[each] for each in plan.clients] or [""]
            return RoundInputs(struct(self.feeder.server(plan)), clients, cohort)

        if self.program.client.attack.colludes:
            raise InputError("Under a colluding attack each round may need another TFF process.")
        process, _ = self._process(self._sizes(np.zeros(self.program.cohort_size, bool)))
        process.inputs, process.context = inputs, self.runtime.installed
        process.initial_client_state = struct(self.program.client.initial_state)
        return process

    def round(self, state: ServerState, client_states: Sequence[Tree], plan: Plan) -> RoundOutput:
        program, count = self.program, len(plan.clients)
        states = client_states or [program.client.initial_state]
        clients = self.feeder.clients(plan)
        arguments = state, self.feeder.server(plan), clients, states
        # How many updates are usable is known only afterwards. After a wrong guess, it runs again.
        guess = self._sizes(plan.attackers[plan.steps.any(axis=1)])
        new, outcome, summaries, new_states = self._next(guess, *arguments)
        status = Summaries.of(summaries[:count]).status
        usable = status == Status.USABLE
        if not program.server.is_served(int(usable.sum())):
            return RoundOutput(state, summaries[:count], new_states[:count], False, False, {})
        if (found := self._sizes(plan.attackers[usable])) != guess:
            new, outcome, _, _ = self._next(found, *arguments)
        if not outcome.forgery_is_finite:
            for member in np.flatnonzero(usable & plan.attackers):
                status[member] = Status.DROPPED
                clients[member] = self.feeder.nobody
            honest = self._sizes(plan.attackers[usable & ~plan.attackers])
            new, outcome, _, _ = self._next(honest, *arguments)
        metrics = {name: float(value) for name, value in outcome.metrics.items()}
        rejected = bool(outcome.rejected)
        return RoundOutput(new, summaries[:count], new_states[:count], True, rejected, metrics)

    def _sizes(self, attackers: NDArray[Any]) -> Sizes | None:
        program = self.program
        if program.client.streams:
            return None
        colluding = int(attackers.sum()) * program.client.attack.colludes
        is_empty = not len(attackers) and not program.sums  # No aggregator is traced for none.
        return Sizes(len(attackers) - colluding + is_empty, colluding)

    def _process(self, sizes: Sizes | None) -> tuple[LoweredProcess, Outcome]:
        if sizes not in self._processes:
            started, program = time.perf_counter(), self.program
            initialize, next, outcome = self._lowering.process(sizes)
            self._processes[sizes] = LoweredProcess(initialize, next), outcome
            # TFF compiles a computation when it is first called.
            blank = zeros(self.feeder.server_spec), [self.feeder.nobody]
            self._next(sizes, program.initial_state, *blank, [program.client.initial_state])
            self.compile_s += time.perf_counter() - started
        return self._processes[sizes]

    def _next(
        self,
        sizes: Sizes | None,
        state: ServerState,
        server: Server,
        clients: Sequence[Client],
        client_states: Sequence[Tree],
    ) -> tuple[ServerState, Outcome, NDArray[Any], list[Tree]]:
        process, like = self._process(sizes)
        at_server = (struct(tree.map(np.asarray, each)) for each in (state, server))
        at_clients = (list(map(struct, each)) for each in (clients, client_states))
        with self.runtime.installed():
            new, outcome, summaries, states = process.next(*at_server, *at_clients)
        fresh = self.program.client.initial_state
        return (
            restored(state, new),
            restored(like, outcome),
            np.stack(summaries),
            [restored(fresh, each) for each in states],
        )
