"""A generator's samples, and their scores. They come from the same noise in every run."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg.engine.blame import blame
from fedreg.errors import InputError
from fedreg.protocol import AdversarialModel, Array, Context, SampleScorer, Tensors
from fedreg.simulation.setup.build import CompiledRound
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
        self._model, function = model, functools.partial(generate, ctx, parts.blame)
        noise = np.zeros((SAMPLE_BATCH, model.noise_size), np.float32)
        arguments = training.program.initial_state.weights, noise
        self._generate: Callable[..., Array] = training.program.builds.once(
            "generate", arguments, lambda: training.engine.compile(function, *arguments), False
        )

    def draw(self, weights: Tensors, count: int) -> NDArray[Any]:
        """Return the first `count` samples."""
        return draw_samples(self._generate, self._model, weights, count, SEED)


def generate(ctx: Context, blame: Callable[..., Any], weights: Tensors, noise: Array) -> Array:
    """Return one batch of samples."""
    with blame("model", "generate"):
        samples = ctx.model.generate(ctx, weights, noise)
        return ctx.xp.reshape(samples, (SAMPLE_BATCH, *ctx.data.input_shape))


def draw_samples(
    generate: Callable[..., Array], model: AdversarialModel, weights: Tensors, count: int, seed: int
) -> NDArray[Any]:
    """Return the first `count` samples of a seed, from a function of (weights, noise)."""
    if isinstance(count, bool) or not isinstance(count, int | np.integer) or count < 1:
        raise InputError(f"count={count!r} is not valid: expected a whole number, at least 1.")
    rng, shape = Streams(seed).at(Purpose.SAMPLES), (SAMPLE_BATCH, model.noise_size)
    batches = [
        np.asarray(generate(weights, rng.standard_normal(shape, np.float32)))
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
