"""The GAN's two losses in JAX."""

import jax
import jax.numpy as jnp

from fedreg.protocol import Array, Context, Tensors
from fedreg_standard.algorithms import gan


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
