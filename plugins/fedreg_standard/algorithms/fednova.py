"""FedNova: each delta is divided by its client's work, and their mean scaled by the mean work."""

from fedreg import InputError
from fedreg.protocol import (
    Aggregate,
    Broadcast,
    Channel,
    ClientOutput,
    Context,
    Recipe,
    ServerOutput,
    Tensors,
    Tree,
)
from fedreg_standard.algorithms.fedavg import Carry, LocalSGD, ServerSGD

RECIPE = Recipe(
    name="fednova",
    description="FedAvg that corrects for clients that take different numbers of steps.",
    client_update="fednova-client",
    server_update="scaled-sgd",
    citation=(
        "Wang, Liu, Liang, Joshi and Poor. Tackling the Objective Inconsistency Problem in "
        "Heterogeneous Federated Optimization. NeurIPS 2020."
    ),
)

SCALE = "scale"
"""The summed channel for `scaled-sgd`: a client's terms of a numerator and a denominator."""


class FedNovaClient(LocalSGD):
    """Local SGD that sends its delta for each unit of work, and its work."""

    follows_options = True

    def obstacle(self, ctx: Context) -> str | None:
        if self.client_optimizer != "sgd":
            return f"fednova can count the work of SGD, but not of {self.client_optimizer}."
        return None

    def channels(self, ctx: Context) -> dict[str, Channel]:
        return {SCALE: Channel(summed=True)}

    def begin(self, ctx: Context, broadcast: Broadcast, state: Tree) -> Tree:
        return super().begin(ctx, broadcast, state)._replace(extra=(0.0, 0.0))

    def step(self, ctx: Context, broadcast: Broadcast, carry: Carry, batch: Tensors) -> Tree:
        # The work is how far SGD would go on gradients of 1: without momentum, the number of steps.
        velocity, work = carry.extra
        velocity = self.client_momentum * velocity + 1
        return (
            super().step(ctx, broadcast, carry, batch)._replace(extra=(velocity, work + velocity))
        )

    def end(self, ctx: Context, broadcast: Broadcast, carry: Carry) -> ClientOutput:
        output, work = super().end(ctx, broadcast, carry), ctx.xp.maximum(carry.extra[1], 1.0)
        each = {name: d / work for name, d in ctx.select(output.delta, "trainable").items()}
        terms = ctx.xp.stack([output.weight * work, output.weight])
        return output._replace(delta=output.delta | each, extras={SCALE: terms})


class ScaledServer(ServerSGD):
    """SGD on the pseudo-gradient, times the ratio of two sums that the clients send."""

    def apply(
        self, ctx: Context, weights: Tensors, state: Tree, aggregate: Aggregate
    ) -> ServerOutput:
        if (sums := ctx.server.summed.get(SCALE)) is None:
            raise InputError("scaled-sgd needs the sums of fednova-client or qfedavg-client.")
        delta = {name: sums[0] / sums[1] * each for name, each in aggregate.delta.items()}
        return super().apply(ctx, weights, state, aggregate._replace(delta=delta))
