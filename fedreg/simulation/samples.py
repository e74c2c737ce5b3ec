"""A generator's samples, and their scores. They come from the same noise in every run."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg.engine.blame import blame
from fedreg.errors import InputError
from fedreg.protocol import (
    AdversarialModel,
    Array,
    SampleScorer,
    Tensors,
)
from fedreg.simulation.build import CompiledRound
from fedreg.streams import Purpose, Streams

SEED = 0
SAMPLE_BATCH = 250


class SampleGenerator:
    """A model's generator, compiled."""

    def __init__(self, training: CompiledRound) -> None:
        ctx, parts = training.program.ctx, training.program.parts
        model = parts.model
        if not isinstance(model, AdversarialModel):
            raise InputError(
                f"There is nothing to sample: {parts.labels['model']} has no generator."
            )

        def generate(weights: Tensors, noise: Array) -> Array:
            with parts.blame("model", "generate"):
                samples = model.generate(ctx, weights, noise)
                return ctx.xp.reshape(samples, (SAMPLE_BATCH, *ctx.data.input_shape))

        self._shape = (SAMPLE_BATCH, model.noise_size)
        arguments = training.program.initial_state.weights, np.zeros(self._shape, np.float32)
        self._generate: Callable[..., Array] = training.program.builds.once(
            "generate", arguments, lambda: training.engine.compile(generate, *arguments), False
        )

    def draw(self, weights: Tensors, count: int) -> NDArray[Any]:
        """Return the first `count` samples."""
        if isinstance(count, bool) or not isinstance(count, int | np.integer) or count < 1:
            raise InputError(f"count={count!r} is not valid: expected a whole number, at least 1.")
        rng = Streams(SEED).at(Purpose.SAMPLES)
        batches = [
            np.asarray(self._generate(weights, rng.standard_normal(self._shape, np.float32)))
            for _ in range(0, count, SAMPLE_BATCH)
        ]
        return np.concatenate(batches)[:count]


def sample_scores(scorer: SampleScorer, samples: NDArray[Any]) -> dict[str, float]:
    """Return the scorer's metrics, or the share of finite values if that isn't all of them."""
    if (share := float(np.isfinite(samples).mean())) < 1:
        return {"finite_samples": share}
    with blame("the task's scorer", "scores"):
        return {name: float(value) for name, value in scorer.scores(samples).items()}


def sample_picture(scorer: SampleScorer, samples: NDArray[Any]) -> bytes | None:
    """Return a PNG file, if the samples are finite."""
    if not np.isfinite(samples).all():
        return None
    with blame("the task's scorer", "picture"):
        return scorer.picture(samples)
