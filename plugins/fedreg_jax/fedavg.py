"""FedAvg's client step in JAX."""

import operator

import jax
import optax

from fedreg.protocol import Array, Broadcast, Context, Forward, Tensors, Tree
from fedreg_standard import fedavg


class LocalSGD(fedavg.LocalSGD):
    def fresh_optimizer(self, trained: Tensors) -> Tree:
        return self._optimizer().init(trained)

    def step(
        self, ctx: Context, broadcast: Broadcast, carry: fedavg.Carry, batch: Tensors
    ) -> fedavg.Carry:
        def loss(trained: Tensors) -> tuple[Array, Forward]:
            weights = {**broadcast.weights, **carry.statistics, **trained}
            return ctx.model.forward(ctx, weights, batch, training=True)

        gradients, forward = jax.grad(loss, has_aux=True)(carry.trained)
        updates, optimizer = self._optimizer().update(gradients, carry.optimizer, carry.trained)
        return fedavg.Carry(
            trained=optax.apply_updates(carry.trained, updates),
            statistics={**carry.statistics, **forward.statistics},
            optimizer=optimizer,
            metrics=jax.tree.map(operator.add, carry.metrics, forward.metrics),
        )

    def _optimizer(self) -> optax.GradientTransformation:
        return optax.chain(
            optax.add_decayed_weights(self.weight_decay) if self.weight_decay else optax.identity(),
            optax.sgd(self.client_lr, momentum=self.client_momentum or None),
        )
