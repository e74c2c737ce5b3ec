"""FLoRA: every round, clients train fresh adapters, whose mean product joins the base weights."""

from collections.abc import Mapping
from typing import Any, Literal

from numpy.typing import NDArray

from fedreg.protocol import (
    Adapter,
    Aggregate,
    Array,
    ArraySpec,
    Broadcast,
    Context,
    Noise,
    Recipe,
    ServerOutput,
    Tensors,
    Tree,
    option,
)
from fedreg_standard.algorithms.fedavg import ServerSGD
from fedreg_standard.algorithms.submodels import AdapterSGD, mean_product

RECIPE = Recipe(
    name="flora",
    description="LoRA with a rank for each client, whose products are merged into the base model.",
    client_update="flora-client",
    server_update="flora-server",
    citation=(
        "Wang, Shen, He, Sun, Wang, Lyu and Li. FLoRA: Federated Fine-Tuning Large Language Models "
        "with Heterogeneous Low-Rank Adaptations. NeurIPS 2024."
    ),
)


class FloraClient(AdapterSGD):
    """Local SGD on adapters that start anew in each round."""

    restart: Literal["random", "initial"] = option(
        "random", "Where a client's A starts: at a fresh draw like peft's, or at the initial A."
    )

    def noise(self, ctx: Context, weights: Mapping[str, ArraySpec]) -> dict[str, Noise]:
        drawn = ctx.model.adapters() if self.restart == "random" else ()
        return {each.down: Noise(weights[each.down].shape, "uniform") for each in drawn}

    def begin(self, ctx: Context, broadcast: Broadcast, state: Tree) -> Tree:
        fresh = {
            name: ctx.xp.where(ctx.client.holds[name], (2 * draw - 1) * draw.shape[1] ** -0.5, 0.0)
            for name, draw in ctx.noise.items()
        }
        return super().begin(ctx, broadcast._replace(weights=broadcast.weights | fresh), state)


class FloraServer(ServerSGD):
    """The mean product of each adapter is added to its layer. Any other weight takes SGD."""

    def obstacle(self, ctx: Context) -> str | None:
        for each in ctx.model.adapters():
            if ctx.kinds.get(each.base or "") != "frozen":
                return f"{each.up} can't be merged, since its layer's own matrix is tied or trains."
        return None

    def rewrites(self, ctx: Context) -> list[str]:
        return [each.base for each in ctx.model.adapters()]

    def broadcast(self, ctx: Context, weights: Tensors, state: Tree) -> Broadcast:
        """An adapter that the model starts with, already trained, is merged like any other."""
        new: Tensors = {}
        for each in ctx.model.adapters():
            new |= _merged(ctx.xp, each, weights, weights[each.up], weights[each.down])
        return Broadcast(weights | new)

    def download_bytes(self, ctx: Context, sizes: Mapping[str, NDArray[Any]]) -> Any:
        """To merge for itself, each client gets the whole cohort's factors."""
        factors = {name for each in ctx.model.adapters() for name in (each.up, each.down)}
        return sum(each.sum() if name in factors else each for name, each in sizes.items())

    def apply(
        self, ctx: Context, weights: Tensors, state: Tree, aggregate: Aggregate
    ) -> ServerOutput:
        output = super().apply(ctx, weights, state, aggregate)
        start = self.broadcast(ctx, weights, state).weights
        new: Tensors = {}
        for each in ctx.model.adapters():
            factors = mean_product(ctx, each, start[each.up], start[each.down])
            new |= _merged(ctx.xp, each, start, *factors) | {each.down: start[each.down]}
        return output._replace(weights=output.weights | new)


def _merged(xp: Any, adapter: Adapter, weights: Tensors, up: Array, down: Array) -> Tensors:
    """Return the layer's own matrix with a product added, and a B of 0."""
    assert adapter.base is not None
    change = adapter.scale * xp.matmul(up, down)
    change = xp.permute_dims(change, (1, 0)) if adapter.is_transposed else change
    return {
        adapter.base: weights[adapter.base] + change,
        adapter.up: xp.zeros_like(weights[adapter.up]),
    }
