"""FedSAM: each step's gradient is taken a little way uphill, which leads to flat minima."""

from dataclasses import replace

from fedreg.protocol import (
    Broadcast,
    Context,
    Forward,
    Phase,
    Recipe,
    Tensors,
    option,
)
from fedreg_standard.algorithms.fedavg import Carry, FedAvgClient
from fedreg_standard.optimizers import norm

RECIPE = Recipe(
    name="fedsam",
    description="FedAvg with sharpness-aware steps on the clients.",
    client_update="fedsam-client",
    citation=(
        "Caldarola, Caputo and Ciccone. Improving Generalization in Federated Learning by Seeking "
        "Flat Minima. ECCV 2022."
    ),
)


class FedSamClient(FedAvgClient):
    """Local SGD on the gradient at the distance rho, in the direction in which the loss rises."""

    rho: float = option(0.1, "How far uphill the gradient is taken.", at_least=0, run_time=True)

    def phases(self, ctx: Context) -> list[Phase]:
        return [replace(phase, cost=2) for phase in super().phases(ctx)]

    def gradients(
        self, ctx: Context, broadcast: Broadcast, carry: Carry, batch: Tensors
    ) -> tuple[Tensors, Forward]:
        slopes, forward = super().gradients(ctx, broadcast, carry, batch)
        scale = self.rho / (norm(ctx.xp, *slopes.values()) + 1e-16)
        uphill = carry.trained | {k: carry.trained[k] + scale * g for k, g in slopes.items()}
        return super().gradients(ctx, broadcast, carry._replace(trained=uphill), batch)[0], forward
