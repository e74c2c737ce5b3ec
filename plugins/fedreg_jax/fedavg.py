"""FedAvg's client step in JAX."""

import operator

import jax
import jax.numpy as jnp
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
        tables = ctx.model.tables()
        is_plain = not (self.client_momentum or self.weight_decay)
        if not (tables and is_plain and tables.keys() <= carry.trained.keys()):
            return self.descend(ctx, broadcast, carry, batch)[0]
        # Plain SGD moves only the rows that the batch looks up, so step on copies of those.
        ids = {name: batch[column].ravel() for name, column in tables.items()}
        rows = {name: carry.trained[name][ids[name]] for name in tables}
        places = {c: jnp.arange(batch[c].size).reshape(batch[c].shape) for c in tables.values()}
        small = carry._replace(trained=carry.trained | rows)
        small, gradients = self.descend(ctx, broadcast, small, batch | places)
        moved = {k: carry.trained[k].at[ids[k]].add(-self.client_lr * gradients[k]) for k in tables}
        return small._replace(trained=small.trained | moved)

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
