"""FedPer: FedAvg in which the head is local. A client trains its head and the body together."""

from fedreg.protocol import Recipe

RECIPE = Recipe(
    name="fedper",
    description="FedAvg on the body, with a head for each client.",
    evaluation="personal",
    defaults={"local": "@head"},
    citation=(
        "Arivazhagan, Aggarwal, Singh and Choudhary. Federated Learning with Personalization "
        "Layers. 2019."
    ),
)
