"""Federated Reconstruction's two steps in TensorFlow."""

from fedreg.protocol import Broadcast, Context, Tensors
from fedreg_standard.algorithms import reconstruction
from fedreg_standard.algorithms.fedavg import advanced, is_plain_sgd
from fedreg_standard.algorithms.reconstruction import Carry, Reconstructing
from fedreg_tf.algorithms.fedavg import sgd_step


class ReconstructionClient(reconstruction.ReconstructionClient):
    follows_options = True

    def step(self, ctx: Context, broadcast: Broadcast, carry: Carry, batch: Tensors) -> Carry:
        if not is_plain_sgd(self, ctx) or type(self).rebuild is not Reconstructing.rebuild:
            return super().step(ctx, broadcast, carry, batch)
        if ctx.phase == "support":
            local, _ = sgd_step(ctx, broadcast.weights, carry.local, batch, self.recon_lr)
            return carry._replace(local=local)
        fixed = {**broadcast.weights, **carry.local, **carry.query.statistics}
        trained, forward = sgd_step(ctx, fixed, carry.query.trained, batch, self.rate(ctx))
        return carry._replace(query=advanced(carry.query, trained, forward))
