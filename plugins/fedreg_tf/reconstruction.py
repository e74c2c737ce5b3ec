"""Federated Reconstruction's client in TensorFlow. The query step is FedAvg's."""

from fedreg_standard import reconstruction
from fedreg_tf.fedavg import FedAvgClient


class ReconstructionClient(reconstruction.ReconstructionClient, FedAvgClient): ...
