"""FLARS's client step in TensorFlow."""

import tensorflow as tf

from fedreg.protocol import Broadcast, Context, Tensors
from fedreg_standard import flars


class FlarsClient(flars.FlarsClient):
    def step(
        self, ctx: Context, broadcast: Broadcast, carry: flars.Carry, batch: Tensors
    ) -> flars.Carry:
        sgd, gradients = self.descend(ctx, broadcast, carry.sgd, batch)
        size = tf.reduce_sum(batch["mask"])
        return flars.Carry(
            sgd,
            {k: total + size * gradients[k] for k, total in carry.gradients.items()},
            {k: total + size * tf.norm(gradients[k]) for k, total in carry.norms.items()},
        )
