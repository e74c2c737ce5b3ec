"""Metrics, from the totals and counts that clients reported."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg.engine.program.records import Summaries
from fedreg.protocol import Model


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
    """Average the clients' own metrics; for those in `better`, over the worst tenth too."""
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
    return found


def _columns(names: Sequence[str], summaries: NDArray[Any]) -> list[tuple[str, NDArray[Any]]]:
    """Return the clients' totals and counts of each metric that has any example."""
    _, _, totals, counts = Summaries.of(summaries.astype(np.float64))
    pairs = np.stack([totals.T, counts.T], axis=1)
    return [(name, pair) for name, pair in zip(names, pairs, strict=True) if pair[1].sum() > 0]
