"""An optimizer on the server, whose pseudo-gradient is minus the aggregated delta."""

from fedreg.protocol import (
    Aggregate,
    Array,
    Context,
    Schedule,
    ServerOutput,
    ServerUpdate,
    Tensors,
    Tree,
    option,
)
from fedreg_standard.optimizers import SGD, Optimizer, schedule_of


class ServerOptimizer(ServerUpdate):
    """Gives the pseudo-gradient to an optimizer."""

    server_lr: float = option(1.0, "The server's learning rate.", at_least=0)
    server_lr_schedule: Schedule = schedule_of("server_lr")

    def optimizer(self, rate: Array) -> Optimizer:
        """Return the optimizer for a round with this learning rate."""
        raise NotImplementedError

    def init(self, ctx: Context, weights: Tensors) -> Tree:
        return self.optimizer(self.server_lr).init(ctx.xp, ctx.select(weights, "trainable"))

    def apply(
        self, ctx: Context, weights: Tensors, state: Tree, aggregate: Aggregate
    ) -> ServerOutput:
        optimizer = self.optimizer(self.server_lr_schedule.apply(ctx, self.server_lr))
        gradients = {name: -delta for name, delta in aggregate.delta.items()}
        return ServerOutput(*optimizer.step(ctx.xp, weights, gradients, state))


class ServerSGD(ServerOptimizer):
    """SGD with momentum on the pseudo-gradient, which is minus the aggregated delta."""

    server_momentum: float = option(0.0, "The server's momentum (FedAvgM).", at_least=0, below=1)

    def optimizer(self, rate: Array) -> SGD:
        return SGD(rate, self.server_momentum)
