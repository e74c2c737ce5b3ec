"""The two places where other parts change a client's work: on each batch, and on its update.

Augmentation and poisoning are stages on batches, and compression and corruption are stages on
updates. A client runs whatever stages it is given, and knows nothing else of their parts.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fedreg.engine.plan import ClientInputs
from fedreg.engine.program.records import Shared
from fedreg.engine.program.validation import spec_of
from fedreg.protocol import Array, Noise, Tensors, Tree

STAGE_NOISE = "fedreg/stage/"
"""This starts the name of a stage's noise, which has a stream of its own."""


class Sending(NamedTuple):
    """What passes through the stages on updates."""

    update: Tensors
    """It has whole embedding tables."""
    weight: Array
    kept: dict[str, Tree]
    """By role, what the stages keep on this client from one of its rounds to the next."""


class Needs(NamedTuple):
    """What the stages on updates need of each client, which follows from an update's shapes."""

    kept: Mapping[str, Tree] = {}
    """`Sending.kept` before a client's first round."""
    noise: Mapping[str, Noise] = {}
    """To be drawn for each of its rounds. It arrives in `ClientInputs.noise`."""


BatchStage: TypeAlias = Callable[[Shared, Tensors], Tensors]
"""Returns the batch that the client's step gets."""
UpdateStage: TypeAlias = Callable[[Shared, ClientInputs, Sending], Sending]
"""Returns what the client sends and keeps."""


class Stages(NamedTuple):
    """Stages of both sorts, each in the order that they run in."""

    on_batch: Sequence[BatchStage]
    on_update: Sequence[UpdateStage]
    noise: Mapping[str, Noise] = {}
    """What they need drawn for each example of each step. It arrives in the batch."""


def chained(*groups: Stages) -> Stages:
    """Return the stages of several parts, one after another."""
    return Stages(
        [stage for group in groups for stage in group.on_batch],
        [stage for group in groups for stage in group.on_update],
        {name: each for group in groups for name, each in group.noise.items()},
    )


def pixel_scaling(xp: Any) -> Stages:
    """Return the stage that divides a uint8 `x` by 255, which lets the data stay small."""
    return Stages([lambda shared, batch: scaled_pixels(xp, batch)], [])


def scaled_pixels(xp: Any, batch: Tensors) -> Tensors:
    """Return a batch in which a uint8 `x` is divided by 255."""
    if "x" in batch and spec_of(batch["x"]).dtype == np.uint8:
        return {**batch, "x": xp.astype(batch["x"], xp.float32) / 255}
    return batch
