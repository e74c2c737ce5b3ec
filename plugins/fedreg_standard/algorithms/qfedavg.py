"""q-FedAvg: a client counts for more, the higher its loss is under the server's model."""

import operator
from typing import ClassVar

from fedreg import tree
from fedreg.protocol import (
    Broadcast,
    Channel,
    ClientOutput,
    Context,
    Phase,
    Recipe,
    Tensors,
    Tree,
    option,
)
from fedreg_standard.algorithms.fedavg import (
    Carry,
    LocalSGD,
)
from fedreg_standard.algorithms.fednova import SCALE
from fedreg_standard.optimizers import norm

RECIPE = Recipe(
    name="qfedavg",
    description="FedAvg that favours the clients with the highest loss, for fairness.",
    client_update="qfedavg-client",
    server_update="scaled-sgd",
    citation=(
        "Li, Sanjabi, Beirami and Smith. Fair Resource Allocation in Federated Learning. ICLR 2020."
    ),
)


class QFedAvgClient(LocalSGD):
    """Measure the loss F, and then run local SGD. The delta's weight is F to the power q."""

    follows_options = True

    q: float = option(1.0, "The power of a client's loss in its weight.", at_least=0, run_time=True)

    weighting: ClassVar[str] = "uniform"  # type: ignore[misc]

    def obstacle(self, ctx: Context) -> str | None:
        if not ctx.averages:
            return "qfedavg weighs the clients by their losses, so it needs the aggregator mean."
        if self.client_optimizer != "sgd":
            return f"qfedavg's step is derived for SGD, and not for {self.client_optimizer}."
        return None

    def weighs_equally(self) -> bool:
        return self.q == 0

    def phases(self, ctx: Context) -> list[Phase]:
        (train,) = super().phases(ctx)
        return [Phase("measure", train.batch_size, trains=False), train]

    def channels(self, ctx: Context) -> dict[str, Channel]:
        return {SCALE: Channel(summed=True)}

    def begin(self, ctx: Context, broadcast: Broadcast, state: Tree) -> Carry:
        carry: Carry = super().begin(ctx, broadcast, state)
        return carry._replace(extra=carry.metrics["loss"])

    def step(self, ctx: Context, broadcast: Broadcast, carry: Carry, batch: Tensors) -> Tree:
        if ctx.phase == "train":
            return super().step(ctx, broadcast, carry, batch)
        weights = broadcast.weights | carry.statistics | carry.trained
        loss = ctx.model.forward(ctx, weights, batch, False)[1].metrics["loss"]
        return carry._replace(extra=tree.map(operator.add, carry.extra, loss))

    def end(self, ctx: Context, broadcast: Broadcast, carry: Carry) -> ClientOutput:
        xp, output, (total, examples) = ctx.xp, super().end(ctx, broadcast, carry), carry.extra
        loss = total / xp.maximum(examples, 1.0) + 1e-10
        weight = output.weight * xp.pow(loss, self.q)
        # The paper's h, times the rate. A schedule may bring that to 0, and the delta with it.
        bend = xp.square(norm(xp, *ctx.select(output.delta, "trainable").values()))
        bend = self.q * bend / loss / xp.maximum(self.rate(ctx), 1e-20)
        terms = xp.stack([weight, weight * (1 + bend)])
        return output._replace(weight=weight, extras={SCALE: terms})
