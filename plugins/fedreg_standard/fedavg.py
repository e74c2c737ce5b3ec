"""FedAvg: clients run SGD from the server's weights, and the server adds their mean change."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from fedreg.protocol import (
    Array,
    Broadcast,
    ClientOutput,
    ClientUpdate,
    Context,
    Mean,
    Phase,
    Recipe,
    Tensors,
    Tree,
    option,
)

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


class Carry(NamedTuple):
    """What a client changes as it trains."""

    trained: Tensors
    statistics: Tensors
    optimizer: Tree
    metrics: dict[str, Mean]


class LocalSGD(ClientUpdate):
    """SGD on the client's data, with a fresh optimizer in each round.

    Each framework supplies `step` and `fresh_optimizer`. A model's local weights are trained with
    the others, and kept as the client's state.
    """

    client_lr: float = option(0.1, "The clients' learning rate.", at_least=0)
    client_momentum: float = option(0.0, "The clients' momentum.", at_least=0, below=1)
    weight_decay: float = option(0.0, "Adds this times a weight to its gradient.", at_least=0)
    batch_size: int | Literal["all"] = option(20, "Examples in each step.", at_least=1)
    epochs: int = option(1, "Passes over a client's data in each round.", at_least=1)
    steps: int | None = option(None, "A cap on a client's steps in each round.", at_least=1)
    weighting: Literal["examples", "uniform"] | Callable[[Tensors], Array] = option(
        "examples",
        "A client's weight: the examples that it processed, 1, or a function of its metrics.",
    )

    def fresh_optimizer(self, trained: Tensors) -> Tree:
        """Return the optimizer's state before its first step."""
        raise NotImplementedError

    def row_wise(self) -> bool:
        return not self.weight_decay

    def phases(self, ctx: Context) -> list[Phase]:
        batch_size = None if self.batch_size == "all" else self.batch_size
        return [Phase("train", batch_size, self.epochs, self.steps)]

    def init(self, ctx: Context, weights: Tensors) -> Tree:
        return ctx.select(weights, "local")

    def begin(self, ctx: Context, broadcast: Broadcast, state: Tree) -> Tree:
        trained = {**ctx.select(broadcast.weights, "trainable"), **state}
        statistics = ctx.select(broadcast.weights, "statistic")
        return Carry(
            trained, statistics, self.fresh_optimizer(trained), ctx.model.zero_metrics(ctx)
        )

    def end(self, ctx: Context, broadcast: Broadcast, carry: Tree) -> ClientOutput:
        sent = {**ctx.select(carry.trained, "trainable"), **carry.statistics}
        return ClientOutput(
            delta={name: weight - broadcast.weights[name] for name, weight in sent.items()},
            weight=self._weight(ctx, carry.metrics),
            metrics=carry.metrics,
            state=ctx.select(carry.trained, "local"),
        )

    def _weight(self, ctx: Context, metrics: dict[str, Mean]) -> Array:
        examples = metrics["loss"].examples
        if self.weighting == "examples":
            return examples
        weight = 1.0
        if self.weighting != "uniform":
            means = {name: mean.total / mean.examples for name, mean in metrics.items()}
            weight = self.weighting({**means, "examples": examples})
        return ctx.xp.where(examples > 0, weight, 0.0)
