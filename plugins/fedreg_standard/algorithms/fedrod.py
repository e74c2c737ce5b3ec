"""FedRoD: a shared model that ignores each client's class shares, and a head that adds them."""

from fedreg.protocol import Array, Broadcast, ClientOutput, Context, Recipe, Tensors, Tree
from fedreg_standard.algorithms.fedavg import Carry, moved
from fedreg_standard.algorithms.fedlc import ShiftedSGD

RECIPE = Recipe(
    name="fedrod",
    description="FedAvg on the balanced softmax, with a second head for each client.",
    client_update="fedrod-client",
    evaluation="personal",
    citation=(
        "Chen and Chao. On Bridging Generic and Personalized Federated Learning for Image "
        "Classification. ICLR 2022."
    ),
)

ABSENT = -1e4
"""In place of log(0): its softmax is 0 too, but a padded or poisoned row's loss stays finite."""


class FedRodClient(ShiftedSGD):
    """Local SGD on the logits plus the log of the class counts, and SGD on an own head.

    Both heads are linear, so their summed logits are those of their summed weights.
    """

    follows_options = True

    def obstacle(self, ctx: Context) -> str | None:
        if not ctx.model.linear_head(ctx):
            return "fedrod adds a second head, so the model must end in a linear layer that trains."
        return super().obstacle(ctx)

    def shift(self, ctx: Context) -> Array:
        xp, counts = ctx.xp, ctx.client.class_counts
        return xp.where(counts > 0, xp.log(xp.maximum(counts, 1.0)), ABSENT)

    def init(self, ctx: Context, weights: Tensors) -> Tree:
        head = {name: ctx.xp.zeros_like(weights[name]) for name in ctx.model.linear_head(ctx).names}
        return {"local": super().init(ctx, weights), "head": head}

    def begin(self, ctx: Context, broadcast: Broadcast, state: Tree) -> Carry:
        head = state["head"]
        own = super().begin(ctx, Broadcast(head), ctx.select(head, "local"))
        carry: Carry = super().begin(ctx, broadcast, state["local"])
        return carry._replace(extra=own)

    def step(self, ctx: Context, broadcast: Broadcast, carry: Carry, batch: Tensors) -> Tree:
        weights, own = broadcast.weights | carry.statistics | carry.trained, carry.extra
        gradients, forward = ctx.model.gradients(ctx, weights, _summed(weights, own.trained), batch)
        own, _ = moved(self, ctx, own, gradients, forward._replace(statistics={}))
        return super().step(ctx, broadcast, carry, batch)._replace(extra=own)

    def end(self, ctx: Context, broadcast: Broadcast, carry: Carry) -> ClientOutput:
        output = super().end(ctx, broadcast, carry)
        return output._replace(state={"local": output.state, "head": carry.extra.trained})

    def own_weights(self, ctx: Context, weights: Tensors, state: Tree) -> Tensors:
        return {**state["local"], **_summed(weights | state["local"], state["head"])}


def _summed(weights: Tensors, head: Tensors) -> Tensors:
    return {name: weights[name] + own for name, own in head.items()}
