"""The steps of FedAvg, FLARS, reconstruction and the GAN, in JAX."""

import jax
import jax.numpy as jnp

from fedreg.protocol import Array, Broadcast, Context, Forward, Model, Tensors, Tree, counted
from fedreg_standard.algorithms import fedavg, flars, gan, reconstruction
from fedreg_standard.algorithms.fedavg import Carry, advanced, is_plain_sgd
from fedreg_standard.algorithms.reconstruction import Reconstructing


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
    tables = ctx.model.tables()
    if not tables.keys() <= trained.keys():
        tables = {}  # A fixed table needs the batch's row numbers as they are.
    # A table's gradient would be dense, so differentiate a copy of the batch's rows instead.
    ids = {name: batch[column].ravel() for name, column in tables.items()}
    rows = {name: trained[name][ids[name]] for name in tables}
    places = {c: jnp.arange(batch[c].size).reshape(batch[c].shape) for c in tables.values()}
    gradients, forward = gradients_of(ctx, fixed, trained | rows, batch | places)
    moved: Tensors = {
        name: trained[name].at[ids[name]].add(-rate * g)
        if name in ids
        else trained[name] - rate * g
        for name, g in gradients.items()
    }
    return moved, forward


def gradients_of(
    ctx: Context, fixed: Tensors, trained: Tensors, batch: Tensors
) -> tuple[Tensors, Forward]:
    """Return the gradients of a batch's loss, and the forward pass."""
    model: Model = ctx.model

    def loss(trained: Tensors) -> tuple[Array, Forward]:
        return model.forward(ctx, {**fixed, **trained}, batch, training=True)

    found: tuple[Tensors, Forward] = jax.grad(loss, has_aux=True)(trained)
    return found


class FlarsClient(flars.FlarsClient):
    follows_options = True

    def step(
        self, ctx: Context, broadcast: Broadcast, carry: flars.Carry, batch: Tensors
    ) -> flars.Carry:
        if not is_plain_sgd(self, ctx, carry.sgd.trained):
            return super().step(ctx, broadcast, carry, batch)
        sgd, rate, size = carry.sgd, self.rate(ctx), counted(ctx, batch).sum()
        fixed = {**broadcast.weights, **sgd.statistics}
        gradients, forward = gradients_of(ctx, fixed, sgd.trained, batch)
        return flars.Carry(
            advanced(sgd, {k: w - rate * gradients[k] for k, w in sgd.trained.items()}, forward),
            {k: total + size * gradients[k] for k, total in carry.gradients.items()},
            {k: total + size * jnp.linalg.norm(gradients[k]) for k, total in carry.norms.items()},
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
        fake = model.generate(ctx, weights, batch["noise"])
        between = real + batch["alpha"].reshape(-1, *[1] * (real.ndim - 1)) * (fake - real)

        def loss(discriminator: Tensors) -> Array:
            def critic(x: Array) -> Array:
                return model.discriminate(ctx, {**weights, **discriminator}, x)

            of_fake, of_real = jnp.split(critic(jnp.concatenate([fake, real])), 2)
            slopes = jax.grad(lambda x: critic(x).sum())(between).reshape(len(real), -1)
            penalty = (jnp.sqrt((slopes**2).sum(axis=1) + gan.TINY) - 1) ** 2
            losses = of_fake - of_real + self.gradient_penalty * penalty
            return losses @ batch["mask"] / batch["mask"].sum()

        value, gradients = jax.value_and_grad(loss)(discriminator)
        return value, gradients


class GanServer(gan.GanServer):
    def gradients(
        self, ctx: Context, weights: Tensors, generator: Tensors, noise: Array
    ) -> tuple[Array, Tensors]:
        model = gan.networks(ctx)

        def loss(generator: Tensors) -> Array:
            fake = model.generate(ctx, {**weights, **generator}, noise)
            return -model.discriminate(ctx, weights, fake).mean()

        value, gradients = jax.value_and_grad(loss)(generator)
        return value, gradients
