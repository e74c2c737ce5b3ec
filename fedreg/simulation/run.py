"""One run, put together: its parts, its compiled round, what drives that, and its evaluation."""

import collections
import functools
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg.config.run_config import RunConfig
from fedreg.data.federated import FederatedData
from fedreg.engine.backend import Backend
from fedreg.engine.blame import Blame
from fedreg.engine.executors.stacks import nbytes
from fedreg.errors import InputError, NotOnBackend
from fedreg.notes import warning
from fedreg.protocol import DataSpec, HostClient, Model, Tensors, Tree
from fedreg.protocol.option_types import digest
from fedreg.simulation.privacy.accounting import as_scores
from fedreg.simulation.privacy.guarantee import require_sampler_for_states, target_rounds
from fedreg.simulation.privacy.rows import RowLedger
from fedreg.simulation.privacy.seeds import Seeds
from fedreg.simulation.rounds.asynchronous import AsynchronousRounds
from fedreg.simulation.rounds.clock import Clock, Devices, devices_of
from fedreg.simulation.rounds.polling import Poller
from fedreg.simulation.rounds.sampling import Sampling
from fedreg.simulation.rounds.selection import Selection, drops_out
from fedreg.simulation.rounds.synchronous import SynchronousRounds
from fedreg.simulation.rounds.traffic import Traffic
from fedreg.simulation.scoring.evaluation import Evaluator, Measurement
from fedreg.simulation.scoring.personal import own_weights, unused_weights_notes
from fedreg.simulation.scoring.samples import SampleGenerator
from fedreg.simulation.setup import build, obstacles
from fedreg.simulation.setup.adoption import adopted_model, adoption
from fedreg.simulation.setup.client_settings import Settings, settings_notes
from fedreg.simulation.setup.layouts import Federation
from fedreg.simulation.setup.population import with_columns
from fedreg.simulation.setup.sharing import SharedPrograms
from fedreg.simulation.setup.weight_kinds import (
    Start,
    frozen_notes,
    initial_weights,
    local_notes,
)
from fedreg.simulation.state import State, server_state
from fedreg.streams import Purpose, Streams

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
        devices: Devices | None = None,
        seeds: Seeds | None = None,
        beside_personal: bool = False,
        settings: Settings | None = None,
        is_deployed: bool = False,
    ) -> None:
        """With `shared`, it uses what earlier runs have compiled, and adds its own.

        `devices` are the run's, if they have been read already. Without `seeds`, the cohorts and
        the noise follow from `seed`. `beside_personal` is as in `Evaluator`, and `settings` are the
        clients' own. One that `is_deployed` is only a real federation's server, or one client.
        """
        started = time.perf_counter()
        data, self._settings = with_columns(config, data, seed), settings or {}
        self.config, self.backend, self.data = config, backend, data
        seeds, self._beside_personal = seeds or Seeds(seed, seed), beside_personal
        assert data.train.ids is not None
        devices = devices or devices_of(config.run, data.train.ids, seed)
        self._blame = Blame(config.labels, on_part)
        self._adoption = adoption(config, backend, data, seed, self._blame, shared)
        # Each client's noise is set once its steps are known.
        noise = [each.noise_option for each in config.private.values() if each.unit == "row"]
        differing = sorted({*self._settings, *noise})
        self.parts = parts = build.parts_of(
            config, backend, self._adoption.parts, self._blame, differing
        )
        parts.are_apart = is_deployed
        first = functools.partial(_initial_weights, config, backend, data.spec, self._blame)
        self._weights, kinds, self._setup_notes = first(seed, parts.model)
        with self._blame("model", "check_rows"):
            for split in filter(None, (data.train, data.test, data.server)):
                parts.model.check_rows(split.columns)
        privacy = next((each for each in parts.private.values() if each.unit == "client"), None)
        options, federation = config.run, None
        at_work = build.cohort_size(options, len(data.train)) if options.mode == "federated" else 1
        if data.federation is not None:
            federation = Federation(data.federation, build.cohort_size(options, data.population))
        cohort = parts["buffer"].buffer_size if parts["buffer"] else at_work
        answering = 1 if parts["buffer"] else 1 - options.client_dropout
        self.ctx = replace(
            build.context_of(backend, parts.model, kinds, data.spec, len(data.train)),
            cohort_size=cohort,
            private=privacy is not None and privacy.noise_multiplier > 0,
            precision=config.run.precision,
            asynchronous=config.is_asynchronous,
            expected_answers=None if options.deadline else cohort * answering,
            shapes={name: each.shape for name, each in self._weights.items()},
            averages=bool(getattr(parts.aggregator, "averages", False)),
            loss=parts["loss"],
            has_host_clients=isinstance(parts.client_update, HostClient),
            other_weights=functools.partial(_other_weights, first, seed),
        )
        obstacles.require_none(config, backend, parts, self.ctx, data)
        self._builder = build.RoundBuilder(
            backend, config, self._weights, seed, shared, seeds.noise, data.server
        )
        with self._blame("sampling", "its constructor"):
            sampler = config.parts["sampling"].make()
        self.sampling = Sampling(sampler, self._blame, np.diff(data.train.offsets))
        likely, in_flight = self._likely_cohorts(), at_work if parts["buffer"] else 0
        self.training = self._builder.build(
            self.ctx,
            parts,
            data.train,
            seed,
            likely,
            in_flight=in_flight,
            federation=federation,
            settings=self._settings,
        )
        if privacy and not self.training.program.update_spec:
            raise NotOnBackend("Its clients send nothing, so there is nothing to make private.")
        if self.ctx.private and self.training.program.client.keeps_state:
            require_sampler_for_states(config)
        self.clock = Clock(devices, config.run.deadline)
        self._poller = Poller(self._builder, self.training, data.train, self._blame)
        program, planner, _ = self.training
        obstacles.require_none_for_any(planner.population, parts, self.ctx)
        self._setup_notes += obstacles.short_phase_notes(planner.layouts, len(data.train))
        self.traffic = Traffic(backend, program, planner.population, options.mode == "federated")
        selection = Selection(
            self.training,
            self.sampling,
            self.clock,
            self.traffic,
            self._poller,
            seeds.cohorts,
            config.run.client_dropout,
        )
        rounds = AsynchronousRounds if parts["buffer"] else SynchronousRounds
        self.driver = rounds(selection, self.client_ids)
        self._build_s = time.perf_counter() - started - self.training.engine.compile_s
        self.ledger = RowLedger(self.training) if parts.protects("row") else None
        if self.ledger and self.ledger.has_targets and not is_deployed:
            planned = target_rounds(config, parts.private["client_update"])
            self.ledger.meet_targets(dict(enumerate(self._visits_within(planned))), planned)

    @functools.cached_property
    def client_ids(self) -> tuple[str, ...]:
        """The ids of the training clients."""
        assert self.data.train.ids is not None
        return tuple(self.data.train.ids.tolist())

    @functools.cached_property
    def frozen_hash(self) -> str | None:
        """A hash of the frozen weights, if there are any."""
        frozen = {name: self._weights[name] for name in self.training.program.server.fixed}
        return digest(frozen) if frozen else None

    @property
    def compile_s(self) -> float:
        """Seconds spent so far in setting up and compiling for training."""
        return self._build_s + self.training.engine.compile_s + self._poller.compile_s

    @property
    def shared_compile_s(self) -> float:
        """Seconds that earlier runs have spent on what this one trains with."""
        return self.training.program.builds.saved_s + self._adoption.saved_s

    @property
    def plans_ahead(self) -> bool:
        """Whether `advance` is faster with many rounds at a time."""
        return self.driver.plans_ahead

    @property
    def runtime(self) -> dict[str, Any]:
        """The device, precision, versions, execution mode and threads."""
        backend = self.backend
        found = {"device": backend.device, **backend.describe(), **self.training.engine.describe()}
        found |= self._adoption.facts
        if "runs_ahead" in found:
            found["runs_ahead"] = found["runs_ahead"] and self.plans_ahead
        if frozen := nbytes(self.ctx.select(self._weights, "frozen")):
            found["frozen_bytes"] = frozen
        if self.ctx.precision != "float32":
            found["precision"] = self.ctx.precision
        return found

    @property
    def notes(self) -> list[str]:
        """What a reader of the results should know about the engine and the parts."""
        notes = [*self.backend.start_notes, *self.training.engine.notes]
        if self.config.run.execution == "eager":
            notes.append(warning("it ran uncompiled, so its times say nothing of its speed."))
        for role in self.config.roles:
            with self.parts.blame(role, "notes"):
                part = self.parts.by_role.get(role) or self.config.parts[role].make()
                notes += part.notes(self.ctx)
        if self.parts["buffer"] and not self.clock.is_running:
            notes.append("Without devices, every client takes equally long, whatever its size.")
        if (offset := self.ctx.data.label_offset) and not self.config.parts["model"].is_built_in:
            notes.append(
                warning(
                    f"{offset:.17g} was taken off every label. If your model needs the labels "
                    "themselves, as for a relative error, add ctx.data.label_offset to them."
                )
            )
        notes += settings_notes(self.config, self._settings)
        notes += local_notes(self.ctx.kinds, self.config.run.local)
        notes += [*frozen_notes(self.ctx.kinds, self._weights), *self._setup_notes]
        if (
            "evaluation" in self.config.parts
            and self.data.test
            and self.data.tested != "other clients"
        ):
            is_personal = self.config.scored_model == "personal"
            notes += unused_weights_notes(self.training, self._builder, is_personal)
        return notes

    @functools.cached_property
    def evaluator(self) -> Evaluator:
        """The evaluation of a task with labels."""
        return Evaluator(
            self._builder,
            self.training,
            self.config,
            self.data,
            self._blame,
            self._beside_personal,
            self._settings,
        )

    @functools.cached_property
    def generator(self) -> SampleGenerator:
        """The model's generator, compiled when it is first needed."""
        return SampleGenerator(self.training)

    def initialize(self) -> State:
        """Return the state before the first round."""
        weights, server, aggregator = self.training.program.initial_state
        sampler = self.sampling.initial_state
        visits = np.zeros(len(self.client_ids), np.int32) if self.ledger else ()
        return State(0, dict(weights), server, aggregator, {}, {}, sampler=sampler, visits=visits)

    def next(
        self, state: State, client_ids: Iterable[str | int] | None = None
    ) -> tuple[State, dict[str, float]]:
        """Run one round, on a sampled cohort or on `client_ids`."""
        return self.driver.next(state, None if client_ids is None else self._find(client_ids))

    def run(self, state: State, rounds: int) -> tuple[State, list[dict[str, float]]]:
        """Run some sampled rounds."""
        found = []
        for state, metrics in self.advance(state, rounds):  # noqa: B007, B020
            found.append(metrics)
        return state, found

    def advance(self, state: State, rounds: int) -> Iterator[tuple[State, dict[str, float]]]:
        """Yield some sampled rounds' results."""
        return self.driver.advance(state, rounds)

    def measure(
        self, state: State, samples: int, directions: Mapping[str, str], is_thorough: bool = False
    ) -> Measurement:
        """Score a state on the test data, as `Evaluator` does, or draw so many samples to score."""
        if self.data.test is None:
            measured = Measurement({})
        elif samples:
            measured = Measurement({}, self.generator.draw(state.weights, samples))
        else:
            measured = self.evaluator.measure(state, directions, is_thorough)
        return self._with_epsilons(measured, state, is_thorough) if self.ledger else measured

    def own_weights(self, state: State, client: int, kept: Tree) -> Tensors:
        """Return the weights that a client with the state `kept` has in place of the server's."""
        own = self.training.program.client.own_state(kept)
        return own_weights(self.training, server_state(state), own, client, self._builder)

    def _with_epsilons(self, measured: Measurement, state: State, is_thorough: bool) -> Measurement:
        assert self.ledger is not None
        is_personal, clients = self.config.scored_model == "personal", measured.clients
        epsilon = as_scores(self.ledger.largest(state.visits), is_personal)
        if is_thorough:
            # The ids of test clients that were dealt by rows mean nothing in training.
            are_own = self.data.tested != "rows" and self.config.run.mode == "federated"
            scores = clients if clients and are_own else {}
            clients = self.ledger.by_client(state.visits, self.client_ids, scores)
        return measured._replace(metrics=measured.metrics | epsilon, clients=clients)

    def _visits_within(self, rounds: int) -> NDArray[Any]:
        """Return how often each client will train, or the most that it can if that isn't known."""
        if not (isinstance(self.driver, SynchronousRounds) and self.sampling.is_blind):
            return np.full(len(self.client_ids), rounds)
        visits = np.zeros(len(self.client_ids), int)
        for round in range(1, rounds + 1):
            visits[self.driver.plan_ahead(round).plan.clients] += 1
        return visits

    def _likely_cohorts(self) -> list[NDArray[Any]]:
        """Return cohorts such as the run will have. They are alike for all seeds."""
        dropout, found = self.config.run.client_dropout, []
        for round in range(LIKELY_COHORTS):
            cohort = self.sampling.likely(round, self.ctx.cohort_size)
            found.append(cohort[~drops_out(Streams(0), round, len(cohort), dropout)])
        return found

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


def _initial_weights(
    config: RunConfig,
    backend: Backend,
    data: DataSpec,
    blame: Blame,
    seed: int,
    model: Model | None = None,
) -> Start:
    def remade(other: int) -> Model:
        made: Model = adopted_model(config, backend, data, other, blame).parts["model"]
        return made

    return initial_weights(model or remade(seed), blame, data, config.run, seed, remade)


def _other_weights(first: Callable[[int], Start], seed: int, number: int) -> Tensors:
    return first(int(Streams(seed).at(Purpose.OTHER_WEIGHTS, number).integers(2**31))).weights
