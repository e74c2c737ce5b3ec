"""IFCA: the server keeps several models, and each client trains the one that fits it best."""

import functools
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from fedreg import InputError, tree
from fedreg.protocol import (
    Aggregate,
    Array,
    Broadcast,
    Channel,
    ClientOutput,
    Context,
    Phase,
    Recipe,
    ServerOutput,
    ServerUpdate,
    Tensors,
    Tree,
    option,
)
from fedreg_standard.algorithms.fedavg import LOCAL, Carry, LocalSGD

RECIPE = Recipe(
    name="ifca",
    description="Several models, of which each client trains and uses the one with its least loss.",
    client_update="ifca-client",
    server_update="ifca-server",
    evaluation="personal",
    citation=(
        "Ghosh, Chung, Yin and Ramchandran. An Efficient Framework for Clustered Federated "
        "Learning. NeurIPS 2020."
    ),
)

CHOICE = "choice"
NUDGE = 0.1
"""The relative deviation by which equal initial models are set apart."""


class IfcaClient(LocalSGD):
    """Measure every model's loss on the training rows, and then run local SGD on the best.

    Its state is the number of the model that it last chose.
    """

    task_kinds = ("classification", "regression")
    follows_options = True
    has_global_model = False

    clusters: int = option(2, "The number of models.", at_least=1, at_most=64)
    weighting: Literal["uniform"] = option("uniform", "A model is the plain mean of its clients'.")

    def obstacle(self, ctx: Context) -> str | None:
        if ctx.select(ctx.kinds, *LOCAL):
            return "A client may change its model in any round, so it can't keep local weights."
        if not ctx.averages:
            return "The server averages each cluster itself, so it needs the aggregator mean."
        return super().obstacle(ctx)

    def phases(self, ctx: Context) -> list[Phase]:
        (train,) = super().phases(ctx)
        choose = Phase(
            "choose", train.batch_size, trains=False, before_scoring=True, cost=self.clusters
        )
        return [choose, train]

    def channels(self, ctx: Context) -> dict[str, Channel]:
        return {"delta": Channel(stacked=True), CHOICE: Channel(stacked=True, is_free=True)}

    def init(self, ctx: Context, weights: Tensors) -> Tree:
        return 0

    def begin(self, ctx: Context, broadcast: Broadcast, state: Tree) -> Carry:
        if not isinstance(broadcast.extras, list):
            raise InputError("ifca-client needs the models of ifca-server.")
        carry: Carry = super().begin(ctx, broadcast, {})
        return carry._replace(extra=ctx.xp.zeros(1 + len(broadcast.extras)))

    def step(self, ctx: Context, broadcast: Broadcast, carry: Carry, batch: Tensors) -> Tree:
        if ctx.phase == "train":
            return super().step(ctx, broadcast, carry, batch)
        xp, models = ctx.xp, _models(ctx, *broadcast)
        passes = (ctx.model.forward(ctx, broadcast.weights | m, batch, False)[1] for m in models)
        losses = carry.extra + xp.stack([each.metrics["loss"].total for each in passes])
        best = _chosen(xp, models, xp.argmin(losses))
        trained, statistics = ctx.select(best, "trainable"), ctx.select(best, "statistic")
        return carry._replace(trained=trained, statistics=statistics, extra=losses)

    def end(self, ctx: Context, broadcast: Broadcast, carry: Carry) -> ClientOutput:
        choice = ctx.xp.astype(ctx.xp.argmin(carry.extra), ctx.xp.int32)
        start = _chosen(ctx.xp, _models(ctx, *broadcast), choice)
        output = super().end(ctx, Broadcast(start), carry)
        return output._replace(extras={CHOICE: choice}, state=choice)

    def own_weights(self, ctx: Context, weights: Tensors, state: Tree) -> Tensors:
        return _models(ctx, weights, ctx.server.state)[int(state)]

    def cluster_of(self, state: Tree) -> int:
        return int(state)


class IfcaServer(ServerUpdate):
    """Each model moves by its own clients' mean delta. The state holds all but the first."""

    clusters: int = option(2, "The number of models.", at_least=1, at_most=64, follows=True)

    def init(self, ctx: Context, weights: Tensors) -> list[Tensors]:
        others = [_changing(ctx, ctx.other_weights(number)) for number in range(1, self.clusters)]
        return [_apart(ctx, each, weights, number) for number, each in enumerate(others)]

    def broadcast(self, ctx: Context, weights: Tensors, state: Tree) -> Broadcast:
        return Broadcast(weights, list(state))

    def apply(
        self, ctx: Context, weights: Tensors, state: Tree, aggregate: Aggregate
    ) -> ServerOutput:
        if not ctx.server.stacked or CHOICE not in ctx.server.stacked.updates:
            raise InputError("ifca-server needs the choices of ifca-client.")
        xp, (sent, counts, _), new = ctx.xp, ctx.server.stacked, []
        for number, model in enumerate(_models(ctx, weights, state)):
            shares = xp.where(sent[CHOICE] == number, counts, 0.0)
            shares = shares / xp.maximum(xp.sum(shares), 1e-30)
            new.append(
                {k: _moved(xp, w, xp.tensordot(shares, sent[k], axes=1)) for k, w in model.items()}
            )
        return ServerOutput(new[0], new[1:])


def _apart(ctx: Context, model: Tensors, first: Tensors, number: int) -> Tensors:
    """Under `init` all seeds may give one model. Its copies would tie, and never be chosen."""
    if not all(np.array_equal(weight, first[name]) for name, weight in model.items()):
        return model
    rng, trainable = np.random.default_rng(number), ctx.select(model, "trainable")
    return model | {k: w * rng.normal(1, NUDGE, w.shape) for k, w in trainable.items()}


def _changing(ctx: Context, weights: Tensors) -> Tensors:
    return ctx.select(weights, "trainable", "statistic")


def _models(ctx: Context, first: Tensors, others: Sequence[Tensors]) -> list[Tensors]:
    return [_changing(ctx, first), *others]


def _chosen(xp: Any, models: Sequence[Tensors], choice: Array) -> Tensors:
    found = models[0]
    for number, model in enumerate(models[1:], 1):
        found = tree.map(functools.partial(xp.where, choice == number), model, found)
    return found


def _moved(xp: Any, weight: Array, change: Array) -> Array:
    """A statistic may be a counter."""
    return weight + xp.astype(
        change if weight.dtype == xp.float32 else xp.round(change), weight.dtype
    )
