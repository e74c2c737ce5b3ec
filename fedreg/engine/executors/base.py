"""The base of the threaded and the vectorized engine, which runs the server's side of a round."""

import contextlib
import functools
import operator
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fedreg import tree
from fedreg.engine.backend import Backend, Engine, RoundOutput
from fedreg.engine.executors.cohort_updates import Collusion, cohort_of, empty_sum
from fedreg.engine.executors.reports import Outbox, Parcel, Reports, Trained
from fedreg.engine.executors.stacks import (
    DeviceStates,
    HostStates,
    Stack,
    TimedStack,
    nbytes,
    on_host,
)
from fedreg.engine.plan import ClientInputs, PhaseShape, Plan
from fedreg.engine.program import host_server
from fedreg.engine.program.arrivals import Arrivals
from fedreg.engine.program.framework import zeros_of
from fedreg.engine.program.records import Report, ServerState, Shared, Status, Sum, Summaries
from fedreg.engine.program.round import Program
from fedreg.engine.program.server import Proposal
from fedreg.protocol import Array, Broadcast, Cohort, Tensors, Tree

STATES_SHARE = 0.4
"""The most of a device's free memory that goes to clients' states, or to updates in flight."""
COHORT_COPIES = 6
"""An aggregator is taken to need so many times the memory of a cohort's updates."""
Received: TypeAlias = list[Sum] | Cohort | Arrivals
"""What the server's half of a round starts from."""


class ChunkEngine(Engine):
    """A round is two calls: `_train_clients`, which a subclass supplies, and then `_conclude`.

    Asynchronous rounds take the halves apart, as `dispatch_clients` and `serve_arrivals`. A
    deployment does so too, as `train_alone` and `serve_reports`.
    """

    has_stacks = False
    """Whether it has `device_stack`. If not, clients' states and whole cohorts use the host."""

    def __init__(self, backend: Backend, program: Program, phases: Sequence[PhaseShape]) -> None:
        self.backend, self.program, self.phases = backend, program, phases
        self.run_time_values = backend.put(program.parts.values)
        self._zero = backend.put(zeros_of(program.sum_spec))
        self._compiled: dict[Hashable, Callable[..., Tree]] = {}
        self._used: set[Hashable] = set()
        self._states, self._in_flight = HostStates(), HostStates()
        self._cohort_room: int | None = None
        """The most updates that the device holds at once, if it holds any stack."""
        self._open: Callable[..., Shared] = _as_they_are
        if not program.broadcasts_weights_only:
            self._open = self._build("open", program.open, np.int32(0), program.initial_state)

    def wait(self, arrays: Tree) -> None:
        """Return when the arrays have been computed."""

    def memory(self) -> int:
        """Return the bytes that one device has free. Only an engine with stacks is asked."""
        raise NotImplementedError

    def device_stack(self, spec: Tree, rows: int) -> Stack:
        """Return a `Stack` on the device."""
        raise NotImplementedError

    def compile_for_host(
        self, function: Callable[..., Tree], *arguments: Tree
    ) -> Callable[..., Tree]:
        """As `compile`, but for the CPU. It is for a cohort that the device has no room for."""
        return self.compile(function, *arguments)

    def dispatch_clients(
        self, state: ServerState, client_states: Sequence[Tree], plan: Plan
    ) -> list[Parcel]:
        """Train some clients that fetch the same weights, and keep what each of them sends."""
        trained = self._train_clients(self.opened(state, plan.round), client_states, plan)
        self._recycle(trained)
        reports = trained.reports
        assert isinstance(reports.updates, Outbox)
        each = zip(reports.summaries, reports.states, reports.updates.updates, strict=True)
        return [Parcel(*fields) for fields in each]

    def serve_arrivals(
        self,
        state: ServerState,
        plan: Plan,
        parcels: Sequence[Parcel],
        staleness: NDArray[Any],
        inputs: ClientInputs,
    ) -> RoundOutput:
        """Take the server's step on a buffer. The plan's clients are those that have arrived."""
        program = self.program
        summaries = np.zeros((len(parcels), *program.report_spec.summary.shape), np.float32)
        for place, parcel in enumerate(parcels):
            summaries[place] = parcel.summary
        updates = [self._in_flight.stacked([parcel.update], 1) for parcel in parcels]
        if program.client.attack.colludes:
            collusion = Collusion(self.backend, program, self._call, state.weights)
            updates = collusion.forged(plan, summaries, updates)
        status, weights, _, _ = Summaries.of(summaries)
        usable = np.flatnonzero(status == Status.USABLE)
        if not program.server.is_served(len(usable)):
            return RoundOutput(state, summaries, [], False, False, {})
        received: Received = Arrivals(
            [updates[place] for place in usable],
            weights[usable],
            plan.clients[usable].astype(np.int32),
            staleness[usable].astype(np.float32),
            tree.map(lambda each: each[usable], inputs),
        )
        if not len(usable):
            received = [empty_sum(program, self._call)]
        return self._served(self._call, state, received, plan, summaries, [])

    def opened(self, state: ServerState, round: int) -> Shared:
        """Return what a round's clients start from."""
        return self._open(np.int32(round), state)

    def train_alone(self, broadcast: Broadcast, state: Tree, plan: Plan) -> Report:
        """Train a plan's one client, whose server is elsewhere. The result is on the host."""
        shared = Shared(np.int32(plan.round), broadcast, self.program.initial_state.aggregator)
        reports = self._train_clients(shared, [state], plan).reports
        update = tree.map(lambda each: np.asarray(each)[0, ...], reports.updates.whole())
        return Report(reports.summaries[0], on_host(reports.states[0]), update)

    def serve_reports(self, state: ServerState, plan: Plan, sent: Sequence[Report]) -> RoundOutput:
        """End a round whose clients have trained elsewhere, and kept their states."""
        fresh = self.program.client.initial_state
        reports = self._reports([fresh] * len(sent))
        for place, report in enumerate(sent):
            reports.take([place], tree.map(lambda each: each[None], report._replace(state=fresh)))
        return self._conclude(state, plan, Trained(self.opened(state, plan.round), [], reports))

    def _train_clients(self, shared: Shared, states: Sequence[Any], plan: Plan) -> Trained:
        raise NotImplementedError

    def _recycle(self, trained: Trained) -> None:
        """Take back what the server's half of a round is done with."""

    def _allot(self, room: int, capacity: int, least: int = 1) -> tuple[int, int]:
        """Give states and whole cohorts their share of the device's free bytes.

        Return the bytes that are left, and a chunk's most clients: from `least` to `capacity`.
        """
        program, initial = self.program, self.program.client.initial_state
        if not self.has_stacks:
            return room, capacity

        def store(blank: Tree, held: int) -> HostStates:
            nonlocal room, capacity
            # What a round replaces and what takes its place both exist until the round has ended.
            # A caller of `process.run` also holds on to the state that it started from.
            wanted, size = 2 * (held + program.cohort_size) + capacity + 1, nbytes(blank)
            rows = min(wanted, int(STATES_SHARE * room) // size) if size else 0
            if rows < 4 * least:
                return HostStates()
            room, capacity = room - rows * size, min(capacity, rows // 2)
            return DeviceStates(self.device_stack(blank, rows), rows, capacity, blank)

        self._states = store(initial, program.ctx.population)
        if program.in_flight:
            self._in_flight = store(zeros_of(program.report_spec.update), program.in_flight)
        elif size := nbytes(program.report_spec.update):
            self._cohort_room = room // (COHORT_COPIES * size)
            room -= size * program.cohort_size if self._holds(program.cohort_size) else 0
        return room, capacity

    def _holds(self, updates: int) -> bool:
        return 0 < updates <= (self._cohort_room or 0)

    def _placement(self) -> dict[str, Any]:
        """Return, for the record, how much stays on the device."""
        program, found = self.program, dict[str, Any]()
        if program.client.keeps_state:
            found["states_on_device"] = min(self._states.rows, program.ctx.population)
        if program.in_flight:
            found["updates_on_device"] = min(self._in_flight.rows, program.in_flight)
        elif program.report_spec.update:
            found["cohort_on_device"] = self._holds(program.cohort_size)
        return found

    def _reports(self, states: Sequence[Any]) -> Reports:
        spec, count = self.program.report_spec.update, len(states)
        if self.program.in_flight:
            return Reports(self.program, self._states, states, Outbox(self._in_flight, count))
        if not self._holds(count):
            return Reports(self.program, self._states, states, Stack(spec, count))
        with self._first_use(("stack", count)):
            stack = TimedStack(self.device_stack(spec, count), count, self._first_use)
        return Reports(self.program, self._states, states, stack)

    def _rehearse(
        self, clients: int, capacity: int, run: Callable[[Shared, Tree], tuple[Sum, Report]]
    ) -> None:
        """Run a chunk of made-up clients. A first call sets much up, which is no round's time."""
        program = self.program
        reports = self._reports([program.client.initial_state] * clients)
        shared = self.opened(program.initial_state, 1)
        total, report = run(shared, reports.states_of(range(clients), capacity))
        reports.take(range(clients), report)
        self.wait((total, report))

    def _conclude(self, state: ServerState, plan: Plan, trained: Trained) -> RoundOutput:
        program, reports = self.program, trained.reports
        summaries, updates = reports.summaries, reports.updates
        is_spilt = self._cohort_room is not None and not self._holds(len(summaries))
        call = self._call_on_host if is_spilt else self._call
        collusion = Collusion(self.backend, program, call, state.weights)
        if program.client.attack.colludes:
            collusion.forge(plan, summaries, updates)
        usable = Summaries.of(summaries).status == Status.USABLE
        if not program.server.is_served(int(usable.sum())):
            return RoundOutput(state, summaries, reports.states, False, False, {})
        received: Received = trained.sums
        if not program.sums:
            received = cohort_of(plan, summaries, updates, usable)
        elif not program.client.streams:
            received = [collusion.sum(trained.shared, plan, summaries, updates)]
        stacked = None
        if program.sums and program.client.channels.has_stacks:
            stacked = cohort_of(plan, summaries, updates, usable)
        return self._served(call, state, received, plan, summaries, reports.states, stacked)

    def _served(
        self,
        call: Callable[..., Tree],
        state: ServerState,
        received: Received,
        plan: Plan,
        summaries: NDArray[Any],
        client_states: Sequence[Tree],
        stacked: Cohort | None = None,
    ) -> RoundOutput:
        program = self.program
        if isinstance(received, Cohort) and program.server.is_on_host:
            new, sound, metrics = host_server.served(
                program.ctx, program.parts, state, plan, received, summaries, program.metric_names
            )
            new = with_frozen(new._replace(weights=self.backend.put(new.weights)), state)
        else:
            new, sound, metrics = self._serve(call, state, received, plan, stacked)
        self.wait(new)
        new, served, rejected = self.program.server.accept(state, new, True, bool(sound))
        values = {name: float(value) for name, value in metrics.items()}
        return RoundOutput(new, summaries, client_states, served, rejected, values)

    def _serve(
        self,
        call: Callable[..., Tree],
        state: ServerState,
        received: Received,
        plan: Plan,
        stacked: Cohort | None = None,
    ) -> tuple[ServerState, Array, Tensors]:
        program, server, round = self.program, self.program.server, np.int32(plan.round)

        def apply(
            round: Array, state: ServerState, received: Any, noise: Tensors, *more: Tree
        ) -> Tree:
            staleness = None
            if isinstance(received, Arrivals):
                received, staleness = program.gather(round, state, received), received.staleness
            elif program.sums:
                received = functools.reduce(merge, received)
            proposal = server.apply(round, state, received, noise, staleness, *more)
            if server.phases:
                return proposal
            return server.changing(proposal.state), server.is_sound(proposal), proposal.metrics

        size = len(received if isinstance(received, list) else received.clients)
        key = "apply", type(received), size, stacked and len(stacked.clients)
        result = call(key, apply, round, state, received, plan.noise, stacked, plan.server_work)
        if not server.phases:
            changed, sound, metrics = result
            return with_frozen(changed, state), sound, metrics
        proposal: Proposal = result
        metrics = dict(proposal.metrics)
        for phase, batches in enumerate(plan.server_batches):
            step = functools.partial(server.step, phase)
            for batch in batches:
                arguments = round, proposal._replace(metrics={}), batch, plan.server_work
                proposal = self._call(phase, step, *arguments)
                metrics.update(proposal.metrics)
        sound = self._call("is_sound", server.is_sound, proposal._replace(metrics={}))
        return proposal.state, sound, metrics

    def _call(
        self, key: Hashable, function: Callable[..., Tree], *arguments: Tree, on_host: bool = False
    ) -> Tree:
        """Call a function that is compiled once for each key. The key must settle the shapes."""
        if key not in self._compiled:
            self.wait(arguments)
            with self._first_use(key):
                self._compiled[key] = self._build(key, function, *arguments, on_host=on_host)
                if self.backend.device == "gpu":  # The first call loads the kernels.
                    self.wait(self._compiled[key](*arguments))
        return self._compiled[key](*arguments)

    def _call_on_host(self, key: Hashable, function: Callable[..., Tree], *arguments: Tree) -> Tree:
        return self._call((key, "host"), function, *arguments, on_host=True)

    def _build(
        self, key: Hashable, function: Callable[..., Tree], *arguments: Tree, on_host: bool = False
    ) -> Callable[..., Tree]:
        compile, values = self.compile_for_host if on_host else self.compile, self.run_time_values
        taking = self.program.parts.taking_values(function)
        built = self.program.builds.once(
            key, arguments, lambda: compile(taking, values, *arguments)
        )
        return functools.partial(built, values)

    @contextlib.contextmanager
    def _first_use(self, key: Hashable) -> Iterator[None]:
        """Count the block as compiling, the first time that it has this key."""
        started = time.perf_counter()
        yield
        if key not in self._used:
            self._used.add(key)
            self.compile_s += time.perf_counter() - started


def with_frozen(changed: ServerState, old: ServerState) -> ServerState:
    """Return the result of `ServerProgram.changing` with the very arrays that it left out."""
    return changed._replace(weights={**old.weights, **changed.weights})


def _as_they_are(round: Array, state: ServerState) -> Shared:
    # Compiled, this would copy the weights.
    return Shared(round, Broadcast(state.weights), state.aggregator)


def merge(one: Sum, other: Sum) -> Sum:
    """Return the sum of two sums."""
    merged: Sum = tree.map(operator.add, one, other)
    return merged
