"""SGD on the server."""

from fedreg.protocol import Aggregate, Context, ServerOutput, ServerUpdate, Tensors, Tree, option
from fedreg_standard.optimizers import SGD


class ServerSGD(ServerUpdate):
    """SGD with momentum on the pseudo-gradient, which is minus the aggregated delta."""

    server_lr: float = option(1.0, "The server's learning rate.", at_least=0)
    server_momentum: float = option(0.0, "The server's momentum (FedAvgM).", at_least=0, below=1)

    def init(self, ctx: Context, weights: Tensors) -> Tree:
        return self._optimizer.init(ctx.xp, ctx.select(weights, "trainable"))

    def apply(
        self, ctx: Context, weights: Tensors, state: Tree, aggregate: Aggregate
    ) -> ServerOutput:
        gradients = {name: -delta for name, delta in aggregate.delta.items()}
        return ServerOutput(*self._optimizer.step(ctx.xp, weights, gradients, state))

    @property
    def _optimizer(self) -> SGD:
        return SGD(self.server_lr, self.server_momentum)
