"""Numbers near -1 and near 2: the smallest problem on which a GAN can drop a mode."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from fedreg import InputError
from fedreg.protocol import Dataset, DataSpec, Examples, SampleScorer
from fedreg_standard.metrics.wasserstein import WassersteinScorer
from fedreg_standard.tasks.generation import DEFAULTS, Generative

MODES, STANDARD_DEVIATION = (-1, 2), 0.01
ROWS = 4000


class GaussianMixture(Generative):
    """Two equal modes, at -1 and 2, of standard deviation 0.01. Needs no download."""

    is_public = True
    defaults: ClassVar[Mapping[str, Any]] = DEFAULTS | {
        "client_update.client_lr": 0.1,
        "model.noise_size": 4,
        "model.generator_hidden": (32, 32),
        "model.discriminator_hidden": (32, 32),
    }
    partition: ClassVar[str] = "iid"  # type: ignore[misc]
    alpha: ClassVar[None] = None  # type: ignore[misc]
    shards_per_client: ClassVar[int] = 2  # type: ignore[misc]
    clients = 20

    def read(self) -> Dataset:
        if self.data or self.test_data:
            raise InputError(
                "gaussian-mixture brings its own data. For your file, use -t generation."
            )
        rng = np.random.default_rng(0)

        def draw() -> Examples:
            x = rng.normal(rng.permutation(np.resize(MODES, ROWS)), STANDARD_DEVIATION)
            return Examples({"x": x[:, None].astype(np.float32)})

        return Dataset(DataSpec((1,)), draw(), draw())

    def scorer(self, dataset: Dataset) -> SampleScorer:
        return WassersteinScorer(dataset, self.samples, MODES)
