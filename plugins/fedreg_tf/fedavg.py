"""FedAvg's client step in TensorFlow."""

import operator

import tensorflow as tf

from fedreg import tree
from fedreg.protocol import Broadcast, Context, Forward, Tensors, Tree
from fedreg_standard import fedavg
from fedreg_standard.optimizers import SGD
from fedreg_tf import xp


def loss_gradients(
    ctx: Context, fixed: Tensors, trained: Tensors, batch: Tensors
) -> tuple[Tensors, Forward]:
    """Return the gradients of the batch's loss for `trained`, which override `fixed`."""
    with tf.GradientTape() as tape:
        tape.watch(trained)
        loss, forward = ctx.model.forward(ctx, {**fixed, **trained}, batch, training=True)
    gradients = tape.gradient(loss, trained, unconnected_gradients="zero")
    # An embedding's gradient is a list of rows with repeats; making it dense adds them up.
    return tree.map(tf.convert_to_tensor, gradients), forward


class LocalSGD(fedavg.LocalSGD):
    def fresh_optimizer(self, trained: Tensors) -> Tree:
        return self._optimizer().init(xp, trained)

    def step(self, ctx: Context, broadcast: Broadcast, carry: Tree, batch: Tensors) -> Tree:
        return self.descend(ctx, broadcast, carry, batch)[0]

    def descend(
        self, ctx: Context, broadcast: Broadcast, carry: fedavg.Carry, batch: Tensors
    ) -> tuple[fedavg.Carry, Tensors]:
        """Return the carry after one step, and the step's gradients."""
        fixed = {**broadcast.weights, **carry.statistics}
        gradients, forward = loss_gradients(ctx, fixed, carry.trained, batch)
        if self.weight_decay:
            gradients = tree.map(lambda g, w: g + self.weight_decay * w, gradients, carry.trained)
        trained, optimizer = self._optimizer().step(xp, carry.trained, gradients, carry.optimizer)
        statistics = {**carry.statistics, **forward.statistics}
        metrics = tree.map(operator.add, carry.metrics, forward.metrics)
        return fedavg.Carry(trained, statistics, optimizer, metrics), gradients

    def _optimizer(self) -> SGD:
        return SGD(self.client_lr, self.client_momentum)
