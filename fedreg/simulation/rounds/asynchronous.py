"""Asynchronous rounds, in which the server steps whenever its buffer is full.

When a client will arrive is known before it trains. So a round first plays its events on the clock,
and then trains all who started during it together, since they have fetched the same weights.
"""

import collections
import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg.engine.executors.base import ChunkEngine
from fedreg.engine.executors.reports import Parcel
from fedreg.engine.program.records import ServerState
from fedreg.errors import InputError, NotOnBackend
from fedreg.simulation.rounds.bookkeeping import Turnout, concluded
from fedreg.simulation.rounds.clock import later
from fedreg.simulation.rounds.selection import Call, Selection
from fedreg.simulation.state import ClientStates, Flight, State, client_states, server_state
from fedreg.streams import Streams

PATIENCE = 100
"""A round gives up on a full buffer after so many absent clients for each place in it."""


@dataclass
class _Events:
    """What happens during one round."""

    now: float
    in_flight: list[Flight]
    """A heap, with the next to land on top."""
    streams: Streams
    turns: collections.Counter[int] = field(default_factory=collections.Counter)
    """How many times each client has started, and will answer."""
    calls: list[Call] = field(default_factory=list)
    started: list[Flight] = field(default_factory=list)
    arrived: list[Flight] = field(default_factory=list)
    absent: list[Flight] = field(default_factory=list)


class AsynchronousRounds:
    """Advances a run's state."""

    plans_ahead = False

    def __init__(self, selection: Selection, ids: Sequence[str]) -> None:
        self._selection, self._ids = selection, ids
        self._program, self._planner, engine = selection.training
        if not isinstance(engine, ChunkEngine):
            raise NotOnBackend("This back end has no asynchronous rounds.")
        self._engine = engine

    def next(self, state: State, clients: NDArray[Any] | None) -> tuple[State, dict[str, float]]:
        """Run until the buffer is full, and take the server's step."""
        if clients is not None:
            raise InputError("An asynchronous round has no cohort: leave out client_ids.")
        round, server = state.round + 1, server_state(state)
        events = self._play(state, round)
        parcels, kept = self._train(server, client_states(state), events, round)
        arrived = events.arrived
        plan = self._planner.plan(round, np.array([each.client for each in arrived], np.int64))
        staleness = np.array([round - each.round for each in arrived], np.int64)
        inputs = self._planner.arrival_inputs(round, plan.clients)
        sent = [each.parcel or parcels[each.key] for each in arrived]
        output = self._engine.serve_arrivals(server, plan, sent, staleness, inputs)
        is_timed = self._selection.clock.is_running
        turnout = Turnout(
            calls=events.calls,
            absent=np.array([each.client for each in events.absent], np.int64),
            late=sum(each.is_late for each in events.absent),
            seconds=np.array([each.seconds * is_timed for each in arrived]),
            ended_s=events.now,
            staleness=staleness,
            in_flight=tuple(
                replace(each, parcel=parcels[each.key])
                if each.answers and not each.parcel
                else each
                for each in sorted(events.in_flight)
            ),
        )
        return concluded(self._selection, state, kept, plan, output, turnout)

    def advance(self, state: State, rounds: int) -> Iterator[tuple[State, dict[str, float]]]:
        """Yield some rounds' results."""
        for _ in range(rounds):
            state, metrics = self.next(state, None)
            yield state, metrics

    def _play(self, state: State, round: int) -> _Events:
        """The arrival that fills the buffer is replaced in the next round, after the step."""
        events = _Events(state.simulated_s, list(state.in_flight), Streams(self._selection.seed))
        size = self._program.cohort_size
        while len(events.arrived) < size and len(events.absent) < PATIENCE * size:
            self._fill(state, round, events)
            landed = heapq.heappop(events.in_flight)
            events.now = landed.due
            (events.arrived if landed.answers else events.absent).append(landed)
        return events

    def _fill(self, state: State, round: int, events: _Events) -> None:
        """Start idle clients until enough are at work."""
        selection, clock, turns = self._selection, self._selection.clock, events.turns
        busy = np.array(sorted([each.client for each in events.in_flight]), np.int64)
        count = self._program.in_flight - len(busy)
        now = events.now * clock.is_running
        events.streams.turn = len(events.calls)
        call = selection.sampled(state, events.streams, round, count, now, busy)
        events.calls.append(call)
        seconds = call.seconds if clock.is_running else np.ones(len(call.clients))
        for place, client in enumerate(call.clients.tolist()):
            due = later(events.now, call.poll.seconds + clock.wait(seconds[place : place + 1]))
            is_late, answers = bool(call.is_late[place]), bool(call.answers[place])
            flight = Flight(
                due, client, round, turns[client], float(seconds[place]), is_late, answers
            )
            turns[client] += answers
            heapq.heappush(events.in_flight, flight)
            events.started.append(flight)

    def _train(
        self, server: ServerState, held: ClientStates, events: _Events, round: int
    ) -> tuple[dict[Any, Parcel], ClientStates]:
        """Return the parcels of those who have started, and the states of those who have arrived.

        A client that starts again within the round trains in a later turn, from its new state.
        """
        client, parcels = self._program.client, dict[Any, Parcel]()

        def landed(held: ClientStates, flights: Sequence[Flight]) -> ClientStates:
            if not client.keeps_state:
                return held
            sent = {self._ids[f.client]: f.parcel or parcels[f.key] for f in flights}
            return held.updated({k: p.state for k, p in sent.items() if not p.is_dropped})

        held = landed(held, [each for each in events.arrived if each.round < round])
        working = sorted((each for each in events.started if each.answers), key=lambda f: f.client)
        for turn in range(1 + max((each.turn for each in working), default=-1)):
            flights = [each for each in working if each.turn == turn]
            plan = self._planner.plan(round, np.array([each.client for each in flights]), turn)
            states = [held.get(self._ids[each.client], client.initial_state) for each in flights]
            trained = self._engine.dispatch_clients(server, states, plan)
            parcels |= {each.key: parcel for each, parcel in zip(flights, trained, strict=True)}
            held = landed(held, [f for f in events.arrived if (f.round, f.turn) == (round, turn)])
        return parcels, held
