"""FedDyn: each client's loss has a penalty that moves with all that it has ever sent."""

from typing import Literal

from fedreg.protocol import (
    Aggregate,
    Broadcast,
    ClientOutput,
    Context,
    Forward,
    Recipe,
    ServerOutput,
    Tensors,
    Tree,
    option,
)
from fedreg_standard.algorithms.fedavg import Carry, LocalSGD, ServerSGD, zeros_for

RECIPE = Recipe(
    name="feddyn",
    description="Local SGD with a dynamic regularizer, which aligns the clients' optima.",
    client_update="feddyn-client",
    server_update="feddyn-server",
    citation=(
        "Acar, Zhao, Matas Navarro, Mattina, Whatmough and Saligrama. Federated Learning Based on "
        "Dynamic Regularization. ICLR 2021."
    ),
)


class FedDynClient(LocalSGD):
    """Local SGD that is pulled toward the server's weights, minus the sum of its own deltas."""

    mu: float = option(0.01, "The strength of the pull.", at_least=0, run_time=True)

    weighting: Literal["uniform"] = option("uniform", "The server takes the plain mean.")

    def init(self, ctx: Context, weights: Tensors) -> Tree:
        return {"local": super().init(ctx, weights), "drift": zeros_for(ctx, weights)}

    def begin(self, ctx: Context, broadcast: Broadcast, state: Tree) -> Tree:
        return super().begin(ctx, broadcast, state["local"])._replace(extra=state["drift"])

    def gradients(
        self, ctx: Context, broadcast: Broadcast, carry: Carry, batch: Tensors
    ) -> tuple[Tensors, Forward]:
        gradients, forward = super().gradients(ctx, broadcast, carry, batch)
        for name, drift in carry.extra.items():
            gradients[name] += self.mu * (carry.trained[name] - broadcast.weights[name] + drift)
        return gradients, forward

    def end(self, ctx: Context, broadcast: Broadcast, carry: Carry) -> ClientOutput:
        output = super().end(ctx, broadcast, carry)
        drift = {name: old + output.delta[name] for name, old in carry.extra.items()}
        return output._replace(state={"local": output.state, "drift": drift})


class FedDynServer(ServerSGD):
    """Adds the cohort's mean delta, and the mean over all clients of the sum of their deltas."""

    def obstacle(self, ctx: Context) -> str | None:
        reason = "Behind a buffer, FedDyn's drift on the server isn't the mean of the clients'."
        return reason if ctx.asynchronous else None

    def init(self, ctx: Context, weights: Tensors) -> Tree:
        return {"optimizer": super().init(ctx, weights), "drift": zeros_for(ctx, weights)}

    def apply(
        self, ctx: Context, weights: Tensors, state: Tree, aggregate: Aggregate
    ) -> ServerOutput:
        share, delta = aggregate.updates / ctx.population, aggregate.delta
        drift = {name: old + share * delta[name] for name, old in state["drift"].items()}
        corrected = aggregate._replace(delta={name: delta[name] + drift[name] for name in drift})
        output = super().apply(ctx, weights, state["optimizer"], corrected)
        return output._replace(state={"optimizer": output.state, "drift": drift})
