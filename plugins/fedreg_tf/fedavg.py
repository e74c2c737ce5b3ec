"""FedAvg's client step in TensorFlow."""

import operator

import tensorflow as tf

from fedreg import tree
from fedreg.protocol import Broadcast, Context, Tensors, Tree
from fedreg_standard import fedavg


class LocalSGD(fedavg.LocalSGD):
    def fresh_optimizer(self, trained: Tensors) -> Tree:
        return tree.map(tf.zeros_like, trained) if self.client_momentum else ()

    def step(
        self, ctx: Context, broadcast: Broadcast, carry: fedavg.Carry, batch: Tensors
    ) -> fedavg.Carry:
        trained, velocity = carry.trained, carry.optimizer
        with tf.GradientTape() as tape:
            tape.watch(trained)
            weights = {**broadcast.weights, **carry.statistics, **trained}
            loss, forward = ctx.model.forward(ctx, weights, batch, training=True)
        gradients = tape.gradient(loss, trained, unconnected_gradients="zero")
        # An embedding's gradient is a list of rows with repeats; making it dense adds them up.
        step = tree.map(tf.convert_to_tensor, gradients)
        if self.weight_decay:
            step = tree.map(lambda g, w: g + self.weight_decay * w, step, trained)
        if self.client_momentum:
            step = velocity = tree.map(lambda v, g: self.client_momentum * v + g, velocity, step)
        return fedavg.Carry(
            trained=tree.map(lambda w, g: w - self.client_lr * g, trained, step),
            statistics={**carry.statistics, **forward.statistics},
            optimizer=velocity,
            metrics=tree.map(operator.add, carry.metrics, forward.metrics),
        )
