"""Learning to draw new examples like the data's."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from fedreg.protocol import Dataset, SampleScorer, Task, option
from fedreg_standard.metrics.frechet import FrechetScorer
from fedreg_standard.metrics.wasserstein import WassersteinScorer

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
