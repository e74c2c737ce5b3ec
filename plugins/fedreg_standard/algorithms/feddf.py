"""FedDF: the mean of the clients' models is trained, on the server's rows, to act like them all."""

import operator
from typing import Any

from fedreg import InputError, tree
from fedreg.protocol import (
    Aggregate,
    Array,
    Channel,
    Context,
    Recipe,
    ServerOutput,
    Tensors,
    Tree,
    option,
)
from fedreg_standard.algorithms.fedavg import LOCAL, LocalSGD, ServerSGD

RECIPE = Recipe(
    name="feddf",
    description="FedAvg, and then distillation of the clients' ensemble on the server's rows.",
    client_update="feddf-client",
    server_update="feddf-server",
    citation=(
        "Lin, Kong, Stich and Jaggi. Ensemble Distillation for Robust Model Fusion in Federated "
        "Learning. NeurIPS 2020."
    ),
)

SLICE = 64
"""So many of the server's rows go through a model at a time."""


class FedDFClient(LocalSGD):
    """Local SGD, whose delta the server also gets by itself."""

    def channels(self, ctx: Context) -> dict[str, Channel]:
        return {"delta": Channel(combined=True, stacked=True)}


class FedDFServer(ServerSGD):
    """SGD on the pseudo-gradient, and then gradient steps toward the clients' mean logits."""

    task_kinds = ("classification",)
    needs_server_data = "inputs"

    distill_steps: int = option(
        100, "Gradient steps on all the server's rows, in each round.", at_least=0
    )
    distill_lr: float = option(0.1, "Their learning rate.", at_least=0, run_time=True)

    def obstacle(self, ctx: Context) -> str | None:
        if ctx.select(ctx.kinds, *LOCAL):
            return "The server can't run the clients' models without their local weights."
        if ctx.data.has_token_labels:
            return "It distils one label a row, but here each token has one."
        return None

    def apply(
        self, ctx: Context, weights: Tensors, state: Tree, aggregate: Aggregate
    ) -> ServerOutput:
        if not ctx.server.stacked:
            raise InputError("feddf-server needs each client's delta, as feddf-client sends it.")
        xp, output = ctx.xp, super().apply(ctx, weights, state, aggregate)
        rows = ctx.server.rows | {"target": xp.exp(_log_softmax(xp, _mean_logits(ctx)))}
        count = rows["mask"].shape[0]

        def descend(at: tuple[Array, Tensors]) -> tuple[Array, Tensors]:
            step, student = at

            def add(total: Tensors, batch: Tensors) -> Tensors:
                def loss(trained: Tensors) -> tuple[Array, Tree]:
                    logits, _ = ctx.model.apply(ctx, weights | trained, batch, False)
                    each = -xp.sum(batch["target"] * _log_softmax(xp, logits), axis=1)
                    return xp.sum(each * batch["mask"]) / count, ()

                added: Tensors = tree.map(operator.add, total, ctx.grad(loss, student)[0])
                return added

            total = ctx.in_slices(add, tree.map(xp.zeros_like, student), rows, min(SLICE, count))
            return step + 1, {
                name: w - self.distill_lr * total[name] for name, w in student.items()
            }

        start = xp.zeros((), dtype=xp.int32), ctx.select(output.weights, "trainable")
        _, student = ctx.while_loop(lambda at: at[0] < self.distill_steps, descend, start)
        return output._replace(weights=student)


def _mean_logits(ctx: Context) -> Array:
    """Return the plain mean of the trained clients' logits, for each of the server's rows."""
    xp, rows, old = ctx.xp, ctx.server.rows, ctx.server.weights
    count = rows["mask"].shape[0]
    size, places = min(SLICE, count), xp.arange(count, dtype=xp.int32)

    def fill(found: Array, batch: Tensors) -> Array:
        def logits(delta: Tensors) -> Array:
            own = {k: old[k] + xp.astype(change, old[k].dtype) for k, change in delta.items()}
            return ctx.model.apply(ctx, old | own, batch, False)[0]

        mean = xp.mean(xp.vmap(logits)(ctx.server.stacked.updates), axis=0)
        is_here = xp.expand_dims(places // size == batch["place"][0] // size, axis=1)
        return xp.where(is_here, xp.take(mean, places % size, axis=0), found)

    return ctx.in_slices(fill, xp.zeros((count, ctx.data.classes)), rows | {"place": places}, size)


def _log_softmax(xp: Any, logits: Array) -> Array:
    shifted = logits - xp.max(logits, axis=1, keepdims=True)
    return shifted - xp.log(xp.sum(xp.exp(shifted), axis=1, keepdims=True))
