"""Scoring the weights: on the test clients, or for a generator by its samples.

Neither depends on the run's seed, so that all runs of a task take the same test.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedreg.config.run_config import RunConfig
from fedreg.data.clients import FederatedData
from fedreg.engine.blame import Blame
from fedreg.engine.program.parts import Parts
from fedreg.engine.program.records import ServerState, Summaries
from fedreg.protocol import (
    Aggregate,
    Context,
    SampleScorer,
    ServerOutput,
    ServerUpdate,
    StreamingAggregator,
    Tensors,
    Tree,
)
from fedreg.simulation.build import RoundBuilder
from fedreg.simulation.metrics import by_client, by_example
from fedreg.simulation.privacy import Accountant
from fedreg.simulation.samples import sample_scores
from fedreg.simulation.scored_rows import coverage, most_common_class
from fedreg.simulation.sharing import run_time_options

SEED = 0


class Measurement(NamedTuple):
    """What takes a framework to find out about some weights."""

    metrics: dict[str, float]
    samples: NDArray[Any] | None = None


def scores_of(
    measured: Measurement,
    counters: Mapping[str, int],
    scorer: SampleScorer | None,
    accountant: Accountant | None,
) -> dict[str, float]:
    """Add the scores whose libraries a worker may lack: a generator's, and the privacy spent."""
    scores = dict(measured.metrics)
    if scorer and measured.samples is not None:
        scores |= sample_scores(scorer, measured.samples)
    if accountant:
        scores["epsilon"] = accountant.spent(counters)
    return scores


class TestClients:
    """The evaluation, compiled for the test clients."""

    def __init__(
        self,
        builder: RoundBuilder,
        ctx: Context,
        config: RunConfig,
        data: FederatedData,
        blame: Blame,
    ) -> None:
        test = data.test
        assert test is not None
        # It runs as a round in which the evaluation is the client update, and the server idles.
        labels = {"client_update": config.labels["evaluation"], "model": config.labels["model"]}
        by_role = {
            "model": ctx.model,
            "client_update": config.parts["evaluation"].make(),
            "aggregator": StreamingAggregator(),
            "server_update": _KeepWeights(),
        }
        run_time = run_time_options(by_role) if builder.backend.shares_programs else ()
        parts = Parts(by_role, replace(blame, labels=labels), run_time)
        # Whatever the precision of training, all runs are scored in the same.
        ctx = replace(ctx, population=len(test), cohort_size=len(test), precision="float32")
        self._compiled = builder.build(ctx, parts, test, SEED, [np.arange(len(test))])
        self._model, self._data = ctx.model, test
        self._constant = most_common_class(data)
        self._coverage: dict[str, float] | None = None

    def scores(self, weights: Tensors, better: Mapping[str, str]) -> dict[str, float]:
        """Return the metrics by example, and by client too if the test data has clients."""
        compiled = self._compiled
        count = len(self._data)
        # Round 0 has streams of its own, so evaluating never disturbs or repeats training's.
        plan = compiled.planner.plan(0, np.arange(count))
        fresh = [compiled.program.client.initial_state] * count
        summaries = compiled.engine.round(ServerState(weights, (), ()), fresh, plan).summaries
        arguments = self._model, compiled.program.metric_names, summaries
        metrics = by_example(*arguments)
        if self._data.ids is not None:
            metrics |= by_client(*arguments, better)
        if self._coverage is None:  # Every evaluation has the same plan.
            counted = _counted(compiled.program.metric_names, summaries)
            self._coverage = coverage(self._data, plan, counted, self._constant)
        # A model's own metric keeps its name.
        return metrics | {k: v for k, v in self._coverage.items() if k not in metrics}


def _counted(names: Sequence[str], summaries: NDArray[Any]) -> NDArray[Any] | None:
    """Return the number of examples behind each client's accuracy, or else behind its loss."""
    counts = dict(zip(names, Summaries.of(summaries).counts.T, strict=True))
    return counts.get("accuracy", counts.get("loss"))


class _KeepWeights(ServerUpdate):
    def apply(
        self, ctx: Context, weights: Tensors, state: Tree, aggregate: Aggregate
    ) -> ServerOutput:
        return ServerOutput({})
