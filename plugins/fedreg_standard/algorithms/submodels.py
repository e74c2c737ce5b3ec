"""The bases of algorithms whose clients train only the first units or ranks of a model."""

from collections.abc import Mapping
from typing import Any, ClassVar

from fedreg import InputError
from fedreg.protocol import (
    Adapter,
    Array,
    ArraySpec,
    Broadcast,
    Channel,
    ClientOutput,
    Context,
    Forward,
    Tensors,
    option,
)
from fedreg_standard.algorithms.fedavg import Carry, LocalSGD

RANK = "rank"


class ScaledSGD(LocalSGD):
    """Local SGD on a model that gets some of its weights times a factor."""

    def factors(self, ctx: Context) -> Tensors:
        """Return `ctx.client`'s factor of each such weight."""
        raise NotImplementedError

    def gradients(
        self, ctx: Context, broadcast: Broadcast, carry: Carry, batch: Tensors
    ) -> tuple[Tensors, Forward]:
        factors = self.factors(ctx)

        def scaled(tensors: Tensors) -> Tensors:
            return tensors | {k: factors[k] * v for k, v in tensors.items() if k in factors}

        seen = broadcast._replace(weights=scaled(broadcast.weights))
        gradients, forward = super().gradients(
            ctx, seen, carry._replace(trained=scaled(carry.trained)), batch
        )
        return scaled(gradients), forward


class AdapterSGD(ScaledSGD):
    """Local SGD on the first `rank` ranks of each adapter, whose scale grows as that shrinks.

    The server gets every client's delta and rank, which `mean_product` takes.
    """

    task_kinds = ("classification", "regression")
    checked_with: ClassVar = {"model": "adapted", "classes": 6, "client_settings": "rank:3+1+2"}

    rank: int | None = option(
        None,
        "A client's rank. By default, and at most, it is the adapters' own.",
        at_least=1,
        by_client=True,
    )

    def obstacle(self, ctx: Context) -> str | None:
        if not (adapters := ctx.model.adapters()):
            return "The model has no LoRA adapters. Add them with peft's get_peft_model."
        for name in (name for each in adapters for name in (each.down, each.up)):
            if ctx.kinds[name] != "trainable":
                return f"Both factors of an adapter must travel, but {name} is {ctx.kinds[name]}."
        if (self.rank or 0) > (most := max(each.rank for each in adapters)):
            return f"A client has rank={self.rank}, but the adapters have {most}. Raise their r."
        if not ctx.averages:
            return "The server averages the products itself, so it needs the aggregator mean."
        return super().obstacle(ctx)

    def channels(self, ctx: Context) -> dict[str, Channel]:
        return {
            "delta": Channel(combined=True, stacked=True),
            RANK: Channel(stacked=True, is_free=True),
        }

    def holds(self, ctx: Context, weights: Mapping[str, ArraySpec]) -> Tensors:
        xp, found = ctx.xp, dict[str, Array]()
        for each in ctx.model.adapters():
            is_held = xp.arange(each.rank, dtype=xp.float32) < ctx.client.options[RANK]
            found |= {each.down: xp.expand_dims(is_held, axis=1), each.up: is_held}
        return found

    def factors(self, ctx: Context) -> Tensors:
        rank = ctx.client.options[RANK]
        return {each.up: boost(ctx.xp, each, rank) for each in ctx.model.adapters()}

    def end(self, ctx: Context, broadcast: Broadcast, carry: Carry) -> ClientOutput:
        most = max(each.rank for each in ctx.model.adapters())
        rank = ctx.xp.minimum(ctx.client.options[RANK], float(most))
        return super().end(ctx, broadcast, carry)._replace(extras={RANK: rank})


def boost(xp: Any, adapter: Adapter, rank: Array) -> Array:
    """Return the scale of a client of some rank, over the adapter's own scale."""
    return adapter.rank / xp.minimum(rank, float(adapter.rank))


def mean_product(ctx: Context, adapter: Adapter, up: Array, down: Array) -> tuple[Array, Array]:
    """Return two thin matrices whose product is the weighted mean of the clients' `B @ A`.

    Each client's counts with its `boost`. It started from the first ranks of `up` and `down`.
    """
    if not ctx.server.stacked or RANK not in ctx.server.stacked.updates:
        raise InputError("This server update needs a client update that extends AdapterSGD.")
    xp, (sent, weights, _) = ctx.xp, ctx.server.stacked
    ranks = xp.reshape(sent[RANK], (-1, 1, 1))
    is_held = xp.astype(xp.arange(adapter.rank, dtype=xp.float32) < ranks, xp.float32)
    shares = xp.reshape(weights / xp.sum(weights), (-1, 1, 1))
    ups = shares * is_held * (up + boost(xp, adapter, ranks) * sent[adapter.up])
    side_by_side = xp.reshape(xp.permute_dims(ups, (1, 0, 2)), (up.shape[0], -1))
    return side_by_side, xp.reshape(down + sent[adapter.down], (-1, down.shape[1]))
