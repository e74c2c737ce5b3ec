"""FedBuff and FedAsync, in which clients work without waiting for each other."""

from typing import ClassVar

from fedreg.protocol import Array, Buffer, Context, Recipe, Tensors, option

FEDBUFF = Recipe(
    name="fedbuff",
    description="Asynchronous FedAvg: the server steps whenever a buffer of updates is full.",
    defaults={"run.buffer": "fedbuff-buffer"},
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


FEDASYNC = Recipe(
    name="fedasync",
    description="Fully asynchronous: each arriving model is mixed into the server's at once.",
    client_update="fedprox-client",
    defaults={"run.buffer": "fedasync-buffer", "client_update.mu": 0.005},
    citation="Xie, Koyejo and Gupta. Asynchronous Federated Optimization. arXiv:1903.03934, 2019.",
)


class FedAsyncBuffer(Buffer):
    """Moves the server's weights part of the way to each arrival's, and less so for a stale one."""

    buffer_size: ClassVar[int] = 1  # type: ignore[misc]
    rebases = True
    weighted = False

    mixing_rate: float = option(
        0.6, "The share of the way, for a fresh arrival.", above=0, at_most=1, run_time=True
    )

    def receive(self, ctx: Context, delta: Tensors, weight: Array) -> tuple[Tensors, Array]:
        share = self.mixing_rate / ctx.xp.sqrt(1 + ctx.staleness)
        return {name: share * value for name, value in delta.items()}, 1.0
