"""FLARS's client step in JAX."""

import jax.numpy as jnp

from fedreg.protocol import Broadcast, Context, Tensors, counted
from fedreg_jax.algorithms.fedavg import gradients_of
from fedreg_standard.algorithms import flars
from fedreg_standard.algorithms.fedavg import advanced, is_plain_sgd
from fedreg_standard.algorithms.flars import Carry


class FlarsClient(flars.FlarsClient):
    follows_options = True

    def step(self, ctx: Context, broadcast: Broadcast, carry: Carry, batch: Tensors) -> Carry:
        if not is_plain_sgd(self, ctx):
            return super().step(ctx, broadcast, carry, batch)
        sgd, rate, size = carry.sgd, self.rate(ctx), counted(ctx, batch).sum()
        fixed = {**broadcast.weights, **sgd.statistics}
        gradients, forward = gradients_of(ctx, fixed, sgd.trained, batch)
        return Carry(
            advanced(sgd, {k: w - rate * gradients[k] for k, w in sgd.trained.items()}, forward),
            {k: total + size * gradients[k] for k, total in carry.gradients.items()},
            {k: total + size * jnp.linalg.norm(gradients[k]) for k, total in carry.norms.items()},
        )
