"""The state of a run, and the step from one round to the next."""

import collections
import functools
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg.config.run_config import RunConfig
from fedreg.data.clients import FederatedData
from fedreg.engine.backend import Backend, Launched, RoundOutput
from fedreg.engine.blame import Blame
from fedreg.engine.plan import Plan
from fedreg.engine.program.records import ServerState, Status, Summaries
from fedreg.errors import InputError
from fedreg.protocol import AdversarialModel, Context, Tensors, Tree
from fedreg.protocol.method_typos import misspellings
from fedreg.simulation import build
from fedreg.simulation.evaluation import Measurement, TestClients
from fedreg.simulation.metrics import round_counters, round_metrics
from fedreg.simulation.samples import SampleGenerator
from fedreg.simulation.sampling import answering, sample_cohort

ROUNDS_AHEAD = 8
"""How far the host may run ahead of the device. Each such round holds a copy of the weights."""


@dataclass(frozen=True)
class State:
    """All that a run keeps between rounds. `next` returns a new one, and keeps the old whole."""

    round: int
    weights: Tensors
    server: Tree
    aggregator: Tree
    clients: Mapping[str, Tree]
    """By id, the state of each client that keeps one and has trained."""
    counters: Mapping[str, int]


class Simulation:
    """One run, compiled. A worker drives it, and so does the public `Process`."""

    def __init__(
        self,
        config: RunConfig,
        backend: Backend,
        data: FederatedData,
        seed: int,
        on_part: Callable[[str], None] = lambda current: None,
    ) -> None:
        started = time.perf_counter()
        self.config, self.backend, self.data = config, backend, data
        self._seed = build.require_seed(seed)
        self._blame = Blame(config.labels, on_part)
        self.parts = parts = build.parts_of(config, backend, data.spec, self._seed, self._blame)
        self._weights, kinds = build.initial_weights(
            parts.model, self._blame, data.spec, config.run, seed
        )
        privacy = parts.aggregator.privacy()
        self.ctx = Context(
            xp=backend.xp,
            device=backend.device,
            round=backend.put(np.int32(0)),
            population=len(data.train),
            cohort_size=build.cohort_size(config.run, len(data.train)),
            data=data.spec,
            model=parts.model,
            kinds=kinds,
            grad=backend.grad,
            private=privacy is not None and privacy.noise_multiplier > 0,
        )
        self.training = build.CompiledRound(
            backend, self.ctx, parts, self._weights, data.train, seed, config.run
        )
        self._build_s = time.perf_counter() - started - self.training.engine.compile_s

    @functools.cached_property
    def client_ids(self) -> tuple[str, ...]:
        """The ids of the training clients."""
        assert self.data.train.ids is not None
        return tuple(self.data.train.ids.tolist())

    @property
    def compile_s(self) -> float:
        """Seconds spent so far in setting up and compiling for training."""
        return self._build_s + self.training.engine.compile_s

    @property
    def runtime(self) -> dict[str, Any]:
        """The device, precision, versions, execution mode and threads."""
        backend = self.backend
        return {"device": backend.device, **backend.describe(), **self.training.engine.describe()}

    @property
    def notes(self) -> list[str]:
        """What a reader of the results should know about the engine and the parts."""
        notes = list(self.training.engine.notes)
        for role in self.config.roles:
            with self.parts.blame(role, "notes"):
                part = self.parts.by_role.get(role) or self.config.parts[role].make()
                notes += [*part.notes(self.ctx), *misspellings(type(part))]
        if (offset := self.ctx.data.label_offset) and not self.config.parts["model"].is_built_in:
            notes.append(
                f"Warning: {offset:.17g} was taken off every label. If your model needs the labels "
                "themselves, as for a relative error, add ctx.data.label_offset to them."
            )
        return notes

    @functools.cached_property
    def generator(self) -> SampleGenerator:
        """The model's generator, compiled when it is first needed."""
        return SampleGenerator(self.training)

    def initialize(self) -> State:
        """Return the state before the first round."""
        weights, server, aggregator = self.training.program.initial_state
        return State(0, dict(weights), server, aggregator, {}, {})

    def next(
        self, state: State, client_ids: Iterable[str | int] | None = None
    ) -> tuple[State, dict[str, float]]:
        """Run one round, on a sampled cohort or on `client_ids`."""
        plan, absent = self.plan(state.round + 1, client_ids)
        return self.follow(state, plan, client_ids is not None, absent)

    def run(self, state: State, rounds: int) -> tuple[State, list[dict[str, float]]]:
        """Run some sampled rounds. An engine that can is not waited for between them."""
        engine, found = self.training.engine, []
        ahead = ServerState(state.weights, state.server, state.aggregator)
        launched: collections.deque[tuple[Plan, Launched, int]] = collections.deque()
        last = state.round + rounds
        for round in range(state.round + 1, last + 1):
            if not engine.is_deferred:
                state, metrics = self.next(state)
                found.append(metrics)
                continue
            plan, absent = self.plan(round, None)
            fresh = [self.training.program.client.initial_state] * len(plan.clients)
            launched.append((plan, latest := engine.launch(ahead, fresh, plan), absent))
            ahead = latest.state
            while len(launched) > (0 if round == last else ROUNDS_AHEAD):
                plan, oldest, absent = launched.popleft()
                state, metrics = self._after(state, plan, oldest.settle(), False, absent)
                found.append(metrics)
        return state, found

    def measure(self, state: State, samples: int, directions: Mapping[str, str]) -> Measurement:
        """Score the weights on the test data, or draw so many samples of a generator."""
        if self.data.test is None:
            return Measurement({})
        if isinstance(self.parts.model, AdversarialModel):
            return Measurement({}, self.generator.draw(state.weights, samples))
        return Measurement(self._test.scores(state.weights, directions))

    def plan(self, round: int, client_ids: Iterable[str | int] | None) -> tuple[Plan, int]:
        """Return a round's plan, and how many of its cohort don't answer."""
        options = self.config.run
        if client_ids is None:
            population, size = self.ctx.population, self.ctx.cohort_size
            poisson = options.sampling == "poisson"
            clients = sample_cohort(self._seed, round, population, size, poisson)
        else:
            clients = self._find(client_ids)
        answered = answering(self._seed, round, clients, options.client_dropout)
        return self.training.planner.plan(round, answered), len(clients) - len(answered)

    def follow(
        self, state: State, plan: Plan, chosen: bool, absent: int = 0
    ) -> tuple[State, dict[str, float]]:
        """Run a planned round. Its cohort is `chosen` if it wasn't sampled."""
        fresh = self.training.program.client.initial_state
        output = self.training.engine.round(
            ServerState(state.weights, state.server, state.aggregator),
            [state.clients.get(self.client_ids[client], fresh) for client in plan.clients.tolist()],
            plan,
        )
        return self._after(state, plan, output, chosen, absent)

    def _after(
        self, state: State, plan: Plan, output: RoundOutput, chosen: bool, absent: int
    ) -> tuple[State, dict[str, float]]:
        clients = state.clients
        if self.training.program.client.keeps_state and not output.rejected:
            ids = [self.client_ids[client] for client in plan.clients.tolist()]
            kept = np.flatnonzero(Summaries.of(output.summaries).status != Status.DROPPED).tolist()
            clients = {**clients, **{ids[member]: output.client_states[member] for member in kept}}
        counted = round_counters(self.training, plan, output, absent)
        counters = collections.Counter(state.counters)
        counters.update(counted, num_chosen_rounds=int(chosen))
        metrics = round_metrics(self.training, output, counted)
        return State(plan.round, *output.state, clients, dict(counters)), metrics

    def _find(self, client_ids: Iterable[str | int]) -> NDArray[Any]:
        if isinstance(client_ids, str):
            raise InputError(f"client_ids must be a list of ids, such as [{client_ids!r}].")
        ids = collections.Counter(str(id) for id in client_ids)
        for id, times in ids.items():
            if id not in self._index:
                raise InputError(f"No client has the id {id!r}. The ids are in process.client_ids.")
            if times > 1:
                raise InputError(f"The client {id!r} is in the cohort {times} times.")
        return np.sort(np.array([self._index[id] for id in ids], np.int64))

    @functools.cached_property
    def _index(self) -> dict[str, int]:
        return {id: index for index, id in enumerate(self.client_ids)}

    @functools.cached_property
    def _test(self) -> TestClients:
        arguments = self.config, self._weights, self.data, self._blame
        return TestClients(self.backend, self.ctx, *arguments)
