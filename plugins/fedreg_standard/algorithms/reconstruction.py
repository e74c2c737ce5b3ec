"""Federated Reconstruction: a client rebuilds its local weights, then trains the global ones."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple

from fedreg import InputError, tree
from fedreg.protocol import (
    ArraySpec,
    Broadcast,
    ClientOutput,
    ClientUpdate,
    Context,
    Noise,
    Phase,
    Recipe,
    Tensors,
    Tree,
    option,
)
from fedreg_standard.algorithms import fedavg
from fedreg_standard.optimizers import SGD

RECIPE = Recipe(
    name="reconstruction",
    description="Federated Reconstruction: local weights are rebuilt each round, and never sent.",
    client_update="reconstruction-client",
    server_update="server-sgd",
    evaluation="reconstruction-test",
    task="synthetic-ratings",
    citation=(
        "Singhal, Sidahmed, Garrett, Wu, Rush and Prakash. Federated Reconstruction: Partially "
        "Local Federated Learning. NeurIPS 2021."
    ),
)

LOCAL_RANGE = 0.05
Split = Callable[[int], tuple[Sequence[int], Sequence[int]]]


def even_and_odd(batches: int) -> tuple[Sequence[int], Sequence[int]]:
    """Return the numbers of a client's support batches, and of its query batches."""
    return range(0, batches, 2), range(1, batches, 2)


class Carry(NamedTuple):
    """The local weights, which change on support, and what changes on query."""

    local: Tensors
    query: Tree


class Reconstructing(ClientUpdate):
    """The support phase, which training and evaluation share."""

    recon_lr: float = option(
        0.1, "The local weights' learning rate.", at_least=0, follows=True, run_time=True
    )
    recon_epochs: int = option(5, "Passes over the support batches.", at_least=1, follows=True)
    recon_steps: int | None = option(50, "A cap on the support steps.", at_least=0, follows=True)
    local_init: Literal["uniform", "zeros"] = option(
        "uniform", f"Where local weights start: within {LOCAL_RANGE} of 0, or at 0.", follows=True
    )

    def rebuild(self, ctx: Context, broadcast: Broadcast, carry: Carry, batch: Tensors) -> Carry:
        """Take one support step."""
        gradients, _ = ctx.model.gradients(ctx, broadcast.weights, carry.local, batch)
        local, _ = SGD(self.recon_lr).step(ctx.xp, carry.local, gradients, {})
        return carry._replace(local=local)

    def noise(self, ctx: Context, weights: Mapping[str, ArraySpec]) -> dict[str, Noise]:
        return {k: Noise(spec.shape, "uniform") for k, spec in ctx.select(weights, "local").items()}

    def fresh_local(self, noise: Tensors) -> Tensors:
        """Return the local weights before the support phase."""
        reach = LOCAL_RANGE if self.local_init == "uniform" else 0.0
        return {name: reach * (2 * uniform - 1) for name, uniform in noise.items()}

    def support(self, ctx: Context, batch_size: int | None, split: Split) -> list[Phase]:
        """Return the support phase, which a model without local weights skips."""
        if "local-statistic" in ctx.kinds.values():
            raise InputError(
                "Local statistics, such as batch norm's, can't be reconstructed. Name the local "
                "weights by patterns, or let clients keep them and set evaluation=personal."
            )
        phase = Phase(
            "support", batch_size, self.recon_epochs, self.recon_steps, lambda n: split(n)[0]
        )
        return [phase] if _has_local(ctx) else []


class ReconstructionClient(Reconstructing, fedavg.FedAvgClient):
    """Rebuild the local weights on support batches, then run SGD on the others on query batches."""

    follows_options = True

    batch_size = 5
    steps: int | None = option(50, "A cap on the query steps.", at_least=1, by_client=True)
    split: bool | Split = option(
        True, "Even batches are support and odd ones query. With false, all are both."
    )

    def notes(self, ctx: Context) -> list[str]:
        note = "The model has no local weights, so nothing is rebuilt. Name some with local=."
        return [] if _has_local(ctx) else [note]

    def phases(self, ctx: Context) -> list[Phase]:
        (train,) = super().phases(ctx)
        query = Phase(
            "query", train.batch_size, self.epochs, self.steps, lambda n: self._split(n)[1]
        )
        return [*self.support(ctx, train.batch_size, self._split), query]

    def init(self, ctx: Context, weights: Tensors) -> Tree:
        return {}

    def begin(self, ctx: Context, broadcast: Broadcast, state: Tree) -> Carry:
        return Carry(self.fresh_local(ctx.noise), super().begin(ctx, broadcast, {}))

    def step(self, ctx: Context, broadcast: Broadcast, carry: Carry, batch: Tensors) -> Carry:
        if ctx.phase == "support":
            return self.rebuild(ctx, broadcast, carry, batch)
        held = Broadcast({**broadcast.weights, **carry.local})
        return carry._replace(query=super().step(ctx, held, carry.query, batch))

    def end(self, ctx: Context, broadcast: Broadcast, carry: Carry) -> ClientOutput:
        return super().end(ctx, broadcast, carry.query)

    def _split(self, batches: int) -> tuple[Sequence[int], Sequence[int]]:
        if callable(self.split):
            return self.split(batches)
        return even_and_odd(batches) if self.split else (range(batches), range(batches))


class ReconstructionTest(Reconstructing):
    """Each test client rebuilds its local weights on even batches, and is scored on odd ones."""

    evaluates = True
    needs_clients = True

    # Not the training's batch_size: it decides which rows are scored, so all runs should share it.
    eval_batch_size: int = option(5, "Examples in each of a test client's batches.", at_least=1)

    def row_wise(self) -> bool:
        return True

    def phases(self, ctx: Context) -> list[Phase]:
        support = self.support(ctx, self.eval_batch_size, even_and_odd)
        # With nothing to rebuild, every row is scored, as it is for any other algorithm.
        select = (lambda batches: even_and_odd(batches)[1]) if support else None
        return [*support, Phase("query", self.eval_batch_size, select=select)]

    def begin(self, ctx: Context, broadcast: Broadcast, state: Tree) -> Carry:
        return Carry(self.fresh_local(ctx.noise), ctx.model.zero_metrics(ctx))

    def step(self, ctx: Context, broadcast: Broadcast, carry: Carry, batch: Tensors) -> Carry:
        if ctx.phase == "support":
            return self.rebuild(ctx, broadcast, carry, batch)
        weights = {**broadcast.weights, **carry.local}
        _, forward = ctx.model.forward(ctx, weights, batch, training=False)
        return carry._replace(query=tree.map(operator.add, carry.query, forward.metrics))

    def end(self, ctx: Context, broadcast: Broadcast, carry: Carry) -> ClientOutput:
        return ClientOutput(delta={}, weight=0.0, metrics=carry.query)


def _has_local(ctx: Context) -> bool:
    return "local" in ctx.kinds.values()
