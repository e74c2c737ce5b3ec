"""The steps of FedAvg, FLARS, reconstruction and the GAN, in TensorFlow."""

import tensorflow as tf

from fedreg.protocol import Array, Broadcast, Context, Forward, Tensors, Tree, counted
from fedreg_standard.algorithms import fedavg, flars, gan, reconstruction
from fedreg_standard.algorithms.fedavg import Carry, advanced, is_plain_sgd
from fedreg_standard.algorithms.reconstruction import Reconstructing
from fedreg_tf import graphs


class FedAvgClient(fedavg.FedAvgClient):
    follows_options = True

    def step(self, ctx: Context, broadcast: Broadcast, carry: Carry, batch: Tensors) -> Tree:
        if not is_plain_sgd(self, ctx, carry.trained):
            return super().step(ctx, broadcast, carry, batch)
        fixed = {**broadcast.weights, **carry.statistics}
        return advanced(carry, *sgd_step(ctx, fixed, carry.trained, batch, self.rate(ctx)))


def sgd_step(
    ctx: Context, fixed: Tensors, trained: Tensors, batch: Tensors, rate: Array
) -> tuple[Tensors, Forward]:
    """Return `trained` after one step. Of a table, only the rows that the batch looks up move."""
    gradients, forward = gradients_of(ctx, fixed, trained, batch)
    moved = {}
    for name, gradient in gradients.items():
        if isinstance(gradient, tf.IndexedSlices):
            moved[name] = graphs.add_rows(trained[name], gradient.indices, -rate * gradient.values)
        else:
            moved[name] = trained[name] - rate * gradient
    return moved, forward


def gradients_of(
    ctx: Context, fixed: Tensors, trained: Tensors, batch: Tensors
) -> tuple[Tensors, Forward]:
    """Return the gradients of a batch's loss, a table's as rows, and the forward pass."""
    # Copies, or the tape would also follow a fixed weight that is the same tensor.
    trained = {name: tf.identity(weight) for name, weight in trained.items()}
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(trained)
        loss, forward = ctx.model.forward(ctx, {**fixed, **trained}, batch, training=True)
    return tape.gradient(loss, trained, unconnected_gradients="zero"), forward


class FlarsClient(flars.FlarsClient):
    follows_options = True

    def step(
        self, ctx: Context, broadcast: Broadcast, carry: flars.Carry, batch: Tensors
    ) -> flars.Carry:
        if not is_plain_sgd(self, ctx, carry.sgd.trained):
            return super().step(ctx, broadcast, carry, batch)
        sgd, rate, size = carry.sgd, self.rate(ctx), tf.reduce_sum(counted(ctx, batch))
        fixed = {**broadcast.weights, **sgd.statistics}
        gradients, forward = gradients_of(ctx, fixed, sgd.trained, batch)
        gradients = {k: tf.convert_to_tensor(g) for k, g in gradients.items()}  # Dense, for norms.
        return flars.Carry(
            advanced(sgd, {k: w - rate * gradients[k] for k, w in sgd.trained.items()}, forward),
            {k: total + size * gradients[k] for k, total in carry.gradients.items()},
            {k: total + size * tf.norm(gradients[k]) for k, total in carry.norms.items()},
        )


class ReconstructionClient(reconstruction.ReconstructionClient):
    follows_options = True

    def step(
        self, ctx: Context, broadcast: Broadcast, carry: reconstruction.Carry, batch: Tensors
    ) -> reconstruction.Carry:
        if (
            not is_plain_sgd(self, ctx, carry.query.trained)
            or type(self).rebuild is not Reconstructing.rebuild
        ):
            return super().step(ctx, broadcast, carry, batch)
        if ctx.phase == "support":
            local, _ = sgd_step(ctx, broadcast.weights, carry.local, batch, self.recon_lr)
            return carry._replace(local=local)
        fixed = {**broadcast.weights, **carry.local, **carry.query.statistics}
        trained, forward = sgd_step(ctx, fixed, carry.query.trained, batch, self.rate(ctx))
        return carry._replace(query=advanced(carry.query, trained, forward))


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
