"""Federated Reconstruction's client in JAX. The query step is FedAvg's."""

from fedreg_jax.fedavg import FedAvgClient
from fedreg_standard import reconstruction


class ReconstructionClient(reconstruction.ReconstructionClient, FedAvgClient): ...
