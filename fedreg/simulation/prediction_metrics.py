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
        self.usual = {k: v() for k, v in usual.items() if is_computed(v) and kind in v.task_kinds}
        self._chosen: dict[str, Metric] = {}
        if (part := config.parts.get("metric")) and is_computed(part.declaration):
            with blame("metric", "its constructor"):
                self._chosen[part.name] = part.make()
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
