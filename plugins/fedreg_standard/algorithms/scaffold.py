"""SCAFFOLD: control variates, one on each client and one on the server, correct clients' drift."""

from typing import Literal, NamedTuple

from fedreg import InputError
from fedreg.protocol import (
    Aggregate,
    Array,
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
    name="scaffold",
    description="Local SGD whose drift is corrected by control variates that clients keep.",
    client_update="scaffold-client",
    server_update="scaffold-server",
    citation=(
        "Karimireddy, Kale, Mohri, Reddi, Stich and Suresh. SCAFFOLD: Stochastic Controlled "
        "Averaging for Federated Learning. ICML 2020."
    ),
)


class Controls(NamedTuple):
    """The client's control variate, and the sum and number of its corrected gradients so far."""

    own: Tensors
    total: Tensors
    steps: Array


class ScaffoldClient(LocalSGD):
    """Local SGD on the gradient plus the server's control variate, minus the client's own."""

    follows_options = True

    weighting: Literal["uniform"] = option(
        "uniform", "The server's control variate is the plain mean of the clients'."
    )

    def init(self, ctx: Context, weights: Tensors) -> Tree:
        return {"local": super().init(ctx, weights), "control": zeros_for(ctx, weights)}

    def begin(self, ctx: Context, broadcast: Broadcast, state: Tree) -> Tree:
        if not isinstance(broadcast.extras, dict) or "control" not in broadcast.extras:
            raise InputError("scaffold-client needs the control variate of scaffold-server.")
        controls = Controls(state["control"], zeros_for(ctx, broadcast.weights), 0.0)
        return super().begin(ctx, broadcast, state["local"])._replace(extra=controls)

    def gradients(
        self, ctx: Context, broadcast: Broadcast, carry: Carry, batch: Tensors
    ) -> tuple[Tensors, Forward]:
        gradients, forward = super().gradients(ctx, broadcast, carry, batch)
        shared, own = broadcast.extras["control"], carry.extra.own
        return gradients | {k: gradients[k] + (shared[k] - own[k]) for k in own}, forward

    def step(self, ctx: Context, broadcast: Broadcast, carry: Carry, batch: Tensors) -> Carry:
        carry, gradients = self.descend(ctx, broadcast, carry, batch)
        own, total, steps = carry.extra
        total = {name: so_far + gradients[name] for name, so_far in total.items()}
        return carry._replace(extra=Controls(own, total, steps + 1))

    def end(self, ctx: Context, broadcast: Broadcast, carry: Carry) -> ClientOutput:
        xp, (own, total, steps) = ctx.xp, carry.extra
        # Option II's (x - y) / (steps * rate) is the mean corrected gradient. Taken as that, it
        # also holds under momentum, and where a schedule brings the rate to 0.
        change = {
            name: xp.where(steps > 0, total[name] / xp.maximum(steps, 1.0) - shared, 0.0)
            for name, shared in broadcast.extras["control"].items()
        }
        output = super().end(ctx, broadcast, carry)
        return output._replace(
            extras={f"control/{name}": value for name, value in change.items()},
            state={"local": output.state, "control": {k: own[k] + change[k] for k in own}},
        )


class ScaffoldServer(ServerSGD):
    """SGD on the pseudo-gradient, and the mean of all clients' control variates."""

    def init(self, ctx: Context, weights: Tensors) -> Tree:
        return {"optimizer": super().init(ctx, weights), "control": zeros_for(ctx, weights)}

    def broadcast(self, ctx: Context, weights: Tensors, state: Tree) -> Broadcast:
        return Broadcast(weights, {"control": state["control"]})

    def apply(
        self, ctx: Context, weights: Tensors, state: Tree, aggregate: Aggregate
    ) -> ServerOutput:
        share, control = aggregate.updates / ctx.population, {}
        for name, old in state["control"].items():
            if f"control/{name}" not in aggregate.extras:
                raise InputError("scaffold-server needs the control changes of scaffold-client.")
            control[name] = old + share * aggregate.extras[f"control/{name}"]
        output = super().apply(ctx, weights, state["optimizer"], aggregate)
        return output._replace(state={"optimizer": output.state, "control": control})
