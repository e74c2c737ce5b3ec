"""From clients' totals and counts to metrics. A metric of no examples is left out."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg.protocol import Model


def by_example(model: Model, names: Sequence[str], summaries: NDArray[Any]) -> dict[str, float]:
    """Add the clients' totals and counts, and divide last."""
    means = {
        name: totals.sum() / counts.sum() for name, (totals, counts) in _columns(names, summaries)
    }
    return _finished(model, means)


def by_client(model: Model, names: Sequence[str], summaries: NDArray[Any]) -> dict[str, float]:
    """Average each client's own metric, over the clients that have one."""
    means = {
        name: totals[counts > 0] / counts[counts > 0]
        for name, (totals, counts) in _columns(names, summaries)
    }
    return _finished(model, means)


def _columns(names: Sequence[str], summaries: NDArray[Any]) -> list[tuple[str, NDArray[Any]]]:
    pairs = summaries[:, 2:].astype(np.float64).T.reshape(len(names), 2, len(summaries))
    return [(name, pair) for name, pair in zip(names, pairs, strict=True) if pair[1].sum() > 0]


def _finished(model: Model, means: Mapping[str, Any]) -> dict[str, float]:
    return {name: float(value.mean()) for name, value in model.finish_metrics(means).items()}
