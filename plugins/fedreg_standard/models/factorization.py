"""Matrix factorization, in which a client is one user."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg.protocol import Array, Context, DataSpec, Kind, Model, Tensors, option


class MatrixFactorization(Model):
    """A rating is the product of the user's local vector and the item's global one."""

    task_kinds = ("ratings",)
    has_usual_loss = True
    is_smooth = True

    factors: int = option(50, "The length of each vector.", at_least=1)
    biases: bool = option(False, "Add a bias for the user, one for the item, and a global one.")

    def init(self, data: DataSpec, rng: np.random.Generator) -> dict[str, NDArray[Any]]:
        weights = {
            "items/embedding": rng.uniform(-0.05, 0.05, (data.items, self.factors)),
            "user/embedding": rng.uniform(-0.05, 0.05, self.factors),
        }
        shapes = {"items/bias": (data.items,), "user/bias": (), "global/bias": ()}
        return weights | {name: np.zeros(shape) for name, shape in shapes.items() if self.biases}

    def kind(self, name: str) -> Kind:
        return "local" if name.startswith("user/") else "trainable"

    def tables(self) -> dict[str, str]:
        return {"items/embedding": "item"} | ({"items/bias": "item"} if self.biases else {})

    def apply(
        self, ctx: Context, weights: Tensors, batch: Tensors, training: bool
    ) -> tuple[Array, Tensors]:
        xp = ctx.xp
        items = xp.take(weights["items/embedding"], batch["item"], axis=0)
        ratings = xp.sum(items * weights["user/embedding"], axis=1)
        if self.biases:
            item_biases = xp.take(weights["items/bias"], batch["item"], axis=0)
            ratings = ratings + item_biases + weights["user/bias"] + weights["global/bias"]
        return ratings, {}

    def loss(self, ctx: Context, outputs: Array, batch: Tensors) -> Array:
        return ctx.xp.square(outputs - batch["y"])

    def metrics(self, ctx: Context) -> Mapping[str, Callable[[Array, Tensors], Array]]:
        return {
            "accuracy": lambda outputs, batch: ctx.xp.abs(outputs - batch["y"]) <= 0.5,
            "baseline_mse": lambda outputs, batch: ctx.xp.square(ctx.data.label_mean - batch["y"]),
        }

    def predictions(self, data: DataSpec, outputs: Any) -> NDArray[Any]:
        return np.asarray(outputs)

    def finish_metrics(self, means: Mapping[str, Any]) -> Mapping[str, Any]:
        return super().finish_metrics({"mse": means["loss"], **means} if means else means)
