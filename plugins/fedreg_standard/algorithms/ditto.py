"""Ditto: beside FedAvg, each client trains its own model, which is pulled toward the server's."""

from dataclasses import replace

from fedreg.protocol import (
    Broadcast,
    ClientOutput,
    Context,
    Forward,
    Phase,
    Recipe,
    Tensors,
    Tree,
    option,
)
from fedreg_standard.algorithms.fedavg import LOCAL, Carry, LocalSGD

RECIPE = Recipe(
    name="ditto",
    description="FedAvg, and beside it a personal model that is kept near the global one.",
    client_update="ditto-client",
    evaluation="personal",
    citation=(
        "Li, Hu, Beirami and Smith. Ditto: Fair and Robust Federated Learning Through "
        "Personalization. ICML 2021."
    ),
)


class DittoClient(LocalSGD):
    """Local SGD, and then SGD on the client's own model, with a pull toward the server's."""

    follows_options = True

    mu: float = option(0.1, "The strength of the pull.", at_least=0, run_time=True)
    personal_epochs: int = option(1, "Passes that train the own model, in each round.", at_least=1)

    def phases(self, ctx: Context) -> list[Phase]:
        (train,) = super().phases(ctx)
        return [train, replace(train, name="personal", epochs=self.personal_epochs)]

    def init(self, ctx: Context, weights: Tensors) -> Tree:
        own = ctx.select(weights, "trainable", "statistic", *LOCAL)
        return {"local": super().init(ctx, weights), "own": own}

    def begin(self, ctx: Context, broadcast: Broadcast, state: Tree) -> Carry:
        own = super().begin(ctx, Broadcast(state["own"]), ctx.select(state["own"], *LOCAL))
        carry: Carry = super().begin(ctx, broadcast, state["local"])
        return carry._replace(extra=own)

    def gradients(
        self, ctx: Context, broadcast: Broadcast, carry: Carry, batch: Tensors
    ) -> tuple[Tensors, Forward]:
        gradients, forward = super().gradients(ctx, broadcast, carry, batch)
        if ctx.phase == "personal":
            for name, shared in ctx.select(broadcast.weights, "trainable").items():
                gradients[name] += self.mu * (carry.trained[name] - shared)
        return gradients, forward

    def step(self, ctx: Context, broadcast: Broadcast, carry: Carry, batch: Tensors) -> Tree:
        if ctx.phase == "personal":
            return carry._replace(extra=super().step(ctx, broadcast, carry.extra, batch))
        return super().step(ctx, broadcast, carry, batch)

    def end(self, ctx: Context, broadcast: Broadcast, carry: Carry) -> ClientOutput:
        output, own = super().end(ctx, broadcast, carry), carry.extra
        return output._replace(state={"local": output.state, "own": own.trained | own.statistics})

    def own_weights(self, ctx: Context, weights: Tensors, state: Tree) -> Tensors:
        return dict(state["own"])
