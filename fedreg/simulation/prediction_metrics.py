"""The metrics that are computed from a run's predictions: the chosen one, and fedreg's usual."""

import itertools
import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg.config.run_config import RunConfig
from fedreg.data.clients import Clients
from fedreg.engine.blame import Blame
from fedreg.errors import InputError
from fedreg.protocol import DataSpec, Metric
from fedreg.protocol.metric import is_computed


class PredictionMetrics:
    """One run's."""

    def __init__(self, config: RunConfig, data: DataSpec, blame: Blame) -> None:
        self._data, self._blame, self._config = data, blame, config
        kind = "classification" if data.classes else "regression"
        usual = {each.entry.name: each.load() for each in config.usual_metrics}
        self._usual = {k: v() for k, v in usual.items() if is_computed(v) and kind in v.task_kinds}
        self._chosen: dict[str, Metric] = {}
        if (part := config.parts.get("metric")) and is_computed(part.declaration):
            with blame("metric", "its constructor"):
                self._chosen[part.name] = part.make()
        self.has_usual, self.is_chosen = bool(self._usual), bool(self._chosen)

    def of(
        self,
        test: Clients,
        predictions: NDArray[Any] | None,
        taken: Collection[str],
        is_thorough: bool,
    ) -> tuple[dict[str, float], dict[str, NDArray[Any]]]:
        """Return the metrics of all rows, and each client's, which are masked where undefined.

        The usual metrics yield to the names that are `taken` by the model's own. They are computed
        for each client only if `is_thorough`.
        """
        if predictions is None:
            return {}, {}
        metrics = {k: v for k, v in self._usual.items() if k not in taken} | self._chosen
        labels, each = self._labels(test), dict[str, NDArray[Any]]()
        pieces = [slice(*bounds) for bounds in itertools.pairwise(test.offsets)]
        for name in () if test.ids is None else metrics if is_thorough else self._chosen:
            values = [self._compute(metrics[name], labels[at], predictions[at]) for at in pieces]
            each[name] = np.ma.array([v or 0.0 for v in values], mask=[v is None for v in values])
        return self._overall(metrics, labels, predictions), each

    def chosen_of(self, test: Clients, predictions: NDArray[Any]) -> dict[str, float]:
        """Return the chosen metric of all rows."""
        return self._overall(self._chosen, self._labels(test), predictions)

    def require_reported(self, metrics: Mapping[str, float]) -> None:
        """Refuse a chosen metric that should be among the model's, and isn't."""
        part = self._config.parts.get("metric")
        if part and not self.is_chosen and part.name not in metrics:
            raise InputError(f"metric={part.name}, but the model reports {', '.join(metrics)}.")

    def _overall(
        self, metrics: Mapping[str, Metric], labels: NDArray[Any], predictions: NDArray[Any]
    ) -> dict[str, float]:
        found = {name: self._compute(each, labels, predictions) for name, each in metrics.items()}
        return {name: value for name, value in found.items() if value is not None}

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
