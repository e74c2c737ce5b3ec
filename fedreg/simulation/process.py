"""The `Process` that a user drives from Python: `initialize`, `next` and `evaluate`."""

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg.config.run_config import RunConfig
from fedreg.engine.backend import Backend
from fedreg.errors import InputError
from fedreg.notes import Note, no_guarantee
from fedreg.protocol.option_types import digest
from fedreg.simulation.loaded_task import LoadedTask
from fedreg.simulation.privacy.guarantee import accounted, pooled_of
from fedreg.simulation.privacy.seeds import seeds_of
from fedreg.simulation.rounds.synchronous import SynchronousRounds
from fedreg.simulation.run import Simulation
from fedreg.simulation.scoring.evaluation import Measurement, scores_of
from fedreg.simulation.setup import client_settings
from fedreg.simulation.setup.build import clients_of, require_seed
from fedreg.simulation.state import State


class Process:
    """An algorithm that is built for one task and seed. Get one from `fedreg.get(...).build`."""

    def __init__(self, config: RunConfig, task: LoadedTask, backend: Backend, seed: int) -> None:
        seed = require_seed(seed)
        data = clients_of(config, task.task, task.dataset, seed)
        config = config.for_population(data.population, data.empty)
        self._task = task.scored_by(config.parts.get("metric"))
        assert data.train.ids is not None
        client_settings.require_use([config])
        settings = client_settings.settings_of(config, data.train.ids.tolist(), data.known_ids)
        pooled = pooled_of(config, task)
        config, self._accountant = accounted(config, len(data.train), pooled, settings=settings)
        self._last_round = self._accountant.last_round() if self._accountant else None
        is_target = self._accountant and self._accountant.privacy.target_rounds == self._last_round
        self._budget = "target_epsilon" if is_target else "max_epsilon"
        self._scorer = task.scorer

        def identity() -> str:
            rows = {**data.train.columns, "/rows": data.train.rows, "/offsets": data.train.offsets}
            served = digest(data.server.columns) if data.server else ""
            return f"{config.options()} {digest({**rows, **settings})}{served}"

        seeds = seeds_of(config, task.task, seed, identity)
        self._simulation = Simulation(config, backend, data, seed, seeds=seeds, settings=settings)

    @property
    def client_ids(self) -> tuple[str, ...]:
        """The ids of the training clients."""
        return self._simulation.client_ids

    @property
    def attacker_ids(self) -> tuple[str, ...]:
        """The ids of the clients that attack."""
        attackers = self._simulation.training.planner.attackers
        return tuple(self.client_ids[place] for place in np.flatnonzero(attackers))

    @property
    def options(self) -> dict[str, Any]:
        """Every option of the algorithm, with the value that it runs with."""
        return self._simulation.config.options()

    @property
    def compile_s(self) -> float:
        """Seconds spent so far in setting up and compiling for training."""
        return self._simulation.compile_s

    @property
    def runtime(self) -> dict[str, Any]:
        """The device, precision, versions, execution mode and threads."""
        return self._simulation.runtime

    @property
    def notes(self) -> list[str]:
        """What a reader of the results should know about the parts, options and any epsilon."""
        config = self._simulation.config
        return [*self._simulation.notes, *config.notes, *map(str, self._privacy_notes())]

    def initialize(self) -> State:
        """Return the state before the first round."""
        return self._simulation.initialize()

    def next(
        self, state: State, client_ids: Iterable[str | int] | None = None
    ) -> tuple[State, dict[str, float]]:
        """Run one round, on a sampled cohort or on `client_ids`. Return the state and metrics."""
        if self._last_round is not None and client_ids is not None:
            raise InputError(f"{self._budget} counts on sampled cohorts: leave out client_ids.")
        self._require_budget(state, 1)
        return self._simulation.next(state, client_ids)

    def run(self, state: State, rounds: int) -> tuple[State, list[dict[str, float]]]:
        """Run some sampled rounds, as `next` would. A GPU isn't waited for between them."""
        self._require_budget(state, rounds)
        return self._simulation.run(state, rounds)

    def evaluate(self, state: State) -> dict[str, float]:
        """Score the weights on the test data, if there is any, and give the privacy spent."""
        for note in self._privacy_notes():
            warnings.warn(note.text, stacklevel=2)
        return scores_of(self._measure(state), state.counters, self._scorer, self._accountant)

    def evaluate_clients(self, state: State) -> dict[str, dict[str, float | None]]:
        """Return, by id, each client's `train_examples`, `test_examples` and metrics.

        A metric that is undefined for a client is None.
        """
        if (clients := self._measure(state).clients) is None:
            raise InputError("There are no test rows with clients. Set evaluation=personal.")
        return clients

    def sample(self, state: State, count: int) -> NDArray[Any]:
        """Return a generator's samples. They come from the same noise in every round and run."""
        return self._simulation.generator.draw(_require_state(state).weights, count)

    def export(self) -> Any:
        """Return the algorithm in its framework's own form, if the back end has one."""
        simulation, driver = self._simulation, self._simulation.driver
        if not isinstance(driver, SynchronousRounds) or not simulation.sampling.is_blind:
            raise InputError("Only synchronous rounds with a uniform sampler can be exported.")
        return simulation.training.engine.export(
            lambda round: driver.plan_ahead(round).plan, self.client_ids
        )

    def _measure(self, state: State) -> Measurement:
        samples, directions = self._scorer.count if self._scorer else 0, self._task.directions
        return self._simulation.measure(_require_state(state), samples, directions, True)

    def _privacy_notes(self) -> list[Note]:
        if self._accountant and self._accountant.void:
            return [no_guarantee(self._accountant.void)]
        return []

    def _require_budget(self, state: State, rounds: int) -> None:
        done = _require_state(state).round
        if self._last_round is not None and done + rounds > self._last_round:
            raise InputError(
                f"Round {max(done, self._last_round) + 1} would exceed {self._budget}."
            )


def _require_state(state: State) -> State:
    if not isinstance(state, State):
        raise InputError(
            f"Expected a state, not a {type(state).__name__}. Write: "
            "state, metrics = process.next(state)"
        )
    return state
