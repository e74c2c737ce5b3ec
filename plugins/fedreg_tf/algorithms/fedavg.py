"""FedAvg's client step in TensorFlow."""

import tensorflow as tf

from fedreg.protocol import Array, Broadcast, Context, Forward, Tensors, Tree
from fedreg_standard.algorithms import fedavg
from fedreg_standard.algorithms.fedavg import Carry, advanced, is_plain_sgd
from fedreg_tf import graphs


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
