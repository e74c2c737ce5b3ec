"""LG-FedAvg: FedAvg in which the body is local, so that only the head is sent."""

from fedreg.protocol import Recipe

RECIPE = Recipe(
    name="lg-fedavg",
    description="FedAvg on the head, with a body for each client.",
    evaluation="personal",
    defaults={"local": "@body"},
    citation=(
        "Liang et al. Think Locally, Act Globally: Federated Learning with Local and Global "
        "Representations. 2020."
    ),
)
