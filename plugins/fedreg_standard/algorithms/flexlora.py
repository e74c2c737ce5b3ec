"""FlexLoRA: the mean of the adapters' products is cut back, by an SVD, to each client's rank."""

from typing import Any

from fedreg.protocol import (
    Aggregate,
    Array,
    Broadcast,
    Context,
    Recipe,
    ServerOutput,
    Tensors,
    Tree,
)
from fedreg_standard.algorithms.fedavg import ServerSGD
from fedreg_standard.algorithms.submodels import AdapterSGD, boost, mean_product

RECIPE = Recipe(
    name="flexlora",
    description="LoRA with a rank for each client, whose products are averaged and factored again.",
    client_update="flexlora-client",
    server_update="flexlora-server",
    citation=(
        "Bai, Chen, Qian, Yao and Li. Federated Fine-tuning of Large Language Models under "
        "Heterogeneous Tasks and Client Resources. NeurIPS 2024."
    ),
)


class FlexLoraClient(AdapterSGD):
    """Local SGD on the leading ranks of the server's adapters."""


class FlexLoraServer(ServerSGD):
    """Each adapter becomes the leading terms of the mean product. Any other weight takes SGD."""

    def address(self, ctx: Context, broadcast: Broadcast) -> Broadcast:
        weights, rank = broadcast.weights, ctx.client.options.get("rank", ctx.xp.inf)
        ups = {
            each.up: weights[each.up] / boost(ctx.xp, each, rank) for each in ctx.model.adapters()
        }
        return broadcast._replace(weights=weights | ups)

    def apply(
        self, ctx: Context, weights: Tensors, state: Tree, aggregate: Aggregate
    ) -> ServerOutput:
        output, new = super().apply(ctx, weights, state, aggregate), {}
        for each in ctx.model.adapters():
            factors = mean_product(ctx, each, weights[each.up], weights[each.down])
            new[each.up], new[each.down] = _leading_terms(ctx.xp, *factors, each.rank)
        return output._replace(weights=output.weights | new)


def _leading_terms(xp: Any, left: Array, right: Array, count: int) -> tuple[Array, Array]:
    """Return `U S` and `V` of a product's SVD. Two thin ones spare that of the whole product."""
    basis, sizes, mixing = xp.svd(left)
    turn, values, down = xp.svd(xp.matmul(xp.expand_dims(sizes, axis=1) * mixing, right))
    up, down = xp.matmul(basis, turn * values)[:, :count], down[:count]
    # Libraries differ in their signs, so each row's largest entry is made positive.
    signs = xp.where(xp.max(down, axis=1) < -xp.min(down, axis=1), -1.0, 1.0)
    up, down = up * signs, down * xp.expand_dims(signs, axis=1)
    spare = count - down.shape[0]  # A small layer has fewer terms than ranks.
    return (
        xp.concat([up, xp.zeros((up.shape[0], spare))], axis=1),
        xp.concat([down, xp.zeros((spare, down.shape[1]))], axis=0),
    )
