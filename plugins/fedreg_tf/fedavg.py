"""FedAvg's client in TensorFlow, whose step is the portable one on a gradient tape."""

from fedreg_standard import fedavg


class FedAvgClient(fedavg.FedAvgClient): ...
