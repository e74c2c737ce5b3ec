"""One target on one back end: the runs that the checks look at."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg import tree
from fedreg.config.resolve import resolve
from fedreg.config.run_config import PartConfig, RunConfig
from fedreg.data.clients import shifted
from fedreg.engine.plan import Plan, Work
from fedreg.errors import InputError
from fedreg.protocol import AdversarialModel, Tensors, Tree
from fedreg.protocol.model import BATCH_NORM
from fedreg.protocol.options import claims_of
from fedreg.protocol.roles import ROLES
from fedreg.registry.catalog import Catalog, Registered
from fedreg.simulation.run import Simulation
from fedreg.simulation.setup import client_settings
from fedreg.simulation.state import State
from fedreg.testing.targets import Target
from fedreg.testing.toys import ORDINARY, POPULATION, SEED, TOYS, WithAdapter

ROUNDS = 3
TOLERANCE = 1e-3
"""Two results agree if they are this close, as a share of how far the weights moved."""
STARTS = 5
"""A fault shows from each of these. Rounding that tips a ReLU or a pool shows only from some."""
ADAPTED = "adapted"
"""As the option `model`, this is the toy that has an adapter."""
SYNCHRONOUS = {"run.buffer": "none"}


class NotApplicable(Exception):
    """The check has nothing to say about this target."""


@dataclass(frozen=True)
class Trajectory:
    """Where some rounds led."""

    states: Sequence[State]
    """At the start, and after each round."""
    metrics: Mapping[str, float]

    @property
    def start(self) -> State:
        """The state before the first round."""
        return self.states[0]

    @property
    def end(self) -> State:
        """The state after the last round."""
        return self.states[-1]

    @property
    def moved(self) -> float:
        """How far the weights went."""
        return float(np.linalg.norm(_vector(self.end.weights) - _vector(self.start.weights)))

    def equals(self, other: "Trajectory") -> bool:
        """Return whether the two are the same in every bit."""
        pairs = zip(self._arrays(), other._arrays(), strict=True)
        return all(np.array_equal(a, b, equal_nan=True) for a, b in pairs)

    def difference(self, other: "Trajectory") -> str | None:
        """Return how the two differ by more than rounding, if they do."""
        pairs = zip(self.states, other.states, strict=True)
        apart = sum(np.linalg.norm(_vector(a.weights) - _vector(b.weights)) for a, b in pairs)
        if not apart <= TOLERANCE * self.moved + 1e-6:
            return f"the weights differ by {apart:.2g}, after moving by {self.moved:.2g}"
        for name, value in self.metrics.items():
            found = other.metrics.get(name, np.nan)
            is_clients = not name.startswith(("server_", "aggregator_"))
            if is_clients and not np.isclose(value, found, TOLERANCE, 1e-4, equal_nan=True):
                return f"{name} is {value:.5g} against {found:.5g}"
        return None

    def _arrays(self) -> list[Any]:
        end = self.end
        states = end.weights, end.server, end.aggregator, end.clients, end.sampler
        return tree.leaves((states, self.metrics))


class ToySimulation(Simulation):
    """A run on a toy problem."""

    is_sampled = False
    """Whether its sampler chooses the clients, whatever cohort a check names."""

    def next(
        self, state: State, client_ids: Iterable[str | int] | None = None
    ) -> tuple[State, dict[str, float]]:
        return super().next(state, None if self.is_sampled else client_ids)

    def rounds(
        self, count: int, cohort: Sequence[int] = ORDINARY, scored: bool = False, start: int = 0
    ) -> Trajectory:
        """Run rounds from the initial weights, which any `start` but 0 alters a little."""
        states = [self._start(start)]
        metrics: dict[str, float] = {}
        for _ in range(count):
            state, metrics = self.next(states[-1], cohort)
            states.append(state)
        return Trajectory(states, metrics | (self.evaluate(states[-1]) if scored else {}))

    def difference(self, other: "ToySimulation", scored: bool = False) -> str | None:
        """Return how another process differs from this, if it does from every start."""
        found = []
        for start in range(STARTS):
            path = self.rounds(ROUNDS, scored=scored, start=start)
            found.append(other._retrace(path, scored).difference(path))
            if not found[-1]:
                return None
        return found[0]

    def evaluate(self, state: State) -> dict[str, float]:
        """Return the metrics on the test clients."""
        return self.measure(state, int("evaluation" not in self.config.parts), {}).metrics

    def _start(self, start: int) -> State:
        state, rng = self.initialize(), np.random.default_rng(start)
        if not start:
            return state
        nudged = {
            name: np.asarray(value) * rng.uniform(0.9, 1.1, tuple(value.shape)).astype(np.float32)
            for name, value in self.ctx.select(state.weights, "trainable").items()
        }
        return self._with(state, {**state.weights, **nudged})

    def _retrace(self, path: Trajectory, scored: bool) -> Trajectory:
        """Run each round from the path's weights, so that rounding can't grow from one to the next.

        The states of the server and the clients stay this process's own, so a fault there shows.
        """
        states = [self._with(self.initialize(), path.start.weights)]
        metrics: dict[str, float] = {}
        for theirs in path.states[:-1]:
            state, metrics = self.next(self._with(states[-1], theirs.weights), ORDINARY)
            states.append(state)
        last = self._with(states[-1], path.end.weights)
        return Trajectory(states, metrics | (self.evaluate(last) if scored else {}))

    def _with(self, state: State, weights: Tensors) -> State:
        return replace(state, weights=self.backend.put(tree.map(np.asarray, weights)))

    def error(self, state: State) -> float | None:
        """Return what learning should lower: the test loss, or the error of the samples' mean."""
        if not isinstance(self.parts.model, AdversarialModel):
            return self.evaluate(state).get("loss")
        assert self.data.test is not None
        real = self.data.test.columns["x"].mean(axis=0)
        return float(np.linalg.norm(self.generator.draw(state.weights, 100).mean(axis=0) - real))

    def has_dropout(self) -> bool:
        """Return whether a synchronous round depends on the batches' seeds."""
        program, planner, engine = self.training
        plan = planner.plan(1, np.array(ORDINARY))
        copied = {each.name: getattr(plan, each.name) for each in fields(Plan)}
        states = [program.client.initial_state] * len(ORDINARY)
        one, other = (
            engine.round(program.initial_state, states, each).state
            for each in (plan, _Reseeded(**copied, plan=plan))
        )
        return not np.array_equal(_vector(one.weights), _vector(other.weights))


@dataclass(frozen=True)
class _Reseeded(Plan):
    plan: Plan

    def work(self, members: Sequence[int]) -> Work:
        work = self.plan.work(members)
        return work._replace(phases=tuple(p._replace(seeds=p.seeds ^ 2**20) for p in work.phases))


def needs_batch_norm(config: RunConfig) -> bool:
    """Return whether the clients keep the layers of batch norm, so that the model must have one."""
    return BATCH_NORM in (config.run.local or "")


class Case:
    """Builds a target, as it is and with changes."""

    def __init__(
        self, known: Catalog, target: Target, backend: str, settings: Mapping[str, Any], device: str
    ) -> None:
        self.target, self._known, self.backend = target, known, backend
        self._device = device
        self._settings = {**target.settings, **settings}
        self.config, self.used = self.resolve(target.task_kind)
        self.changed: list[str] = []
        """The methods that altered their arguments."""
        self._is_scored = "evaluation" in self.config.roles and bool(
            target.roles & {"evaluation", "model", "metric", "attack"}
        )

    def resolve(self, task_kind: Any, **changes: Any) -> tuple[RunConfig, set[str]]:
        """Return the config on a toy problem, and the keys of the settings that fit it."""
        toy, settings = PartConfig("toy", TOYS[task_kind]), self._settings | changes
        on_toy = functools.partial(resolve, self._known, self.target.recipe, self.backend, toy)
        config = on_toy({k: v for k, v in settings.items() if v != ADAPTED}, for_bench=True).config
        asked = {
            k: v
            for role in config.roles
            for k, v in config.parts[role].declaration.checked_with.items()
        }
        # A model that is all head would leave most of such an algorithm untried.
        if asked.get("model") == "mlp" or config.scored_model == "personal":
            asked |= {"model": "mlp", "batch_norm": needs_batch_norm(config)}
        if config.parts["model"].name != "linear" or "model" in settings:
            asked = {k: v for k, v in asked.items() if k not in ("model", "batch_norm")}
        settings = asked | settings
        if settings.get("model") == ADAPTED:
            settings["model"] = WithAdapter()
        config, used, _ = on_toy(settings, for_bench=True)
        if reason := config.misfit(toy):
            raise InputError(reason)
        return config.for_population(POPULATION), set(used)

    def build(self, config: RunConfig) -> ToySimulation:
        """Compile a config for its toy problem."""
        backend = self._known.find("backend", self.backend).load()(self._device, owns_process=False)
        backend.draws_noise = False  # A GPU would draw other numbers than a CPU.
        data, shift = config.parts["task"].make().federated(), config.parts.get("shift")
        if shift:
            train, test = shifted(shift.make(), data.train, data.test, False, SEED)
            data = replace(data, train=train, test=test)
        client_settings.require_use([config])
        ids = data.train.ids
        settings = client_settings.settings_of(config, ids.tolist(), [ids])
        process = ToySimulation(config, backend, data, SEED, settings=settings)
        process.is_sampled = config.is_asynchronous or "sampling" in self.target.roles
        return process

    def changing(self, **changes: Any) -> ToySimulation:
        """Compile the target with other settings."""
        return self.build(self.resolve(self.target.task_kind, **changes)[0])

    def run(self, process: ToySimulation) -> Trajectory:
        """Run the rounds that most checks compare."""
        return process.rounds(ROUNDS, scored=self._is_scored)

    def difference(self, other: ToySimulation) -> str | None:
        """Return how another process differs from the target's, if by more than rounding."""
        return self.process.difference(other, self._is_scored)

    @functools.cached_property
    def process(self) -> ToySimulation:
        """The target as it is."""
        return self.build(watched(self.config, self.changed))

    @functools.cached_property
    def synchronous(self) -> ToySimulation:
        """The target without any buffer, so that a check can name a round's cohort."""
        return self.changing(**SYNCHRONOUS) if self.config.is_asynchronous else self.process

    @functools.cached_property
    def trajectory(self) -> Trajectory:
        """Its first rounds."""
        return self.run(self.process)


def _vector(weights: Tree) -> NDArray[Any]:
    # The server has no weights at all if every one is local.
    return np.concatenate(
        [[], *(np.ravel(each) for each in tree.leaves(weights))], dtype=np.float64
    )


def overriding(config: RunConfig, role: str, methods: Mapping[str, Any]) -> RunConfig:
    """Return `config` with some methods of one part replaced."""
    chosen = config.parts[role]
    part = type(config.parts[role].make())
    claims = {name: getattr(part, name) for name in claims_of(part)}
    source: Any = type(part.__name__, (part,), {**claims, **methods})
    if isinstance(chosen.source, Registered):
        source = replace(chosen.source, entry=replace(chosen.source.entry, target=source))
    return config.with_part(role, replace(chosen, source=source))


def watched(config: RunConfig, changed: list[str]) -> RunConfig:
    """Return `config` with parts that note in `changed` each method that alters its arguments."""
    for role in config.roles:
        part, methods = type(config.parts[role].make()), {}
        for name in ROLES[role].traced.split():
            method = getattr(part, name, None)
            # The engine takes short cuts for the protocol's own defaults.
            if method and not getattr(method, "__module__", "").startswith("fedreg.protocol."):
                methods[name] = _watching(method, f"{name} of {config.labels[role]}", changed)
        config = overriding(config, role, methods)
    return config


def _watching(method: Callable[..., Any], label: str, changed: list[str]) -> Callable[..., Any]:
    @functools.wraps(method)
    def watch(self: Any, *arguments: Any, **keywords: Any) -> Any:
        before = tree.map(lambda leaf: leaf, (arguments, keywords))
        result = method(self, *arguments, **keywords)
        if tree.map(id, before) != tree.map(id, (arguments, keywords)):
            changed.append(label)
        return result

    return watch
