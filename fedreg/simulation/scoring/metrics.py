"""Metrics, from the totals and counts that clients reported, and from a run's predictions."""

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg.config.run_config import RunConfig
from fedreg.data.federated import Clients
from fedreg.engine.blame import Blame
from fedreg.engine.program.records import Summaries
from fedreg.errors import InputError
from fedreg.protocol import DataSpec, Metric, Model
from fedreg.protocol.metric import is_computed


def by_example(model: Model, names: Sequence[str], summaries: NDArray[Any]) -> dict[str, float]:
    """Add the clients' totals and counts, and divide last. A metric of no examples is left out."""
    means = {
        name: totals.sum() / counts.sum() for name, (totals, counts) in _columns(names, summaries)
    }
    return {name: float(value) for name, value in model.finish_metrics(means).items()}


def of_each_client(
    model: Model, names: Sequence[str], summaries: NDArray[Any]
) -> dict[str, NDArray[Any]]:
    """Return each metric's value for each client. It is masked for a client without examples."""
    columns = dict(_columns(names, summaries))
    means = {
        name: totals[counts > 0] / counts[counts > 0] for name, (totals, counts) in columns.items()
    }
    counted = {name: counts > 0 for name, (_, counts) in columns.items()}
    found: dict[str, NDArray[Any]] = {}
    for name, values in model.finish_metrics(means).items():
        # One that the model has renamed or derived has the clients of any other with as many.
        alike = (each for each in counted.values() if each.sum() == np.size(values))
        found[name] = np.ma.array(np.zeros(len(summaries)), mask=True)
        found[name][counted[name] if name in counted else next(alike, slice(None))] = values
    return found


def by_client(figures: Mapping[str, Any], better: Mapping[str, str]) -> dict[str, float]:
    """Average the clients' own metrics; give those in `better` a worst tenth and a spread."""
    found = {}
    for name, each in figures.items():
        if not len(values := each.compressed()):
            continue
        found[f"{name}_by_client"] = float(values.mean())
        if name in better:
            worst_first = np.sort(values)[:: 1 if better[name] == "higher" else -1]
            worst = worst_first[: math.ceil(len(values) / 10)]
            found[f"{name}_worst_tenth"] = (
                math.nan if np.isnan(values).any() else float(worst.mean())
            )
            with np.errstate(invalid="ignore", over="ignore"):
                found[f"{name}_client_sd"] = float(values.std())
    return found


def _columns(names: Sequence[str], summaries: NDArray[Any]) -> list[tuple[str, NDArray[Any]]]:
    """Return the clients' totals and counts of each metric that has any example."""
    _, _, totals, counts = Summaries.of(summaries.astype(np.float64))
    pairs = np.stack([totals.T, counts.T], axis=1)
    return [(name, pair) for name, pair in zip(names, pairs, strict=True) if pair[1].sum() > 0]


class PredictionMetrics:
    """One run's."""

    def __init__(self, config: RunConfig, data: DataSpec, blame: Blame) -> None:
        self._data, self._blame, self._config = data, blame, config
        kind = "classification" if data.classes else "regression"
        made = {each.entry.name: each.load()() for each in config.usual_metrics}
        self.usual = {
            k: v for k, v in made.items() if is_computed(type(v)) and kind in v.task_kinds
        }
        self._chosen: dict[str, Metric] = {}
        if part := config.parts.get("metric"):
            with blame("metric", "its constructor"):
                made[part.name] = part.make()
            self._chosen = {part.name: made[part.name]} if is_computed(part.declaration) else {}
        self.every = list(made.values())
        self.has_usual, self.is_chosen = bool(self.usual), bool(self._chosen)

    def of(
        self,
        test: Clients,
        predictions: NDArray[Any] | None,
        taken: Collection[str],
        is_thorough: bool,
        counts: NDArray[Any] | None,
    ) -> tuple[dict[str, float], dict[str, NDArray[Any]]]:
        """Return the overall metrics, and each client's, which are masked where undefined.

        The usual metrics yield to the names that are `taken` by the model's own. They are computed
        for each client only if `is_thorough`. `counts` says which clients count overall, if the
        run is compared with personal models.
        """
        if predictions is None:
            return {}, {}
        metrics = {k: v for k, v in self.usual.items() if k not in taken} | self._chosen
        labels, sizes, each = self._labels(test), np.diff(test.offsets), dict[str, Any]()
        pieces = [slice(*bounds) for bounds in itertools.pairwise(test.offsets)]
        for name in () if test.ids is None else metrics if is_thorough else self._chosen:
            values = [self._compute(metrics[name], labels[at], predictions[at]) for at in pieces]
            each[name] = np.ma.array([v or 0.0 for v in values], mask=[v is None for v in values])
        rows, overall = slice(None) if counts is None else counts.repeat(sizes), {}
        for name, metric in metrics.items():
            if counts is None or not metric.ranks:
                overall[name] = self._compute(metric, labels[rows], predictions[rows])
            elif name in each and each[name][counts].count():
                overall[name] = float(np.ma.average(each[name][counts], weights=sizes[counts]))
        return {name: value for name, value in overall.items() if value is not None}, each

    def require_reported(self, metrics: Mapping[str, float]) -> None:
        """Refuse a chosen metric that should be among the model's, and isn't."""
        part = self._config.parts.get("metric")
        if part and not self.is_chosen and part.name not in metrics:
            raise InputError(f"metric={part.name}, but the model reports {', '.join(metrics)}.")

    def _labels(self, test: Clients) -> NDArray[Any]:
        labels: NDArray[Any] = test.columns["y"][test.rows]
        return labels if self._data.classes else labels.astype(np.float64) + self._data.label_offset

    def _compute(
        self, metric: Metric, labels: NDArray[Any], predictions: NDArray[Any]
    ) -> float | None:
        if not len(labels):
            return None
        if not np.isfinite(predictions).all():
            return math.nan
        with self._blame("metric", "compute"):
            value = metric.compute(labels.copy(), predictions.copy())
            # scikit-learn gives NaN for a score that is undefined.
            return None if value is None or math.isnan(value) else float(value)
