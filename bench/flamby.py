"""FLamby's model and weighting for Fed-Heart-Disease, as a plugin for flamby.toml."""

import numpy as np

import fedreg
from fedreg.protocol import Model, Phase
from fedreg_standard import LocalSGD

FIRST_SEED = 42


@fedreg.register("flamby-logistic")
class Logistic(Model):
    """Logistic regression, from the weights that PyTorch draws under FLamby's seeds."""

    task_kinds = ("classification",)

    def init(self, data, rng):
        # The first half of a stream's key is the run's seed.
        seed = FIRST_SEED + int(rng.bit_generator.state["state"]["key"][0])
        # PyTorch takes 24 bits of each Mersenne Twister word, for the weights and then the bias.
        (width,) = data.input_shape
        words = np.random.RandomState(seed).randint(2**32, size=width + 1, dtype=np.uint32)
        drawn = (2 * (words % 2**24) / 2**24 - 1) / np.sqrt(width)
        return {"dense0/kernel": drawn[:-1, None], "dense0/bias": drawn[-1:]}

    def apply(self, ctx, weights, batch, training):
        logit = ctx.xp.matmul(batch["x"], weights["dense0/kernel"]) + weights["dense0/bias"]
        return ctx.xp.concat([ctx.xp.zeros_like(logit), logit], axis=1), {}


@fedreg.register("flamby-client")
class BySize(LocalSGD):
    """Local SGD in which a client counts by its rows, although all take the same steps."""

    def phases(self, ctx):
        return [Phase("count", None), *super().phases(ctx)]

    def begin(self, ctx, broadcast, state):
        return super().begin(ctx, broadcast, state)._replace(extra=0.0)

    def step(self, ctx, broadcast, carry, batch):
        if ctx.phase == "count":
            return carry._replace(extra=ctx.xp.sum(batch["mask"]))
        return super().step(ctx, broadcast, carry, batch)

    def end(self, ctx, broadcast, carry):
        return super().end(ctx, broadcast, carry)._replace(weight=carry.extra)
