"""The state of a run, and the step from one round to the next."""

import collections
import functools
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg.config.run_config import RunConfig
from fedreg.data.clients import FederatedData
from fedreg.engine.backend import Backend, Launched, RoundOutput
from fedreg.engine.blame import Blame
from fedreg.engine.executors.base import CompiledEngine
from fedreg.engine.executors.client_states import on_host
from fedreg.engine.executors.slot_packing import unpacked
from fedreg.engine.executors.vectorized import VectorEngine
from fedreg.engine.plan import Plan
from fedreg.engine.program.records import ServerState, Status, Summaries
from fedreg.errors import InputError, NotOnBackend
from fedreg.protocol import AdversarialModel, Context
from fedreg.protocol.arrays_option import digest
from fedreg.protocol.method_typos import misspellings
from fedreg.simulation import build, class_weights
from fedreg.simulation.batching import tiny_batch_notes
from fedreg.simulation.evaluation import Evaluator, Measurement
from fedreg.simulation.metrics import round_counters, round_metrics
from fedreg.simulation.personal import unused_weights_notes
from fedreg.simulation.samples import SampleGenerator
from fedreg.simulation.sampling import answering, sample_cohort
from fedreg.simulation.sharing import SharedPrograms
from fedreg.simulation.state import State, client_states
from fedreg.simulation.weight_kinds import frozen_notes, local_notes

ROUNDS_AHEAD = 8
"""How far the host may run ahead of the device. Each such round holds a copy of the weights."""
LIKELY_COHORTS = 32


class Simulation:
    """One run, compiled. A worker drives it, and so does the public `Process`."""

    def __init__(
        self,
        config: RunConfig,
        backend: Backend,
        data: FederatedData,
        seed: int,
        on_part: Callable[[str], None] = lambda current: None,
        shared: SharedPrograms | None = None,
    ) -> None:
        """With `shared`, it uses what earlier runs have compiled, and adds its own."""
        started = time.perf_counter()
        if config.run.class_weight:
            data = replace(data, train=class_weights.balanced(data.train, data.spec.classes))
        self.config, self.backend, self.data = config, backend, data
        self._seed = build.require_seed(seed)
        self._blame = Blame(config.labels, on_part)
        self.parts = parts = build.parts_of(config, backend, data.spec, self._seed, self._blame)
        self._weights, kinds, self._init_notes = build.initial_weights(
            parts.model, self._blame, data.spec, config.run, seed
        )
        precision = config.run.precision
        if precision != "float32" and config.run.execution == "eager":
            raise NotOnBackend(f"execution=eager has only float32, not precision={precision}.")
        if precision not in (offered := backend.precisions(parts.model)):
            raise NotOnBackend(
                f"The {config.backend} back end can't train {config.labels['model']} with "
                f"precision={precision} on a {backend.device.upper()}. "
                f"It has {' and '.join(offered)}."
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
            precision=precision,
        )
        self._builder = build.RoundBuilder(backend, config, self._weights, self._seed, shared)
        self.training = self._builder.build(
            self.ctx, parts, data.train, seed, self._likely_cohorts()
        )
        self._build_s = time.perf_counter() - started - self.training.engine.compile_s

    @functools.cached_property
    def client_ids(self) -> tuple[str, ...]:
        """The ids of the training clients."""
        assert self.data.train.ids is not None
        return tuple(self.data.train.ids.tolist())

    @functools.cached_property
    def frozen_hash(self) -> str | None:
        """A hash of the frozen weights, if there are any."""
        frozen = self.ctx.select(self._weights, "frozen")
        return digest(frozen) if frozen else None

    @property
    def compile_s(self) -> float:
        """Seconds spent so far in setting up and compiling for training."""
        return self._build_s + self.training.engine.compile_s

    @property
    def shared_compile_s(self) -> float:
        """Seconds that earlier runs have spent on what this one trains with."""
        return self.training.program.builds.saved_s

    @property
    def plans_ahead(self) -> bool:
        """Whether `advance` is faster with many rounds at a time."""
        engine = self.training.engine
        return engine.is_deferred or isinstance(engine, VectorEngine)

    @property
    def runtime(self) -> dict[str, Any]:
        """The device, precision, versions, execution mode and threads."""
        backend = self.backend
        found = {"device": backend.device, **backend.describe(), **self.training.engine.describe()}
        if self.ctx.precision != "float32":
            found["precision"] = self.ctx.precision
        return found

    @property
    def notes(self) -> list[str]:
        """What a reader of the results should know about the engine and the parts."""
        notes = [*self.backend.start_notes, *self.training.engine.notes]
        if self.config.run.execution == "eager":
            notes.append("Warning: it ran uncompiled, so its times say nothing of its speed.")
        for role in self.config.roles:
            with self.parts.blame(role, "notes"):
                part = self.parts.by_role.get(role) or self.config.parts[role].make()
                notes += [*part.notes(self.ctx), *misspellings(type(part))]
        if (offset := self.ctx.data.label_offset) and not self.config.parts["model"].is_built_in:
            notes.append(
                f"Warning: {offset:.17g} was taken off every label. If your model needs the labels "
                "themselves, as for a relative error, add ctx.data.label_offset to them."
            )
        notes += local_notes(self.ctx.kinds, self.config.run.local)
        notes += [*frozen_notes(self.ctx.kinds, self._weights), *self._init_notes]
        if self.ctx.select(self.ctx.kinds, "statistic", "local-statistic"):
            notes += tiny_batch_notes(self.training.planner.shapes, self.config.run.drop_last)
        if self.config.run.class_weight:
            notes += class_weights.bypass_notes(self.parts.model)
        if (
            "evaluation" in self.config.parts
            and self.data.test
            and self.data.tested != "other clients"
        ):
            is_personal = self.config.scored_model == "personal"
            notes += unused_weights_notes(self.training.program, self._builder, is_personal)
        return notes

    @functools.cached_property
    def evaluator(self) -> Evaluator:
        """The evaluation of a task with labels."""
        return Evaluator(self._builder, self.training, self.config, self.data, self._blame)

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
        """Run some sampled rounds."""
        found = []
        for state, metrics in self.advance(state, rounds):  # noqa: B007, B020
            found.append(metrics)
        return state, found

    def advance(self, state: State, rounds: int) -> Iterator[tuple[State, dict[str, float]]]:
        """Yield some sampled rounds' results. An engine that can is not waited for between them."""
        engine, last = self.training.engine, state.round + rounds
        plans = self._plans(range(state.round + 1, last + 1))
        if not engine.is_deferred:
            for plan, absent in plans:
                state, metrics = self.follow(state, plan, False, absent)
                yield state, metrics
            return
        ahead = ServerState(state.weights, state.server, state.aggregator)
        launched: collections.deque[tuple[Plan, Launched, int]] = collections.deque()
        for plan, absent in plans:
            fresh = [self.training.program.client.initial_state] * len(plan.clients)
            latest, most = engine.launch(ahead, fresh, plan), ROUNDS_AHEAD * (plan.round < last)
            launched.append((unpacked(plan), latest, absent))
            ahead = latest.state
            while len(launched) > most:
                plan, oldest, absent = launched.popleft()
                state, metrics = self._after(state, plan, oldest.settle(), False, absent)
                yield state, metrics

    def measure(
        self, state: State, samples: int, directions: Mapping[str, str], is_thorough: bool = False
    ) -> Measurement:
        """Score a state on the test data, as `Evaluator` does, or draw a generator's samples."""
        if self.data.test is None:
            return Measurement({})
        if isinstance(self.parts.model, AdversarialModel):
            return Measurement({}, self.generator.draw(state.weights, samples))
        return self.evaluator.measure(state, directions, is_thorough)

    def plan(self, round: int, client_ids: Iterable[str | int] | None) -> tuple[Plan, int]:
        """Return a round's plan, and how many of its cohort don't answer."""
        clients = self._cohort(self._seed, round) if client_ids is None else self._find(client_ids)
        answered = answering(self._seed, round, clients, self.config.run.client_dropout)
        return self.training.planner.plan(round, answered), len(clients) - len(answered)

    def follow(
        self, state: State, plan: Plan, chosen: bool, absent: int = 0
    ) -> tuple[State, dict[str, float]]:
        """Run a planned round. Its cohort is `chosen` if it wasn't sampled."""
        engine, client = self.training.engine, self.training.program.client
        states = [client.initial_state] * len(plan.clients)
        if client.keeps_state:
            held = client_states(state)
            states = [held.get(id, client.initial_state) for id in self._ids(plan)]
        if not isinstance(engine, CompiledEngine):
            states = list(map(on_host, states))
        output = engine.round(
            ServerState(state.weights, state.server, state.aggregator), states, plan
        )
        return self._after(state, plan, output, chosen, absent)

    def _after(
        self, state: State, plan: Plan, output: RoundOutput, chosen: bool, absent: int
    ) -> tuple[State, dict[str, float]]:
        clients: Any = client_states(state)
        if self.training.program.client.keeps_state and not output.rejected:
            ids = self._ids(plan)
            kept = np.flatnonzero(Summaries.of(output.summaries).status != Status.DROPPED).tolist()
            clients = clients.updated(
                {ids[member]: output.client_states[member] for member in kept}
            )
        counted = round_counters(self.training, plan, output, absent)
        counters = collections.Counter(state.counters)
        counters.update(counted, num_chosen_rounds=int(chosen))
        metrics = round_metrics(self.training, output, counted)
        return State(plan.round, *output.state, clients, dict(counters)), metrics

    def _plans(self, rounds: range) -> Iterator[tuple[Plan, int]]:
        """Yield what `plan` gives. For a vectorized engine, a thread packs the next meanwhile."""
        engine = self.training.engine
        if not isinstance(engine, VectorEngine) or not rounds:
            yield from (self.plan(round, None) for round in rounds)
            return

        def packed(round: int) -> tuple[Plan, int]:
            plan, absent = self.plan(round, None)
            return engine.pack_ahead(plan), absent

        with ThreadPoolExecutor(1, thread_name_prefix="fedreg-planner") as planner:
            current = packed(rounds[0])
            for round in rounds[1:]:
                following = planner.submit(packed, round)
                yield current
                current = following.result()
        yield current

    def _cohort(self, seed: int, round: int) -> NDArray[Any]:
        poisson = self.config.run.sampling == "poisson"
        return sample_cohort(seed, round, self.ctx.population, self.ctx.cohort_size, poisson)

    def _likely_cohorts(self) -> list[NDArray[Any]]:
        """Return cohorts such as the run will have. They are alike for all seeds."""
        dropout = self.config.run.client_dropout
        return [answering(0, n, self._cohort(0, n), dropout) for n in range(LIKELY_COHORTS)]

    def _ids(self, plan: Plan) -> list[str]:
        return [self.client_ids[client] for client in plan.clients.tolist()]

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
