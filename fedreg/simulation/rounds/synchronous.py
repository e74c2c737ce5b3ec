"""Synchronous rounds, in which the server waits for a whole cohort."""

import collections
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedreg.engine.backend import RoundOutput
from fedreg.engine.executors.base import ChunkEngine
from fedreg.engine.executors.slots import unpacked
from fedreg.engine.executors.stacks import on_host
from fedreg.engine.executors.vectorized import Launched, VectorEngine
from fedreg.engine.plan import Plan
from fedreg.engine.program import host_server
from fedreg.engine.program.records import Status, Summaries
from fedreg.errors import NotOnBackend
from fedreg.simulation.rounds.bookkeeping import Turnout, concluded
from fedreg.simulation.rounds.clock import later
from fedreg.simulation.rounds.selection import Call, Selection
from fedreg.simulation.state import State, client_states, server_state
from fedreg.streams import Streams

ROUNDS_AHEAD = 8
"""How far the host may run ahead of the device. Each such round holds a copy of the weights."""


class Planned(NamedTuple):
    """A round that is about to run. Its plan has those of the call's clients that answer."""

    plan: Plan
    call: Call
    is_chosen: bool


class SynchronousRounds:
    """Advances a run's state."""

    def __init__(self, selection: Selection, ids: Sequence[str]) -> None:
        self._selection, self._ids = selection, ids
        self._program, self._planner, self._engine = selection.training
        self.plans_ahead = isinstance(self._engine, VectorEngine) and selection.sampling.is_blind
        """Whether `advance` is faster with many rounds at a time."""

    def next(self, state: State, clients: NDArray[Any] | None) -> tuple[State, dict[str, float]]:
        """Run one round, on a sampled cohort or on `clients`."""
        return self.follow(state, self.plan(state, state.round + 1, clients))

    def advance(self, state: State, rounds: int) -> Iterator[tuple[State, dict[str, float]]]:
        """Yield some sampled rounds' results. An engine that can is not waited for between them."""
        engine = self._engine
        if not (isinstance(engine, VectorEngine) and self.plans_ahead and rounds > 0):
            for _ in range(rounds):
                state, metrics = self.next(state, None)
                yield state, metrics
            return
        last = state.round + rounds
        plans = self._packed(engine, range(state.round + 1, last + 1))
        if not engine.is_deferred:
            for planned in plans:
                state, metrics = self.follow(state, planned)
                yield state, metrics
            return
        ahead = server_state(state)
        launched: collections.deque[tuple[Planned, Launched]] = collections.deque()
        for plan, call, _ in plans:
            fresh = [self._program.client.initial_state] * len(plan.clients)
            latest = engine.launch(ahead, fresh, plan)
            launched.append((Planned(unpacked(plan), call, False), latest))
            ahead = latest.state
            while len(launched) > ROUNDS_AHEAD * (plan.round < last):
                planned, oldest = launched.popleft()
                state, metrics = self._after(state, planned, oldest.settle())
                yield state, metrics

    def plan(self, state: State, round: int, clients: NDArray[Any] | None = None) -> Planned:
        """Plan a round, on a cohort that is sampled from the state before it, or on `clients`."""
        selection, count = self._selection, self._program.cohort_size
        streams = Streams(selection.seed)
        if clients is None:
            call = selection.sampled(state, streams, round, count, state.simulated_s)
        else:
            call = selection.chosen(streams, round, clients)
        plan = self._planner.plan(round, call.clients[call.answers])
        return Planned(plan, call, clients is not None)

    def plan_ahead(self, round: int) -> Planned:
        """Plan any round of a run whose sampler looks at nothing."""
        blank = State(0, {}, (), (), {}, {}, sampler=self._selection.sampling.initial_state)
        return self.plan(blank, round)

    def follow(self, state: State, planned: Planned) -> tuple[State, dict[str, float]]:
        """Run a planned round."""
        client, plan = self._program.client, planned.plan
        states = [client.initial_state] * len(plan.clients)
        if client.keeps_state:
            held = client_states(state)
            states = [held.get(self._ids[c], client.initial_state) for c in plan.clients.tolist()]
        if not isinstance(self._engine, ChunkEngine):
            states = list(map(on_host, states))
        server, plan = host_server.instructed(
            self._program.ctx, self._program.parts, server_state(state), plan, planned.call.clients
        )
        output = self._engine.round(server, states, plan)
        if self._selection.clock.is_running and any(plan.memos.sizes()):
            raise NotOnBackend(
                "Its server and clients exchange arrays beside the weights, which the simulated "
                "clock can't time. Leave out devices."
            )
        return self._after(state, planned._replace(plan=plan), output)

    def _after(
        self, state: State, planned: Planned, output: RoundOutput
    ) -> tuple[State, dict[str, float]]:
        (plan, call, is_chosen), clients = planned, client_states(state)
        if self._program.client.keeps_state and not output.rejected:
            kept = np.flatnonzero(Summaries.of(output.summaries).status != Status.DROPPED).tolist()
            clients = clients.updated(
                {self._ids[plan.clients[member]]: output.client_states[member] for member in kept}
            )
        turnout = Turnout(
            calls=[call],
            absent=call.clients[~call.answers],
            late=int(call.is_late.sum()),
            seconds=call.seconds[call.answers],
            ended_s=later(
                state.simulated_s, call.poll.seconds + self._selection.clock.wait(call.seconds)
            ),
            is_chosen=is_chosen,
        )
        return concluded(self._selection, state, clients, plan, output, turnout)

    def _packed(self, engine: VectorEngine, rounds: range) -> Iterator[Planned]:
        """Yield the plans of one or more rounds, while a thread packs the next."""

        def packed(round: int) -> Planned:
            planned = self.plan_ahead(round)
            return planned._replace(plan=engine.pack_ahead(planned.plan))

        with ThreadPoolExecutor(1, thread_name_prefix="fedreg-planner") as planner:
            current = packed(rounds[0])
            for round in rounds[1:]:
                following = planner.submit(packed, round)
                yield current
                current = following.result()
        yield current
