"""The GAN's two losses in TensorFlow."""

import tensorflow as tf

from fedreg.protocol import Array, Context, Tensors
from fedreg_standard.algorithms import gan


class GanClient(gan.GanClient):
    def gradients(
        self, ctx: Context, weights: Tensors, discriminator: Tensors, batch: Tensors
    ) -> tuple[Array, Tensors]:
        model, real = gan.networks(ctx), batch["x"]
        example_axes = list(range(1, len(real.shape)))
        fake = model.generate(ctx, weights, batch["noise"])
        between = real + tf.reshape(batch["alpha"], [-1] + [1] * len(example_axes)) * (fake - real)
        weights = {**weights, **discriminator}
        with tf.GradientTape() as tape:
            tape.watch(discriminator)
            both = model.discriminate(ctx, weights, tf.concat([fake, real], axis=0))
            of_fake, of_real = tf.split(both, 2)
            with tf.GradientTape() as inner:
                inner.watch(between)
                of_between = model.discriminate(ctx, weights, between)
            slopes = inner.gradient(of_between, between)
            steepness = tf.sqrt(tf.reduce_sum(tf.square(slopes), example_axes) + gan.TINY)
            losses = of_fake - of_real + self.gradient_penalty * tf.square(steepness - 1)
            loss = tf.reduce_sum(losses * batch["mask"]) / tf.reduce_sum(batch["mask"])
        return loss, tape.gradient(loss, discriminator, unconnected_gradients="zero")


class GanServer(gan.GanServer):
    def gradients(
        self, ctx: Context, weights: Tensors, generator: Tensors, noise: Array
    ) -> tuple[Array, Tensors]:
        model = gan.networks(ctx)
        with tf.GradientTape() as tape:
            tape.watch(generator)
            fake = model.generate(ctx, {**weights, **generator}, noise)
            loss = -tf.reduce_mean(model.discriminate(ctx, weights, fake))
        return loss, tape.gradient(loss, generator, unconnected_gradients="zero")
