"""FedLC: a client trains with the logits of its rare classes lowered."""

from fedreg.protocol import LOGIT_SHIFT, Array, Broadcast, Context, Forward, Recipe, Tensors, option
from fedreg_standard.algorithms.fedavg import Carry, LocalSGD

RECIPE = Recipe(
    name="fedlc",
    description="FedAvg on logits that are calibrated by each client's class counts.",
    client_update="fedlc-client",
    citation=(
        "Zhang, Li, Li, Xu, Wu, Ding and Wu. Federated Learning with Label Distribution Skew via "
        "Logits Calibration. ICML 2022."
    ),
)


class ShiftedSGD(LocalSGD):
    """Local SGD on the loss of logits to which a number for each class is added."""

    task_kinds = ("classification",)

    def shift(self, ctx: Context) -> Array:
        """Return those numbers."""
        raise NotImplementedError

    def obstacle(self, ctx: Context) -> str | None:
        if not (ctx.model.has_usual_loss and ctx.model.applies_class_weight):
            return "The algorithm changes the cross-entropy, but the model has a loss of its own."
        return super().obstacle(ctx)

    def gradients(
        self, ctx: Context, broadcast: Broadcast, carry: Carry, batch: Tensors
    ) -> tuple[Tensors, Forward]:
        return super().gradients(ctx, broadcast, carry, batch | {LOGIT_SHIFT: self.shift(ctx)})


class FedLcClient(ShiftedSGD):
    """Local SGD with each logit lowered by calibration over the fourth root of its count."""

    calibration: float = option(1.0, "How far the logits are lowered.", at_least=0, run_time=True)

    def shift(self, ctx: Context) -> Array:
        counts = ctx.xp.maximum(ctx.client.class_counts, 1e-8)
        return -self.calibration * ctx.xp.pow(counts, -0.25)
