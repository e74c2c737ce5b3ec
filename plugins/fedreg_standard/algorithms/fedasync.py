"""FedAsync: the server mixes each client's model into its own, as soon as that arrives."""

from typing import ClassVar

from fedreg.protocol import Array, Buffer, Context, Recipe, Tensors, option

RECIPE = Recipe(
    name="fedasync",
    description="Fully asynchronous: each arriving model is mixed into the server's at once.",
    client_update="fedprox-client",
    defaults={"buffer": "fedasync-buffer", "mu": 0.005},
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
