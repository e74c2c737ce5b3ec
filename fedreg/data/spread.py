"""How the rows and their labels are spread over the clients."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg.data.federated import Clients
from fedreg.data.labels import class_names_of
from fedreg.protocol import Dataset
from fedreg.results.record import SavedSpread

MOST_CLASSES, BINS = 30, 5
MOST_CLIENTS = 300


@dataclass(frozen=True)
class Spread:
    """Each client's size, and its count of each group of labels. The largest client is first."""

    ids: NDArray[Any]
    sizes: NDArray[Any]
    counts: NDArray[Any] | None
    groups: list[str]

    def for_picture(self) -> SavedSpread:
        """Return it as plain data, with no more clients than a picture can show."""
        count = len(self.sizes)
        shown = np.linspace(0, count - 1, min(count, MOST_CLIENTS)).round().astype(int)
        return {
            "clients": count,
            "ids": self.ids[shown].tolist(),
            "sizes": self.sizes[shown].tolist(),
            "counts": None if self.counts is None else self.counts[shown].tolist(),
            "groups": self.groups,
        }

    @property
    def skew(self) -> float | None:
        """The mean total-variation distance of a client's labels from all the labels."""
        if self.counts is None:
            return None
        held = self.counts[self.sizes > 0]
        gaps = held / held.sum(axis=1, keepdims=True) - held.sum(axis=0) / held.sum()
        return float(np.abs(gaps).sum(axis=1).mean() / 2)


def spread_of(dataset: Dataset, clients: Clients) -> Spread:
    """Count the training rows. Labels that are numbers go in ranges, and rare classes in one."""
    assert clients.ids is not None
    sizes = np.diff(clients.offsets)
    order = np.argsort(-sizes, kind="stable")
    y = clients.columns.get("y")
    if y is None or y.ndim != 1 or y.dtype.kind not in "iuf" or not np.isfinite(y).all():
        return Spread(clients.ids[order], sizes[order], None, [])
    labels, groups = _grouped(dataset, y[clients.rows])
    cells = np.repeat(np.arange(len(sizes)), sizes) * len(groups) + labels
    counts = np.bincount(cells, minlength=len(sizes) * len(groups)).reshape(len(sizes), -1)
    return Spread(clients.ids[order], sizes[order], counts[order], groups)


def _grouped(dataset: Dataset, y: NDArray[Any]) -> tuple[NDArray[Any], list[str]]:
    if not dataset.spec.classes:
        values, start = np.unique(y), dataset.spec.label_offset
        if len(values) <= 2 * BINS:
            return np.searchsorted(values, y), [_written(each, start, "g") for each in values]
        edges = np.unique(np.quantile(y, np.arange(BINS) / BINS))
        ranges = [f"from {_written(each, start, '.4g')}" for each in edges]
        return np.searchsorted(edges, y, "right") - 1, ranges
    names = class_names_of(dataset)
    if len(names) <= 100:
        return y, list(names)
    common = np.sort(np.argsort(-np.bincount(y, minlength=len(names)))[: MOST_CLASSES - 1])
    numbers = np.full(len(names), len(common))
    numbers[common] = np.arange(len(common))
    return numbers[y], [*(names[each] for each in common), "all others"]


def _written(label: float, offset: float, form: str) -> str:
    return f"{offset:.17g}{label:+{form}}" if offset else f"{label:{form}}"
