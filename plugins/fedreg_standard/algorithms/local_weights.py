"""The algorithms that are FedAvg, but for some weights that never leave a client."""

from fedreg.protocol import Recipe

RECIPES = [
    Recipe(
        name="local-only",
        description="Every client trains its own model, and nothing is sent.",
        evaluation="personal",
        defaults={"run.local": "@all"},
    ),
    Recipe(
        name="fedper",
        description="FedAvg on the body, with a head for each client.",
        evaluation="personal",
        defaults={"run.local": "@head"},
        citation=(
            "Arivazhagan, Aggarwal, Singh and Choudhary. Federated Learning with Personalization "
            "Layers. 2019."
        ),
    ),
    Recipe(
        name="lg-fedavg",
        description="FedAvg on the head, with a body for each client.",
        evaluation="personal",
        defaults={"run.local": "@body"},
        citation=(
            "Liang et al. Think Locally, Act Globally: Federated Learning with Local and Global "
            "Representations. 2020."
        ),
    ),
    Recipe(
        name="fedbn",
        description="FedAvg with each client's own batch norm.",
        evaluation="personal",
        defaults={"run.local": "@batch-norm", "run.drop_last": True},
        citation=(
            "Li, Jiang, Zhang, Kamp and Dou. FedBN: Federated Learning on Non-IID Features via "
            "Local Batch Normalization. ICLR 2021."
        ),
    ),
]
