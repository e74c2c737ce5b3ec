"""FedBuff: clients work without waiting for each other, and the server steps on a full buffer."""

from fedreg.protocol import Array, Buffer, Context, Recipe, Tensors

RECIPE = Recipe(
    name="fedbuff",
    description="Asynchronous FedAvg: the server steps whenever a buffer of updates is full.",
    defaults={"buffer": "fedbuff-buffer"},
    citation=(
        "Nguyen, Malik, Zhan, Yousefpour, Rabbat, Malek and Huba. Federated Learning with Buffered "
        "Asynchronous Aggregation. AISTATS 2022."
    ),
)


class FedBuffBuffer(Buffer):
    """Every arrival counts alike, and its delta is divided by the root of 1 plus its staleness."""

    weighted = False

    def receive(self, ctx: Context, delta: Tensors, weight: Array) -> tuple[Tensors, Array]:
        factor = 1 / ctx.xp.sqrt(1 + ctx.staleness)
        return {name: factor * value for name, value in delta.items()}, 1.0
