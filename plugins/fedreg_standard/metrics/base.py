"""Scoring samples by their distance from held-out real ones."""

from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from fedreg import InputError
from fedreg.protocol import Dataset, SampleScorer
from fedreg_standard.metrics import sample_plot

MOST_REAL = 10_000


def values(x: NDArray[Any]) -> NDArray[Any]:
    """Return examples as a model meets them, in float64."""
    return x / 255.0 if x.dtype == np.uint8 else x.astype(np.float64)


def some(rows: int, count: int) -> NDArray[Any]:
    """Return at most `count` row numbers, the same ones each time."""
    return np.random.default_rng(0).permutation(rows)[:count]


class DistanceScorer(SampleScorer):
    """Gives a distance, and its floor: that of as many training rows, which are real."""

    names: ClassVar[tuple[str, str]]

    def __init__(self, dataset: Dataset, count: int) -> None:
        assert dataset.test is not None
        train, test = dataset.train.columns["x"], dataset.test.columns["x"]
        if min(len(train), len(test)) < 2:
            raise InputError("Scoring a generator takes two training rows and two test rows.")
        self.count = min(count, len(train))
        self.real = values(test[some(len(test), MOST_REAL)])
        self._floor = self.distance(values(train[some(len(train), self.count)]))

    @abstractmethod
    def distance(self, samples: NDArray[Any]) -> float:
        """Return the distance of some samples from `self.real`."""

    def scores(self, samples: NDArray[Any]) -> dict[str, float]:
        scores = dict(zip(self.names, (self.distance(values(samples)), self._floor), strict=True))
        return scores | {"samples": len(samples), "real_samples": len(self.real)}

    def picture(self, samples: NDArray[Any]) -> bytes:
        return sample_plot.compare(values(samples), self.real)
