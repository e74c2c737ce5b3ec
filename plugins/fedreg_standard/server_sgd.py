"""SGD on the server."""

from fedreg.protocol import Aggregate, Context, ServerOutput, ServerUpdate, Tensors, Tree, option


class ServerSGD(ServerUpdate):
    """SGD with momentum on the pseudo-gradient, which is minus the aggregated delta."""

    server_lr: float = option(1.0, "The server's learning rate.", at_least=0)
    server_momentum: float = option(0.0, "The server's momentum (FedAvgM).", at_least=0, below=1)

    def init(self, ctx: Context, weights: Tensors) -> Tree:
        trainable = ctx.select(weights, "trainable") if self.server_momentum else {}
        return {name: ctx.xp.zeros_like(weight) for name, weight in trainable.items()}

    def apply(
        self, ctx: Context, weights: Tensors, state: Tree, aggregate: Aggregate
    ) -> ServerOutput:
        step = {name: -delta for name, delta in aggregate.delta.items()}
        if self.server_momentum:
            step = {name: self.server_momentum * state[name] + g for name, g in step.items()}
            state = {**state, **step}
        return ServerOutput(
            {name: weights[name] - self.server_lr * step[name] for name in step}, state
        )
