"""Augmentation, as a stage on a client's batches."""

from dataclasses import replace

from fedreg.engine.program.client_stages import STAGE_NOISE, Stages
from fedreg.engine.program.parts import Parts
from fedreg.engine.program.records import Shared
from fedreg.engine.program.validation import as_arrays, require_among
from fedreg.protocol import Context, Tensors


def augmenting(ctx: Context, parts: Parts) -> Stages:
    """Return what the run's augmentation adds to a client's work, if it has one."""
    if parts.augment is None:
        return Stages([], [])
    with parts.blame("augment", "noise"):
        declared = dict(parts.augment.noise(ctx))

    def augment(shared: Shared, batch: Tensors) -> Tensors:
        assert parts.augment is not None
        batch = dict(batch)
        noise = {name: batch.pop(STAGE_NOISE + name) for name in declared}
        with parts.blame("augment", "apply"):
            columns = parts.augment.apply(replace(ctx, round=shared.round, noise=noise), {**batch})
            columns = as_arrays(ctx.xp, columns)
            require_among("the batch", batch, columns)
        return {**batch, **columns}

    return Stages([augment], [], {STAGE_NOISE + name: each for name, each in declared.items()})
