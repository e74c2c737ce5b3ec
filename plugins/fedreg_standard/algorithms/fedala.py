"""FedALA: a client starts from a learnt blend of its last head and the server's."""

from dataclasses import replace
from typing import NamedTuple

from fedreg import tree
from fedreg.protocol import Broadcast, ClientOutput, Context, Phase, Recipe, Tensors, Tree, option
from fedreg_standard.algorithms.fedavg import Carry, LocalSGD

RECIPE = Recipe(
    name="fedala",
    description="FedAvg in which a client learns how much of the server's head to take.",
    client_update="fedala-client",
    evaluation="personal",
    citation=(
        "Zhang, Hua, Wang, Song, Xue, Ma and Guan. FedALA: Adaptive Local Aggregation for "
        "Personalized Federated Learning. AAAI 2023."
    ),
)


class Blend(NamedTuple):
    """A client's last head, and the server's share of each of its numbers."""

    head: Tensors
    shares: Tensors

    def of(self, weights: Tensors) -> Tensors:
        return {k: old + self.shares[k] * (weights[k] - old) for k, old in self.head.items()}


class FedAlaClient(LocalSGD):
    """Fit the shares of the blend, and then run local SGD from it."""

    follows_options = True

    ala_lr: float = option(1.0, "The shares' learning rate.", at_least=0, run_time=True)
    ala_epochs: int = option(1, "Passes that fit the shares, in each round.", at_least=1)

    def obstacle(self, ctx: Context) -> str | None:
        return None if _head(ctx) else "fedala blends the head, but no shared head trains here."

    def phases(self, ctx: Context) -> list[Phase]:
        (train,) = super().phases(ctx)
        return [replace(train, name="blend", epochs=self.ala_epochs), train]

    def init(self, ctx: Context, weights: Tensors) -> Tree:
        head = {name: weights[name] for name in _head(ctx)}
        blend = {"head": head, "shares": tree.map(ctx.xp.ones_like, head)}
        return {"local": super().init(ctx, weights), **blend, "has_trained": 0.0}

    def begin(self, ctx: Context, broadcast: Broadcast, state: Tree) -> Carry:
        # On a first visit the last head is the server's, and so the shares have no gradient.
        weights, has_trained = broadcast.weights, state["has_trained"] > 0
        head = {k: ctx.xp.where(has_trained, old, weights[k]) for k, old in state["head"].items()}
        carry = super().begin(ctx, broadcast, state["local"])
        return _blended(carry, Blend(head, state["shares"]), weights)

    def step(self, ctx: Context, broadcast: Broadcast, carry: Carry, batch: Tensors) -> Tree:
        if ctx.phase == "train":
            return super().step(ctx, broadcast, carry, batch)
        weights, (head, shares) = broadcast.weights, carry.extra
        whole = weights | carry.statistics | carry.trained
        slopes, _ = ctx.model.gradients(ctx, whole, {name: whole[name] for name in head}, batch)
        shares = {
            k: ctx.xp.clip(share - self.ala_lr * slopes[k] * (weights[k] - head[k]), 0.0, 1.0)
            for k, share in shares.items()
        }
        return _blended(carry, Blend(head, shares), weights)

    def end(self, ctx: Context, broadcast: Broadcast, carry: Carry) -> ClientOutput:
        output, shares = super().end(ctx, broadcast, carry), carry.extra.shares
        blend = {"head": {name: carry.trained[name] for name in shares}, "shares": shares}
        return output._replace(state={"local": output.state, **blend, "has_trained": 1.0})

    def own_weights(self, ctx: Context, weights: Tensors, state: Tree) -> Tensors:
        return {**state["local"], **Blend(state["head"], state["shares"]).of(weights)}


def _blended(carry: Carry, blend: Blend, weights: Tensors) -> Carry:
    return carry._replace(trained=carry.trained | blend.of(weights), extra=blend)


def _head(ctx: Context) -> list[str]:
    names = ctx.model.weight_groups(ctx.kinds).get("head", ())
    return [name for name in names if ctx.kinds[name] == "trainable"]
