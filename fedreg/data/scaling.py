"""Standardizing features on the training rows, once any others have been held out."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg.protocol import Dataset, Examples

BLOCK_VALUES = 1 << 19


def standardized(dataset: Dataset, in_place: bool) -> Dataset:
    """Scale the places that `dataset.standardize` lists to mean 0 and variance 1."""
    if dataset.standardize is None or not len(dataset.train):
        return dataset
    x, places = dataset.train.columns["x"], list(dataset.standardize)
    count = np.maximum(sum((~np.isnan(x[rows, places])).sum(axis=0) for rows in _blocks(x)), 1)
    mean = sum(np.nansum(x[rows, places], axis=0, dtype=np.float64) for rows in _blocks(x)) / count
    variance = sum(np.nansum((x[rows, places] - mean) ** 2, axis=0) for rows in _blocks(x)) / count
    # A constant, or a category that no training row has, can't be learnt from, so it becomes 0.
    unseen = np.flatnonzero(~x.any(axis=0))
    factor = np.divide(1, np.sqrt(variance), out=np.zeros(len(places)), where=variance > 0)

    def scaled(examples: Examples) -> Examples:
        values = examples.columns["x"].astype(np.float32, copy=not in_place)
        for rows in _blocks(values):
            values[rows, places] = np.nan_to_num((values[rows, places] - mean) * factor)
        values[:, unseen] = 0
        return replace(examples, columns={**examples.columns, "x": values})

    test = None if dataset.test is None else scaled(dataset.test)
    return replace(dataset, train=scaled(dataset.train), test=test, standardize=None)


def _blocks(x: NDArray[Any]) -> list[slice]:
    step = max(1, BLOCK_VALUES // x.shape[1])
    return [slice(start, start + step) for start in range(0, len(x), step)]
