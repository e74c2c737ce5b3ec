"""Scoring samples by their distance from held-out real ones, and drawing them beside those."""

import io
import warnings
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from fedreg import InputError
from fedreg.protocol import Dataset, SampleScorer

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
        return compare(values(samples), self.real)


SLICES = 128
NEAR = 0.5


class WassersteinScorer(DistanceScorer):
    """Also gives the share of the samples within 0.5 of each of some known modes."""

    names = ("wasserstein", "floor")

    def __init__(self, dataset: Dataset, count: int, modes: Sequence[float] = ()) -> None:
        self._modes = modes
        super().__init__(dataset, count)

    def distance(self, samples: NDArray[Any]) -> float:
        from scipy.stats import wasserstein_distance  # It is slow to import.

        fake, real = (each.reshape(len(each), -1) for each in (samples, self.real))
        width = real.shape[1]
        directions = np.random.default_rng(0).normal(size=(SLICES if width > 1 else 1, width))
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        return float(
            np.mean(list(map(wasserstein_distance, directions @ fake.T, directions @ real.T)))
        )

    def scores(self, samples: NDArray[Any]) -> dict[str, float]:
        shares = {
            f"mode_share/{mode:g}": float(np.mean(np.abs(samples - mode) <= NEAR))
            for mode in self._modes
        }
        return super().scores(samples) | shares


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


SIDE = 8
COLOURS = {"generated": "#D55E00", "real": "#0072B2"}


def compare(generated: NDArray[Any], real: NDArray[Any]) -> bytes:
    """Draw the first images in two grids; else a histogram, or the first two values as points."""
    from matplotlib.figure import Figure  # It is slow to import.

    figure = Figure(figsize=(8, 4.3), dpi=100, layout="constrained")
    sets = {"generated": generated, "real": real}
    if real.ndim == 3 or (real.ndim == 4 and real.shape[3] in (1, 3)):
        low, span = real.min(), np.ptp(real) or 1
        for axes, (name, images) in zip(figure.subplots(1, 2), sets.items(), strict=True):
            grid = _grid(np.clip((images[: SIDE**2] - low) / span, 0, 1))
            axes.imshow(grid, cmap="gray_r", vmin=0, vmax=1, interpolation="nearest")
            axes.set(title=name, xticks=[], yticks=[])
    else:
        _plot(figure.subplots(), {name: x.reshape(len(x), -1) for name, x in sets.items()})
    png = io.BytesIO()
    figure.savefig(png, format="png", metadata={"Software": None})
    return png.getvalue()


def _grid(images: NDArray[Any]) -> NDArray[Any]:
    images = images.reshape(*images.shape[:3], -1)
    cells = np.pad(images, ((0, SIDE**2 - len(images)), (1, 1), (1, 1), (0, 0)))
    _, height, width, channels = cells.shape
    rows = cells.reshape(SIDE, SIDE, height, width, channels).swapaxes(1, 2)
    return rows.reshape(SIDE * height, SIDE * width, channels)


def _plot(axes: Any, sets: dict[str, NDArray[Any]]) -> None:
    for name, rows in reversed(sets.items()):
        style = {"label": name, "color": COLOURS[name], "alpha": 0.6}
        if rows.shape[1] == 1:
            bins = np.histogram_bin_edges(np.concatenate(list(sets.values())), 61)
            axes.hist(rows[:, 0], bins, weights=np.full(len(rows), 1 / len(rows)), **style)
            axes.set(xlabel="value", ylabel="share of samples")
        else:
            axes.scatter(*rows[:2000, :2].T, s=8, marker="o" if name == "real" else "x", **style)
            axes.set(xlabel="first value", ylabel="second value")
    axes.legend()
