"""Standardizing features on the training rows, once any others have been held out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg.data.encoding import Scaling
from fedreg.protocol import Dataset, Examples

BLOCK_VALUES = 1 << 19


@dataclass(frozen=True)
class Scale:
    """What takes some places of a flattened `x` to mean 0 and variance 1. NaN becomes the mean."""

    places: NDArray[Any]
    mean: NDArray[Any]
    factor: NDArray[Any] | None
    """None if only NaN is to be replaced."""
    squashes: bool = False
    """Whether each value then becomes its inverse hyperbolic sine, which is like a logarithm."""

    @classmethod
    def of(
        cls, x: NDArray[Any], rows: NDArray[Any], places: Sequence[int], rescales: bool = True
    ) -> "Scale":
        """Return the scale of some rows."""
        flat, at = x.reshape(len(x), -1), np.array(places, int)
        count, total, squares = np.zeros((3, len(at)))
        for block in _blocks(flat, rows):
            values = flat[block][:, at]
            count += (~np.isnan(values)).sum(axis=0)
            total += np.nansum(values, axis=0, dtype=np.float64)
        mean = total / np.maximum(count, 1)
        for block in _blocks(flat, rows):
            squares += np.nansum((flat[block][:, at] - mean) ** 2, axis=0)
        # A constant can't be learnt from, so it becomes 0.
        deviation = np.sqrt(squares / np.maximum(count, 1))
        factor = np.divide(1, deviation, out=np.zeros(len(at)), where=deviation > 0)
        return cls(at, mean, factor if rescales else None)

    def to_json(self) -> dict[str, Any]:
        """Return its numbers by place. The places themselves are the same for all clients."""
        factor = None if self.factor is None else self.factor.tolist()
        return {"mean": self.mean.tolist(), "factor": factor} | (
            {"squashes": True} if self.squashes else {}
        )

    @classmethod
    def from_json(cls, stored: Mapping[str, Any], places: Sequence[int]) -> "Scale":
        """The inverse of `to_json`."""
        factor = None if stored["factor"] is None else np.array(stored["factor"])
        return cls(np.array(places, int), np.array(stored["mean"]), factor, "squashes" in stored)

    def undo(self, x: NDArray[Any]) -> None:
        """Take all of a contiguous `x` back to its own units, in place."""
        if self.factor is not None:
            flat, is_varied = x.reshape(len(x), -1), self.factor > 0
            deviation = np.divide(1, self.factor, out=np.zeros(len(is_varied)), where=is_varied)
            values = np.sinh(flat[:, self.places]) if self.squashes else flat[:, self.places]
            flat[:, self.places] = values * deviation + self.mean

    def apply(self, x: NDArray[Any], rows: NDArray[Any]) -> None:
        """Scale some rows of a contiguous `x`, in place."""
        flat = x.reshape(len(x), -1)
        for block in _blocks(flat, rows):
            whole = flat[block]
            values = whole[:, self.places]
            if self.factor is None:
                whole[:, self.places] = np.where(np.isnan(values), self.mean, values)
            else:
                values = np.nan_to_num((values - self.mean) * self.factor)
                whole[:, self.places] = np.arcsinh(values) if self.squashes else values
            flat[block] = whole


def standardized(dataset: Dataset, in_place: bool) -> Dataset:
    """Scale the places that `dataset.standardize` lists by all the training rows."""
    if dataset.standardize is None or not len(dataset.train):
        return dataset
    x = dataset.train.columns["x"]
    scale = Scale.of(x, np.arange(len(x)), dataset.standardize)
    unseen = ~x.any(axis=0)  # Nor can a category be learnt from that no training row has.

    def scaled(examples: Examples) -> Examples:
        values = examples.columns["x"].astype(
            np.float32, order="C", copy=not in_place or examples is dataset.server
        )
        if len(values):
            scale.apply(values, np.arange(len(values)))
        values[:, unseen] = 0
        return replace(examples, columns={**examples.columns, "x": values})

    test, server = (
        None if each is None else scaled(each) for each in (dataset.test, dataset.server)
    )
    scaling: Scaling = {
        "places": list(map(int, dataset.standardize)),
        "unseen": np.flatnonzero(unseen).tolist(),
        "default": scale.to_json(),
        "clients": {},
    }
    train, encoding = scaled(dataset.train), {**dataset.encoding, "scaling": scaling}
    return replace(
        dataset, train=train, test=test, server=server, standardize=None, encoding=encoding
    )


def _blocks(flat: NDArray[Any], rows: NDArray[Any]) -> list[NDArray[Any]]:
    step = max(1, BLOCK_VALUES // flat.shape[1])
    return [rows[start : start + step] for start in range(0, len(rows), step)]
