"""FedProto: clients keep their whole models, and share only each class's mean features."""

import operator
from typing import Any, ClassVar, Literal

from fedreg import InputError, tree
from fedreg.protocol import (
    Aggregate,
    Array,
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
from fedreg_standard.algorithms.fedavg import (
    Carry,
    LocalSGD,
    ServerSGD,
    moved,
)

RECIPE = Recipe(
    name="fedproto",
    description="Local models whose features are drawn toward shared prototypes of the classes.",
    client_update="fedproto-client",
    server_update="fedproto-server",
    evaluation="personal",
    defaults={"run.local": "@all"},
    citation=(
        "Tan, Long, Liu, Zhou, Lu, Jiang and Zhang. FedProto: Federated Prototype Learning across "
        "Heterogeneous Clients. AAAI 2022."
    ),
)

UNKNOWN = 100.0
"""A class without a prototype gets a bias so far below the others'. So its loss stays finite."""


class FedProtoClient(LocalSGD):
    """Local SGD on the loss plus mu times the features' mean squared distance to their prototype.

    A client predicts the class with the nearest prototype.
    """

    task_kinds = ("classification",)
    # With many features, the mean distances are too close together for the loss to fall.
    checked_with: ClassVar = {"model": "mlp", "hidden": 8, "local": "@all"}
    follows_options = True
    has_global_model = False

    mu: float = option(1.0, "The weight of the distance.", at_least=0, run_time=True)
    weighting: Literal["uniform"] = option("uniform", "A prototype is its holders' plain mean.")

    def obstacle(self, ctx: Context) -> str | None:
        head = ctx.model.linear_head(ctx)
        if ctx.data.has_token_labels or not (head and head.bias):
            return "fedproto needs one label a row, and a last layer that is linear, with a bias."
        if not ctx.select(ctx.kinds, "trainable", "local").keys() - set(head.names):
            return (
                "The model is all head, so fedproto has no features to train. Choose a deeper one."
            )
        if not ctx.averages:
            return "The server averages the prototypes itself, so it needs the aggregator mean."
        return None

    def channels(self, ctx: Context) -> dict[str, Channel]:
        # What is combined can be attacked and compressed, as a delta can.
        return {"prototypes": Channel(combined=True, summed=True), "held": Channel(summed=True)}

    def begin(self, ctx: Context, broadcast: Broadcast, state: Tree) -> Carry:
        if not isinstance(broadcast.extras, dict) or "prototypes" not in broadcast.extras:
            raise InputError("fedproto-client needs the prototypes of fedproto-server.")
        zeros = tree.map(ctx.xp.zeros_like, broadcast.extras)
        carry: Carry = super().begin(ctx, broadcast, state)
        return carry._replace(extra=(zeros["prototypes"], zeros["known"]))

    def step(self, ctx: Context, broadcast: Broadcast, carry: Carry, batch: Tensors) -> Carry:
        xp, shared, mask = ctx.xp, broadcast.extras, batch["mask"]
        is_class = xp.expand_dims(batch["y"], axis=1) == xp.arange(ctx.data.classes, dtype=xp.int32)
        labels = xp.astype(is_class, xp.float32) * xp.expand_dims(mask, axis=1)
        targets = xp.matmul(labels, shared["prototypes"])
        shares = xp.sum(labels * shared["known"], axis=1) / xp.sum(mask)

        def objective(trained: Tensors) -> tuple[Array, Tree]:
            weights = broadcast.weights | carry.statistics | trained
            loss, forward, features = ctx.model.forward_with_features(ctx, weights, batch, True)
            distances = xp.mean(xp.square(features - targets), axis=1)
            return loss + self.mu * xp.sum(shares * distances), (forward, features)

        gradients, (forward, features) = ctx.grad(objective, carry.trained)
        seen = xp.matmul(xp.permute_dims(labels, (1, 0)), features), xp.sum(labels, axis=0)
        after, _ = moved(self, ctx, carry, gradients, forward)
        return after._replace(extra=tree.map(operator.add, carry.extra, seen))

    def end(self, ctx: Context, broadcast: Broadcast, carry: Carry) -> ClientOutput:
        sums, counts = carry.extra
        sent = {
            "prototypes": _means(ctx.xp, sums, counts),
            "held": ctx.xp.sign(counts),
        }
        return super().end(ctx, broadcast, carry)._replace(extras=sent)

    def own_weights(self, ctx: Context, weights: Tensors, state: Tree) -> Tensors:
        xp, head = ctx.xp, ctx.model.linear_head(ctx)
        prototypes, known = (xp.asarray(ctx.server.state[k]) for k in ("prototypes", "known"))
        if not xp.any(known > 0):
            return dict(state)
        # This head gives -mean((z - P)^2), but for mean(z^2), which is the same for all classes.
        matrix, bias = 2 * prototypes / prototypes.shape[1], -xp.mean(xp.square(prototypes), axis=1)
        return {
            **state,
            head.matrix: matrix if head.is_transposed else xp.permute_dims(matrix, (1, 0)),
            head.bias: xp.where(known > 0, bias, xp.min(bias) - UNKNOWN),
        }


class FedProtoServer(ServerSGD):
    """A class's prototype becomes the mean of those that were sent, or stays if none was."""

    task_kinds = ("classification",)
    checked_with: ClassVar = FedProtoClient.checked_with

    def init(self, ctx: Context, weights: Tensors) -> Tree:
        if not (head := ctx.model.linear_head(ctx)):
            raise InputError("fedproto-server needs a model that ends in a linear layer.")
        classes, features = ctx.data.classes, ctx.shapes[head.matrix][head.is_transposed]
        zeros = {"prototypes": ctx.xp.zeros((classes, features)), "known": ctx.xp.zeros(classes)}
        return {"optimizer": super().init(ctx, weights), **zeros}

    def broadcast(self, ctx: Context, weights: Tensors, state: Tree) -> Broadcast:
        return Broadcast(weights, {name: state[name] for name in ("prototypes", "known")})

    def apply(
        self, ctx: Context, weights: Tensors, state: Tree, aggregate: Aggregate
    ) -> ServerOutput:
        if (holders := ctx.server.summed.get("held")) is None:
            raise InputError("fedproto-server needs the prototypes of fedproto-client.")
        xp, output = ctx.xp, super().apply(ctx, weights, state["optimizer"], aggregate)
        means = _means(xp, ctx.server.summed["prototypes"], holders)
        new = {
            "prototypes": xp.where(xp.expand_dims(holders, axis=1) > 0, means, state["prototypes"]),
            "known": xp.maximum(state["known"], xp.sign(holders)),
        }
        return output._replace(state={"optimizer": output.state, **new})


def _means(xp: Any, sums: Array, counts: Array) -> Array:
    return sums / xp.expand_dims(xp.maximum(counts, 1.0), axis=1)
