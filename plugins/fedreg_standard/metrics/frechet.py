"""The Frechet distance between Gaussians fitted to a small classifier's features."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg.protocol import Dataset
from fedreg_standard.metrics.base import DistanceScorer, some, values

FEATURES = 64
MOST_ROWS = 20_000
EXAMPLES_SEEN = 100_000


def frechet_distance(one: NDArray[Any], other: NDArray[Any]) -> float:
    """Return |m1 - m2|^2 + trace(C1 + C2 - 2 sqrt(C1 C2)) for two sets of rows."""
    first, second = (np.atleast_2d(np.cov(each, rowvar=False)) for each in (one, other))
    # By way of symmetric matrices, which stays real where a dead feature makes one singular.
    spread, axes = np.linalg.eigh(first)
    root = axes * np.sqrt(spread.clip(0)) @ axes.T
    cross = np.sqrt(np.linalg.eigvalsh(root @ second @ root).clip(0)).sum()
    shift = one.mean(axis=0) - other.mean(axis=0)
    return max(0.0, float(shift @ shift + first.trace() + second.trace() - 2 * cross))


class FrechetScorer(DistanceScorer):
    """The features are the hidden layer of a classifier, trained once on the training rows."""

    names = ("frechet_distance", "floor")

    def __init__(self, dataset: Dataset, count: int) -> None:
        # Slow to import, and absent from some workers.
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.neural_network import MLPClassifier

        columns = dataset.train.take(some(len(dataset.train), MOST_ROWS)).columns
        x, y = values(columns["x"]).reshape(len(columns["y"]), -1), columns["y"]
        epochs = min(200, EXAMPLES_SEEN // len(y))
        classifier = MLPClassifier(
            [FEATURES], learning_rate_init=0.003, max_iter=epochs, random_state=0
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            classifier.fit(x, y)
        self._kernel, self._bias = classifier.coefs_[0], classifier.intercepts_[0]
        super().__init__(dataset, count)

    def distance(self, samples: NDArray[Any]) -> float:
        return frechet_distance(self._features(samples), self._features(self.real))

    def _features(self, x: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(np.maximum(x.reshape(len(x), -1) @ self._kernel + self._bias, 0))
