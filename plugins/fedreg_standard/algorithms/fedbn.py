"""FedBN: FedAvg in which batch norm's scale, shift and statistics are local."""

from fedreg.protocol import Recipe

RECIPE = Recipe(
    name="fedbn",
    description="FedAvg with each client's own batch norm.",
    evaluation="personal",
    defaults={"local": "@batch-norm", "drop_last": True},
    citation=(
        "Li, Jiang, Zhang, Kamp and Dou. FedBN: Federated Learning on Non-IID Features via Local "
        "Batch Normalization. ICLR 2021."
    ),
)
