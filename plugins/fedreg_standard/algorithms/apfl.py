"""APFL: a client uses a mixture of its own model and the shared one, and learns their shares."""

from dataclasses import replace

from fedreg.protocol import (
    Array,
    Broadcast,
    ClientOutput,
    Context,
    Phase,
    Recipe,
    Tensors,
    Tree,
    option,
)
from fedreg_standard.algorithms.fedavg import LOCAL, Carry, LocalSGD, moved

RECIPE = Recipe(
    name="apfl",
    description="FedAvg, and for each client a learnt mixture with a model of its own.",
    client_update="apfl-client",
    evaluation="personal",
    citation=("Deng, Kamani and Mahdavi. Adaptive Personalized Federated Learning. 2020."),
)


class ApflClient(LocalSGD):
    """Local SGD, and in the same steps SGD on the mixture's own model and on its share."""

    follows_options = True

    personal_share: float = option(
        0.5, "The own model's share of the mixture, at first.", at_least=0, at_most=1
    )
    share_lr: float | None = option(
        None, "The share's learning rate; none means client_lr.", at_least=0, run_time=True
    )

    def phases(self, ctx: Context) -> list[Phase]:
        return [replace(phase, cost=2) for phase in super().phases(ctx)]

    def init(self, ctx: Context, weights: Tensors) -> Tree:
        own = ctx.select(weights, "trainable", "statistic", *LOCAL)
        return {
            "local": super().init(ctx, weights),
            "own": own,
            "share": float(self.personal_share),
        }

    def begin(self, ctx: Context, broadcast: Broadcast, state: Tree) -> Carry:
        own = super().begin(ctx, Broadcast(state["own"]), ctx.select(state["own"], *LOCAL))
        carry: Carry = super().begin(ctx, broadcast, state["local"])
        return carry._replace(extra=(own, state["share"]))

    def step(self, ctx: Context, broadcast: Broadcast, carry: Carry, batch: Tensors) -> Tree:
        xp, (own, share) = ctx.xp, carry.extra
        mixed = own._replace(trained=_mixed(own.trained, carry.trained, share))
        slopes, forward = self.gradients(ctx, broadcast, mixed, batch)
        slope = sum(xp.sum((own.trained[k] - carry.trained[k]) * g) for k, g in slopes.items())
        own, _ = moved(self, ctx, own, {k: share * g for k, g in slopes.items()}, forward)
        rate = self.rate(ctx) if self.share_lr is None else self.share_lr
        share = xp.clip(share - rate * slope, 0.0, 1.0)
        return super().step(ctx, broadcast, carry, batch)._replace(extra=(own, share))

    def end(self, ctx: Context, broadcast: Broadcast, carry: Carry) -> ClientOutput:
        output, (own, share) = super().end(ctx, broadcast, carry), carry.extra
        state = {"local": output.state, "own": own.trained | own.statistics, "share": share}
        return output._replace(state=state)

    def own_weights(self, ctx: Context, weights: Tensors, state: Tree) -> Tensors:
        own = ctx.select(state["own"], "trainable", "local")
        return {**state["own"], **_mixed(own, weights | state["local"], state["share"])}


def _mixed(own: Tensors, shared: Tensors, share: Array) -> Tensors:
    return {name: share * v + (1 - share) * shared[name] for name, v in own.items()}
