"""MOON: a client's features are drawn toward the global model's, and away from its last model's."""

from typing import Any, ClassVar

from fedreg.protocol import (
    Array,
    Broadcast,
    ClientOutput,
    Context,
    Forward,
    Recipe,
    Tensors,
    Tree,
    option,
)
from fedreg_standard.algorithms.fedavg import LOCAL, Carry, LocalSGD

RECIPE = Recipe(
    name="moon",
    description="FedAvg with a contrastive loss between the models' features.",
    client_update="moon-client",
    citation="Li, He and Song. Model-Contrastive Federated Learning. CVPR 2021.",
)

LEAST_NORM = 1e-8


class MoonClient(LocalSGD):
    """Local SGD on the loss plus mu times the model-contrastive loss."""

    task_kinds = ("classification", "regression")
    checked_with: ClassVar = {"model": "mlp"}

    mu: float = option(1.0, "The weight of the contrastive loss.", at_least=0, run_time=True)
    temperature: float = option(0.5, "It divides the similarities.", above=0, run_time=True)

    def obstacle(self, ctx: Context) -> str | None:
        if ctx.select(ctx.kinds, "trainable", "local").keys() - set(_head(ctx)):
            return None
        return "The model is all head, so moon would just be FedAvg. Choose a deeper model."

    def notes(self, ctx: Context) -> list[str]:
        return [f"The features are the input of the layer with {name}." for name in _head(ctx)[:1]]

    def init(self, ctx: Context, weights: Tensors) -> Tensors:
        return ctx.select(weights, "trainable", "statistic", *LOCAL)

    def begin(self, ctx: Context, broadcast: Broadcast, state: Tensors) -> Tree:
        return super().begin(ctx, broadcast, ctx.select(state, *LOCAL))._replace(extra=state)

    def gradients(
        self, ctx: Context, broadcast: Broadcast, carry: Carry, batch: Tensors
    ) -> tuple[Tensors, Forward]:
        xp, run, mask = ctx.xp, ctx.model.forward_with_features, batch["mask"]
        shared = _unit(xp, run(ctx, carry.extra | broadcast.weights, batch, False)[2])
        old = _unit(xp, run(ctx, broadcast.weights | carry.extra, batch, False)[2])

        def objective(trained: Tensors) -> tuple[Array, Forward]:
            weights = {**broadcast.weights, **carry.statistics, **trained}
            loss, forward, features = run(ctx, weights, batch, True)
            gap = xp.sum(_unit(xp, features) * (old - shared), axis=1) / self.temperature
            return loss + self.mu * xp.sum(_softplus(xp, gap) * mask) / xp.sum(mask), forward

        return ctx.grad(objective, carry.trained)

    def end(self, ctx: Context, broadcast: Broadcast, carry: Carry) -> ClientOutput:
        return super().end(ctx, broadcast, carry)._replace(state=carry.trained | carry.statistics)


def _head(ctx: Context) -> list[str]:
    return list(ctx.model.weight_groups(ctx.kinds).get("head", ()))


def _unit(xp: Any, rows: Array) -> Array:
    # The floor comes before the root, whose slope is infinite where all features are 0.
    return rows / xp.sqrt(xp.maximum(xp.sum(rows * rows, axis=1, keepdims=True), LEAST_NORM**2))


def _softplus(xp: Any, x: Array) -> Array:
    shift = xp.maximum(x, 0.0)
    return shift + xp.log(xp.exp(-shift) + xp.exp(x - shift))
