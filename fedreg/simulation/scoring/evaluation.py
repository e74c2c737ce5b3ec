"""Scoring a run: its global model or each client's own, on the test rows.

Nothing here depends on the run's seed, so that all runs of a task take the same test.
"""

import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedreg.config.run_config import RunConfig
from fedreg.data.federated import FederatedData
from fedreg.engine.blame import Blame
from fedreg.engine.program.parts import Parts
from fedreg.engine.program.records import ServerState, Summaries
from fedreg.errors import InputError, PartError
from fedreg.protocol import (
    Aggregate,
    Attack,
    Context,
    SampleScorer,
    ServerOutput,
    ServerUpdate,
    StreamingAggregator,
    Tensors,
    Tree,
)
from fedreg.results.clients_file import CLUSTER, CLUSTERS
from fedreg.results.scoring import ATTACK_SUCCESS
from fedreg.simulation.inference import Inference
from fedreg.simulation.privacy.accounting import Guarantee
from fedreg.simulation.scoring import scored_rows
from fedreg.simulation.scoring.metrics import (
    PredictionMetrics,
    by_client,
    by_example,
    of_each_client,
)
from fedreg.simulation.scoring.personal import FRESH, SEED, PersonalModels
from fedreg.simulation.scoring.roster import Roster
from fedreg.simulation.scoring.samples import sample_scores
from fedreg.simulation.setup.build import CompiledRound, RoundBuilder
from fedreg.simulation.setup.client_settings import Settings, of_evaluation
from fedreg.simulation.setup.sharing import run_time_options
from fedreg.simulation.state import State

MOST_UNASKED = 50_000_000
"""With more test rows times classes, no metric of predictions is computed unless it is chosen."""


class Measurement(NamedTuple):
    """What takes a framework to find out about some weights."""

    metrics: dict[str, float]
    samples: NDArray[Any] | None = None
    clients: dict[str, dict[str, float | None]] | None = None
    """By id, each client's numbers of rows and its metrics. An undefined one is None."""


def scores_of(
    measured: Measurement,
    counters: Mapping[str, int],
    scorer: SampleScorer | None,
    accountant: Guarantee | None,
) -> dict[str, float]:
    """Add the scores that take no framework: a generator's, and the privacy spent."""
    scores = dict(measured.metrics)
    if scorer and measured.samples is not None:
        scores |= sample_scores(scorer, measured.samples)
    if accountant:
        scores |= accountant.scores(counters)
    return scores


class _Scored(NamedTuple):
    """What one pass over the test clients gives."""

    names: Sequence[str]
    summaries: NDArray[Any]
    """Each test client's totals and counts of the model's metrics, as an engine reports them."""
    predictions: NDArray[Any] | None
    """For each of the test clients' rows, in their order."""


class Evaluator:
    """The run's evaluation. It compiles what it needs when that is first used."""

    def __init__(
        self,
        builder: RoundBuilder,
        training: CompiledRound,
        config: RunConfig,
        data: FederatedData,
        blame: Blame,
        beside_personal: bool,
        settings: Settings,
    ) -> None:
        """A run `beside_personal` ones is scored as they are, though with its global model."""
        self._builder, self._training, self._config = builder, training, config
        self._data, self._blame, self._settings = data, blame, settings
        # Whatever the precision of training, all runs are scored in the same.
        self._ctx = replace(training.program.ctx, precision="float32")
        self._metrics = PredictionMetrics(config, data.spec, blame)
        compile = functools.partial(training.compile, "scoring")
        pads, self._widest = training.program.allows_padding, training.scoring_width
        self._inference = Inference(self._ctx, blame, compile, pads, self._widest)
        self._is_personal = config.scored_model == "personal"
        self.roster = Roster(data, training.planner.attackers, config.run.mode == "federated")
        self._is_by_client = self.roster.are_trained and (self._is_personal or beside_personal)
        self._coverage: dict[str, float] | None = None

    @functools.cached_property
    def personal(self) -> PersonalModels:
        """The clients' own models, if the evaluation is personal."""
        followed = of_evaluation(self._config, self._settings)
        parts, train = self._parts(followed), self._data.train
        return PersonalModels(
            self._builder, self._training, self._ctx, parts, train, self._settings
        )

    @functools.cached_property
    def _constant_scores(self) -> dict[str, float]:
        """A personal model is held against its own client's commonest class, or mean label."""
        roster = self.roster
        if not (self._is_personal or (self._is_by_client and roster.has_attackers)):
            return {}
        ids = (id for id, _ in roster.test.rows_by_id())
        owners = [roster.owners[id] if self._is_personal else FRESH for id in ids]
        return scored_rows.constant_scores(self._data, roster.is_honest, owners)

    def measure(self, state: State, better: Mapping[str, str], is_thorough: bool) -> Measurement:
        """Score a state. If thorough, add fedreg's usual metrics, and each client's figures."""
        test, is_honest, model = self.roster.test, self.roster.is_honest, self._ctx.model
        size = len(test.rows) * self._data.spec.outputs
        wants_usual = is_thorough and self._metrics.has_usual and size <= MOST_UNASKED
        wants_usual = wants_usual and np.ndim(test.columns.get("y", 0)) == 1
        predicts = bool(self._config.scored_model) and (self._metrics.is_chosen or wants_usual)
        score = self._score_personal if self._is_personal else self._score_global
        names, summaries, predictions = score(state, predicts)
        counts = is_honest if self._is_by_client else None
        metrics = by_example(model, names, summaries if counts is None else summaries[counts])
        computed, each = self._metrics.of(test, predictions, metrics.keys(), is_thorough, counts)
        metrics |= computed
        if is_honest.any():
            self._metrics.require_reported(metrics)
        figures = of_each_client(model, names, summaries) | each
        if test.ids is not None:
            metrics |= by_client({k: v[is_honest] for k, v in figures.items()}, better)
        if self._is_personal:
            metrics |= self._beside_personal(state)
        metrics |= self._attack_success(state)
        # A model's own metric keeps its name.
        metrics |= {k: v for k, v in (self._coverage or {}).items() if k not in metrics}
        metrics |= {k: v for k, v in self._constant_scores.items() if k in metrics}
        is_listed = is_thorough and test.ids is not None
        return Measurement(metrics, None, self._listed(state, figures) if is_listed else None)

    def _attack_success(self, state: State) -> dict[str, float]:
        """Score the rows as an attack with a goal would give them. Own models must be honest."""
        test, attack = self.roster.test, self._training.program.parts["attack"]
        if (
            attack is None
            or type(attack).trigger is Attack.trigger
            or not self._config.scored_model
        ):
            return {}
        jobs: Iterable[tuple[Tensors, NDArray[Any]]] = [({}, test.rows)]
        if self._is_personal:
            jobs = itertools.compress(
                self._own_models(state), self.roster.is_honest[np.diff(test.offsets) > 0]
            )
        hits = np.zeros(2)
        for own, rows in jobs:
            weights = {**state.weights, **self._builder.backend.put(own)}
            hits += self._inference.successes(attack, weights, test.columns, rows, len(test.rows))
        return {ATTACK_SUCCESS: hits[0] / hits[1]} if hits[1] else {}

    def _score_global(self, state: State, predicts: bool) -> _Scored:
        """It runs as a round in which the evaluation is the client update, and the server idles."""
        test = self.roster.test
        program, planner, engine = self._round
        # Round 0 has streams of its own, so evaluating never disturbs or repeats training's.
        plan = planner.plan(0, np.arange(len(test)))
        fresh = [program.client.initial_state] * len(test)
        summaries = engine.round(ServerState(state.weights, (), ()), fresh, plan).summaries
        if self._coverage is None:  # Every evaluation has the same plan.
            counted = _counted(program.metric_names, summaries)
            self._coverage = scored_rows.coverage(
                self._data, *scored_rows.of_plan(plan), counted, self._metrics.every
            )
        predictions = self._predict(state.weights, test.rows, len(test.rows)) if predicts else None
        return _Scored(program.metric_names, summaries, predictions)

    def _score_personal(self, state: State, predicts: bool) -> _Scored:
        test = self.roster.test
        sizes, tallies, predicted = np.diff(test.offsets), [], []
        for own, rows in self._own_models(state):
            weights, most = {**state.weights, **self._builder.backend.put(own)}, int(sizes.max())
            tallies.append(self._inference.tally(weights, test.columns, rows, most))
            if predicts:
                predicted.append(self._predict(weights, rows, most))
                predicts = predicted[-1] is not None
        names, summaries = _as_summaries(tallies, sizes > 0)
        if self._coverage is None:
            counted = _counted(names, summaries)
            self._coverage = scored_rows.coverage(
                self._data, test.rows, sizes, counted, self._metrics.every
            )
        return _Scored(names, summaries, np.concatenate(predicted) if predicts else None)

    def _own_models(self, state: State) -> Iterator[tuple[Tensors, NDArray[Any]]]:
        """Yield the own weights and the test rows of each client that has such rows."""
        tested, owners = self.roster.rows(), self.roster.owners
        # Under a baseline's mode all have one owner, whose model is made once.
        runs = [(owner, [*ids]) for owner, ids in itertools.groupby(tested, owners.__getitem__)]
        models = self.personal.each(state, [owner for owner, _ in runs])
        for own, (_, ids) in zip(models, runs, strict=True):
            yield from ((own, tested[id]) for id in ids)

    def _beside_personal(self, state: State) -> dict[str, float]:
        """Count the clients that never trained, and score the global model if it is whole."""
        test, owners, is_honest = self.roster.test, self.roster.owners, self.roster.is_honest
        trained = (self.personal.has_trained(state, owners[id]) for id in self.roster.rows())
        found: dict[str, float] = {"untrained_clients": sum(not each for each in trained)}
        if clusters := self.personal.clusters(state, owners):
            found[CLUSTERS] = len({n for id, n in clusters.items() if owners[id] != FRESH})
        honest = test.rows[is_honest.repeat(np.diff(test.offsets))]
        if not self.personal.has_global_model or not len(honest):
            return found
        # In batches of the clients' size, so that nothing more is compiled.
        most = int(np.diff(test.offsets).max())
        tally = self._inference.tally(state.weights, test.columns, honest, most)
        shared = by_example(self._ctx.model, *_as_summaries([tally], np.ones(1, bool)))
        if self._metrics.is_chosen:
            predictions = self._predict(state.weights, test.rows, most)
            shared |= self._metrics.of(test, predictions, self._metrics.usual, False, is_honest)[0]
        return found | {
            f"global_{k}": v for k, v in shared.items() if not k.startswith("baseline_")
        }

    def _predict(self, weights: Tensors, rows: NDArray[Any], most: int) -> Any:
        """Return None if the model can't predict, unless the chosen metric depends on that."""
        try:
            return self._inference.predictions(weights, self.roster.test.columns, rows, most)
        except (InputError, PartError):
            if self._metrics.is_chosen:
                raise
            return None

    def _listed(
        self, state: State, figures: Mapping[str, NDArray[Any]]
    ) -> dict[str, dict[str, float | None]]:
        found = self.roster.listed(figures)
        clusters = self.personal.clusters(state, self.roster.owners) if self._is_personal else {}
        for id in clusters.keys() & found.keys():
            found[id][CLUSTER] = clusters[id]
        return found

    @functools.cached_property
    def _round(self) -> CompiledRound:
        test = self.roster.test
        ctx = replace(self._ctx, population=len(test), cohort_size=len(test))
        # Any other evaluation's batches are part of what it computes.
        widest = self._widest if self._config.scored_model else None
        return self._builder.build(
            ctx, self._parts(), test, SEED, [np.arange(len(test))], scores=True, widest=widest
        )

    def _parts(self, differing: Sequence[str] = ()) -> Parts:
        config = self._config
        labels = {"client_update": config.labels["evaluation"], "model": config.labels["model"]}
        by_role = {
            "model": self._ctx.model,
            "client_update": config.parts["evaluation"].make(),
            "aggregator": StreamingAggregator(),
            "server_update": _KeepWeights(),
        }
        run_time = run_time_options(by_role) if self._builder.backend.shares_programs else ()
        return Parts(by_role, replace(self._blame, labels=labels), run_time, differing)


def _as_summaries(
    tallies: Sequence[Mapping[str, NDArray[Any]]], is_tallied: NDArray[Any]
) -> tuple[list[str], NDArray[Any]]:
    """Return the metrics' names, and a summary for each client, which is 0 if it has no tally."""
    names = sorted(tallies[0])
    summaries = np.zeros((len(is_tallied), 2 + 2 * len(names)))
    summaries[is_tallied, 2:] = [np.ravel([each[name] for name in names]) for each in tallies]
    return names, summaries


def _counted(names: Sequence[str], summaries: NDArray[Any]) -> NDArray[Any] | None:
    """Return the number of examples behind each client's accuracy, or else behind its loss."""
    counts = dict(zip(names, Summaries.of(summaries).counts.T, strict=True))
    return counts.get("accuracy", counts.get("loss"))


class _KeepWeights(ServerUpdate):
    def apply(
        self, ctx: Context, weights: Tensors, state: Tree, aggregate: Aggregate
    ) -> ServerOutput:
        return ServerOutput({})
