"""The base of the generation tasks, and one of made-up points that needs no download."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from fedreg import InputError
from fedreg.protocol import Dataset, DataSpec, Examples, SampleScorer, Task, option
from fedreg_standard.metrics.samples import FrechetScorer, WassersteinScorer

DEFAULTS = {
    "run.model": "gan-mlp",
    "bench.rounds": 2000,
    "bench.eval_every": 200,
    "run.clients_per_round": 4,
    "client_update.gradient_penalty": 1.0,
    "dp.clip": 0.01,
}


class Generative(Task):
    """The base of the generation tasks."""

    kind = "generation"
    defaults: ClassVar[Mapping[str, Any]] = DEFAULTS

    samples: int = option(
        2000, "Samples to score; at most as many as there are training rows.", at_least=2
    )

    def scores(self, dataset: Dataset) -> Sequence[str]:
        return _scorer_for(dataset).names

    def scorer(self, dataset: Dataset) -> SampleScorer:
        return _scorer_for(dataset)(dataset, self.samples)


def _scorer_for(dataset: Dataset) -> type[FrechetScorer | WassersteinScorer]:
    """Labelled images are compared by a classifier's features, and anything else as it is."""
    has_features = len(dataset.spec.input_shape) > 1 and "y" in dataset.train.columns
    return FrechetScorer if has_features else WassersteinScorer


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
