"""Federated Reconstruction's steps in JAX. The query step is FedAvg's."""

from fedreg.protocol import Context, Tensors
from fedreg_jax.fedavg import LocalSGD, loss_gradients
from fedreg_standard import reconstruction


class Reconstructing(reconstruction.Reconstructing):
    def gradients(self, ctx: Context, weights: Tensors, local: Tensors, batch: Tensors) -> Tensors:
        return loss_gradients(ctx, weights, local, batch)[0]


class ReconstructionClient(reconstruction.ReconstructionClient, Reconstructing, LocalSGD): ...


class ReconstructionTest(reconstruction.ReconstructionTest, Reconstructing): ...
