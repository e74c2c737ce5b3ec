"""FedAvg's client step in JAX."""

import jax
import jax.numpy as jnp

from fedreg.protocol import Array, Broadcast, Context, Forward, Model, Tensors, Tree
from fedreg_standard.algorithms import fedavg
from fedreg_standard.algorithms.fedavg import Carry, advanced, is_plain_sgd


class FedAvgClient(fedavg.FedAvgClient):
    follows_options = True

    def step(self, ctx: Context, broadcast: Broadcast, carry: Carry, batch: Tensors) -> Tree:
        if not is_plain_sgd(self, ctx):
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
