"""FedSGD: each client sends one step along the gradient of all its data."""

from typing import ClassVar

from fedreg import tree
from fedreg.protocol import Broadcast, ClientOutput, Context, Phase, Recipe, Tensors, Tree, counted
from fedreg_standard.algorithms import fedavg
from fedreg_standard.algorithms.fedavg import Carry

RECIPE = Recipe(
    name="fedsgd",
    description="One full-batch gradient a client: with all clients, gradient descent.",
    client_update="fedsgd-client",
    citation=fedavg.RECIPE.citation,
)

SLICE = 64
"""The gradient is added up over so many examples at a time, so a large client fits in memory."""


class FedSGDClient(fedavg.FedAvgClient):
    """One step of gradient descent on all of the client's data."""

    follows_options = True

    # These are no options, so that setting one for FedAvg can't turn this into FedAvg too.
    batch_size: ClassVar[str] = "all"  # type: ignore[misc]
    epochs: ClassVar[int] = 1  # type: ignore[misc]
    steps: ClassVar[None] = None  # type: ignore[misc]
    client_momentum: ClassVar[float] = 0.0  # type: ignore[misc]
    client_optimizer: ClassVar[str] = "sgd"  # type: ignore[misc]
    gradient_clip: ClassVar[None] = None  # type: ignore[misc]

    def phases(self, ctx: Context) -> list[Phase]:
        # Batch norm's gradient is no sum over examples.
        has_statistics = ctx.select(ctx.kinds, "statistic", "local-statistic")
        return [Phase("train", None if has_statistics else SLICE)]

    def begin(self, ctx: Context, broadcast: Broadcast, state: Tree) -> Tree:
        carry = super().begin(ctx, broadcast, state)
        return carry._replace(extra=tree.map(ctx.xp.zeros_like, carry.trained))

    def step(self, ctx: Context, broadcast: Broadcast, carry: Carry, batch: Tensors) -> Carry:
        gradients, forward = self.gradients(ctx, broadcast, carry, batch)
        size = ctx.xp.sum(counted(ctx, batch))
        total = tree.map(lambda so_far, g: so_far + size * g, carry.extra, gradients)
        return fedavg.advanced(carry, carry.trained, forward)._replace(extra=total)

    def end(self, ctx: Context, broadcast: Broadcast, carry: Carry) -> ClientOutput:
        examples = carry.metrics["loss"].examples
        rate, totals = self.rate(ctx) / ctx.xp.maximum(examples, 1.0), carry.extra
        if decay := self.weight_decay:
            totals = tree.map(lambda total, w: total + examples * decay * w, totals, carry.trained)
        trained = tree.map(lambda w, total: w - rate * total, carry.trained, totals)
        return super().end(ctx, broadcast, carry._replace(trained=trained))
