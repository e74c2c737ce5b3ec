"""FedAvg's client step in JAX."""

import operator

import jax
import optax

from fedreg.protocol import Array, Broadcast, Context, Forward, Tensors, Tree
from fedreg_standard import fedavg


def loss_gradients(
    ctx: Context, fixed: Tensors, trained: Tensors, batch: Tensors
) -> tuple[Tensors, Forward]:
    """Return the gradients of the batch's loss for `trained`, which override `fixed`."""

    def loss(trained: Tensors) -> tuple[Array, Forward]:
        return ctx.model.forward(ctx, {**fixed, **trained}, batch, training=True)

    gradients, forward = jax.grad(loss, has_aux=True)(trained)
    return gradients, forward


class LocalSGD(fedavg.LocalSGD):
    def fresh_optimizer(self, trained: Tensors) -> Tree:
        return self._optimizer().init(trained)

    def step(self, ctx: Context, broadcast: Broadcast, carry: Tree, batch: Tensors) -> Tree:
        return self.descend(ctx, broadcast, carry, batch)[0]

    def descend(
        self, ctx: Context, broadcast: Broadcast, carry: fedavg.Carry, batch: Tensors
    ) -> tuple[fedavg.Carry, Tensors]:
        """Return the carry after one step, and the step's gradients."""
        fixed = {**broadcast.weights, **carry.statistics}
        gradients, forward = loss_gradients(ctx, fixed, carry.trained, batch)
        if self.weight_decay:
            gradients = jax.tree.map(
                lambda g, w: g + self.weight_decay * w, gradients, carry.trained
            )
        updates, optimizer = self._optimizer().update(gradients, carry.optimizer)
        return fedavg.Carry(
            trained=optax.apply_updates(carry.trained, updates),
            statistics={**carry.statistics, **forward.statistics},
            optimizer=optimizer,
            metrics=jax.tree.map(operator.add, carry.metrics, forward.metrics),
        ), gradients

    def _optimizer(self) -> optax.GradientTransformation:
        return optax.sgd(self.client_lr, momentum=self.client_momentum or None)
