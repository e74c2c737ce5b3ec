"""FedAvg: clients run SGD from the server's weights, and the server adds their mean change."""

from fedreg.protocol import Recipe
from fedreg_standard.local_sgd import LocalSGD

RECIPE = Recipe(
    name="fedavg",
    description="Federated averaging: local SGD, a weighted mean, and SGD on the server.",
    client_update="local-sgd",
    server_update="server-sgd",
    citation=(
        "McMahan, Moore, Ramage, Hampson and Agüera y Arcas. Communication-Efficient Learning of "
        "Deep Networks from Decentralized Data. AISTATS 2017."
    ),
)


class FedAvgClient(LocalSGD):
    """SGD on the client's data, with a fresh optimizer in each round."""

    def row_wise(self) -> bool:
        return not self.weight_decay
