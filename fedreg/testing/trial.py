"""One subject on one back end: the runs that the checks look at."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg import tree
from fedreg.engine.plan import Plan, Work
from fedreg.errors import InputError
from fedreg.protocol import AdversarialModel, Tree
from fedreg.registry.catalog import Catalog
from fedreg.registry.resolve import resolve
from fedreg.registry.setup import Choice, Setup
from fedreg.simulation.judge import Judge
from fedreg.simulation.process import Process, State
from fedreg.testing import variants
from fedreg.testing.subjects import Subject
from fedreg.testing.toys import ORDINARY, POPULATION, SEED, TOYS

ROUNDS = 3
TOLERANCE = 1e-3
"""Two results agree if they are this close, as a share of how far the weights moved."""


@dataclass(frozen=True)
class Outcome:
    """Where some rounds led."""

    start: State
    end: State
    metrics: Mapping[str, float]

    @property
    def moved(self) -> float:
        """How far the weights went."""
        return float(np.linalg.norm(_vector(self.end.weights) - _vector(self.start.weights)))

    def equals(self, other: "Outcome") -> bool:
        """Return whether the two are the same in every bit."""
        pairs = zip(self._arrays(), other._arrays(), strict=True)
        return all(np.array_equal(a, b, equal_nan=True) for a, b in pairs)

    def difference(self, other: "Outcome") -> str | None:
        """Return how the two differ by more than rounding, if they do."""
        apart = np.linalg.norm(_vector(self.end.weights) - _vector(other.end.weights))
        if not apart <= TOLERANCE * self.moved + 1e-6:
            return f"the weights end {apart:.2g} apart, after moving by {self.moved:.2g}"
        for name, value in self.metrics.items():
            found = other.metrics.get(name, np.nan)
            is_clients = not name.startswith(("server_", "aggregator_"))
            if is_clients and not np.isclose(value, found, TOLERANCE, 1e-4, equal_nan=True):
                return f"{name} is {value:.5g} against {found:.5g}"
        return None

    def _arrays(self) -> list[Any]:
        end = self.end
        return tree.leaves((end.weights, end.server, end.aggregator, end.clients, self.metrics))


class Probe(Process):
    """A process on a toy problem."""

    def rounds(self, count: int, cohort: Sequence[int] = ORDINARY, scored: bool = False) -> Outcome:
        """Run rounds from the start."""
        start = state = self.initialize()
        metrics: dict[str, float] = {}
        for _ in range(count):
            state, metrics = self.next(state, cohort)
        return Outcome(start, state, metrics | (self.evaluate(state) if scored else {}))

    def error(self, state: State) -> float | None:
        """Return what learning should lower: the test loss, or the error of the samples' mean."""
        if not isinstance(self._parts.model, AdversarialModel):
            return self.evaluate(state).get("loss")
        assert self._data.test is not None
        real = self._data.test.columns["x"].mean(axis=0)
        return float(np.linalg.norm(self.sample(state, 100).mean(axis=0) - real))

    def has_dropout(self) -> bool:
        """Return whether a round depends on the batches' seeds."""
        start, plan = self.initialize(), self._train.planner.plan(1, np.array(ORDINARY))
        copied = {each.name: getattr(plan, each.name) for each in fields(Plan)}
        one, other = (
            self._follow(start, p, True)[0] for p in (plan, _Reseeded(**copied, plan=plan))
        )
        return not np.array_equal(_vector(one.weights), _vector(other.weights))


@dataclass(frozen=True)
class _Reseeded(Plan):
    plan: Plan

    def work(self, members: Sequence[int]) -> Work:
        work = self.plan.work(members)
        return work._replace(phases=tuple(p._replace(seeds=p.seeds ^ 2**20) for p in work.phases))


class Trial:
    """Builds a subject, as it is and with changes."""

    def __init__(
        self, known: Catalog, subject: Subject, backend: str, settings: Mapping[str, Any]
    ) -> None:
        self.subject, self._known, self.backend = subject, known, backend
        self._settings = {**subject.settings, **settings}
        self.setup, self.used = self.resolve(subject.task_kind)
        self.changed: list[str] = []
        """The methods that altered their arguments."""
        self.is_scored = bool(subject.roles & {"evaluation", "model"})

    def resolve(self, task_kind: Any, **changes: Any) -> tuple[Setup, set[str]]:
        """Return the setup on a toy problem, and the keys of the settings that fit it."""
        toy, settings = Choice("toy", TOYS[task_kind], {}), self._settings | changes
        recipe = self.subject.recipe
        setup, used = resolve(self._known, recipe, self.backend, toy, settings, for_bench=True)
        if reason := setup.misfit(toy):
            raise InputError(reason)
        return setup.for_population(POPULATION), set(used)

    def build(self, setup: Setup) -> Probe:
        """Compile a setup for its toy problem."""
        backend = self._known.find("backend", self.backend).load()("auto", owns_process=False)
        return Probe(setup, backend, setup.part("task").federated(), SEED, Judge())

    def changing(self, **changes: Any) -> Probe:
        """Compile the subject with other settings."""
        return self.build(self.resolve(self.subject.task_kind, **changes)[0])

    def run(self, process: Probe) -> Outcome:
        """Run the rounds that most checks compare."""
        return process.rounds(ROUNDS, scored=self.is_scored and "evaluation" in self.setup.slots)

    @functools.cached_property
    def process(self) -> Probe:
        """The subject as it is."""
        return self.build(variants.watched(self.setup, self.changed))

    @functools.cached_property
    def outcome(self) -> Outcome:
        """Its first rounds."""
        return self.run(self.process)


def _vector(weights: Tree) -> NDArray[Any]:
    return np.concatenate([np.asarray(each, np.float64).ravel() for each in tree.leaves(weights)])
