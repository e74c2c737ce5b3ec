"""FedProx: local SGD that is pulled back toward the server's weights."""

from fedreg.protocol import Broadcast, Context, Forward, Recipe, Tensors, option
from fedreg_standard.algorithms.fedavg import Carry, FedAvgClient

RECIPE = Recipe(
    name="fedprox",
    description="FedAvg with a proximal term that keeps clients near the server's weights.",
    client_update="fedprox-client",
    citation=(
        "Li, Sahu, Zaheer, Sanjabi, Talwalkar and Smith. Federated Optimization in Heterogeneous "
        "Networks. MLSys 2020."
    ),
)


class FedProxClient(FedAvgClient):
    """Local SGD on the loss plus mu/2 times the squared distance to the server's weights."""

    mu: float = option(0.01, "The strength of the proximal term.", at_least=0, run_time=True)

    def gradients(
        self, ctx: Context, broadcast: Broadcast, carry: Carry, batch: Tensors
    ) -> tuple[Tensors, Forward]:
        gradients, forward = super().gradients(ctx, broadcast, carry, batch)
        pulled = {
            name: gradients[name] + self.mu * (carry.trained[name] - start)
            for name, start in ctx.select(broadcast.weights, "trainable").items()
        }
        return gradients | pulled, forward
