"""FedNova: each delta is divided by its client's work, and their mean scaled by the mean work."""

import fedreg
from fedreg.protocol import (
    Aggregate,
    Broadcast,
    ClientOutput,
    Context,
    Recipe,
    ServerOutput,
    Tensors,
    Tree,
)
from fedreg_standard import Carry, LocalSGD, ServerSGD

fedreg.register(
    Recipe(
        name="fednova",
        description="FedAvg that corrects for clients that take different numbers of steps.",
        client_update="fednova-client",
        server_update="fednova-server",
        citation=(
            "Wang, Liu, Liang, Joshi and Poor. Tackling the Objective Inconsistency Problem in "
            "Heterogeneous Federated Optimization. NeurIPS 2020."
        ),
    )
)


@fedreg.register("fednova-client")
class NovaClient(LocalSGD):
    """Local SGD that sends its delta for each unit of work, and its work."""

    def begin(self, ctx: Context, broadcast: Broadcast, state: Tree) -> Tree:
        return super().begin(ctx, broadcast, state)._replace(extra=(0.0, 0.0))

    def step(self, ctx: Context, broadcast: Broadcast, carry: Carry, batch: Tensors) -> Tree:
        # The work is how far SGD would go on gradients of 1: without momentum, the number of steps.
        velocity, work = carry.extra
        velocity = self.client_momentum * velocity + 1
        carry = super().step(ctx, broadcast, carry, batch)
        return carry._replace(extra=(velocity, work + velocity))

    def end(self, ctx: Context, broadcast: Broadcast, carry: Carry) -> ClientOutput:
        output, (_, work) = super().end(ctx, broadcast, carry), carry.extra
        trained = ctx.select(output.delta, "trainable")
        scaled = {name: delta / ctx.xp.maximum(work, 1.0) for name, delta in trained.items()}
        return output._replace(delta=output.delta | scaled, extras={"work": work})


@fedreg.register("fednova-server")
class NovaServer(ServerSGD):
    """SGD on the mean delta for each unit of work, times the mean work."""

    def apply(
        self, ctx: Context, weights: Tensors, state: Tree, aggregate: Aggregate
    ) -> ServerOutput:
        if "work" not in aggregate.extras:
            raise fedreg.InputError("fednova-server needs the work that fednova-client sends.")
        delta = {name: aggregate.extras["work"] * each for name, each in aggregate.delta.items()}
        return super().apply(ctx, weights, state, aggregate._replace(delta=delta))
