"""The Wasserstein-1 distance, sliced above one dimension."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg.protocol import Dataset
from fedreg_standard.metrics.base import DistanceScorer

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
