"""HeteroFL: each client trains the first units of every hidden layer, as many as it can afford."""

import functools
from collections.abc import Mapping
from typing import ClassVar, Literal

from fedreg import InputError
from fedreg.protocol import (
    Aggregate,
    ArraySpec,
    Broadcast,
    Channel,
    ClientOutput,
    Context,
    Recipe,
    ServerOutput,
    Tensors,
    Tree,
    option,
)
from fedreg_standard.algorithms.fedavg import LOCAL, Carry, ServerSGD
from fedreg_standard.algorithms.submodels import ScaledSGD

RECIPE = Recipe(
    name="heterofl",
    description="Clients train nested submodels of different widths.",
    client_update="heterofl-client",
    server_update="heterofl-server",
    citation=(
        "Diao, Ding and Tarokh. HeteroFL: Computation and Communication Efficient Federated "
        "Learning for Heterogeneous Clients. ICLR 2021."
    ),
)

HOLDERS = "holders"
ROUNDING = 1 - 1e-6
"""In float32, 0.3 of 10 units is just over 3."""


class HeteroFLClient(ScaledSGD):
    """Local SGD on a narrower model, whose hidden layers' outputs are divided by its share."""

    task_kinds = ("classification", "regression")
    checked_with: ClassVar = {"model": "mlp", "client_settings": "width_share:1+0.5"}

    width_share: float = option(
        1.0,
        "The share of each hidden layer's units that a client holds.",
        above=0,
        at_most=1,
        by_client=True,
    )
    weighting: Literal["uniform"] = option("uniform", "An entry is the plain mean of its holders'.")

    def obstacle(self, ctx: Context) -> str | None:
        if not any(map(any, ctx.model.hidden_units(ctx.data).values())):
            return "The model has no hidden layers that it can narrow. Try mlp, cnn or resnet8."
        if ctx.select(ctx.kinds, "statistic", *LOCAL):
            return "Statistics and local weights of a narrow model don't fit the whole one."
        if not ctx.averages:
            return (
                "The server averages each entry over its holders, so it needs the aggregator mean."
            )
        return super().obstacle(ctx)

    def channels(self, ctx: Context) -> dict[str, Channel]:
        return {HOLDERS: Channel(summed=True, is_free=True)}

    def holds(self, ctx: Context, weights: Mapping[str, ArraySpec]) -> Tensors:
        xp, share, found = ctx.xp, ROUNDING * ctx.client.options["width_share"], {}
        for name, axes in ctx.model.hidden_units(ctx.data).items():
            shape, masks = weights[name].shape, []
            for axis, units in enumerate(axes):
                if units:
                    is_held = xp.arange(shape[axis], dtype=xp.float32) % units < share * units
                    masks.append(xp.reshape(is_held, (-1, *[1] * (len(shape) - axis - 1))))
            if masks:
                found[name] = functools.reduce(xp.logical_and, masks)
        return found

    def factors(self, ctx: Context) -> Tensors:
        """A hidden layer is one whose kernel ends in hidden units. A norm has no kernel."""
        units = ctx.model.hidden_units(ctx.data)
        hidden = {_layer(name) for name, axes in units.items() if len(axes) > 1 and axes[-1]}
        factor = 1 / ctx.client.options["width_share"]
        return {name: factor for name in units if _layer(name) in hidden}

    def end(self, ctx: Context, broadcast: Broadcast, carry: Carry) -> ClientOutput:
        held = {f"{HOLDERS}/{name}": mask for name, mask in ctx.client.holds.items()}
        return super().end(ctx, broadcast, carry)._replace(extras=held)


def _layer(weight: str) -> str:
    return weight.rpartition("/")[0]


class HeteroFLServer(ServerSGD):
    """SGD on each entry's mean delta over the clients that hold it."""

    def apply(
        self, ctx: Context, weights: Tensors, state: Tree, aggregate: Aggregate
    ) -> ServerOutput:
        if not ctx.server.summed:
            raise InputError("heterofl-server needs the holders that heterofl-client sends.")
        everyone, delta = aggregate.updates, {}
        for name, mean in aggregate.delta.items():
            holders = ctx.server.summed.get(f"{HOLDERS}/{name}", everyone)
            delta[name] = mean * (everyone / ctx.xp.maximum(holders, 1.0))
        return super().apply(ctx, weights, state, aggregate._replace(delta=delta))
