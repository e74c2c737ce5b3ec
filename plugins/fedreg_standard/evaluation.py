"""Scoring on test data: the global weights, or each client's own."""

import operator
from typing import ClassVar, Literal

from fedreg import InputError, tree
from fedreg.protocol import (
    Broadcast,
    ClientOutput,
    ClientUpdate,
    Context,
    Phase,
    Tensors,
    Tree,
    option,
)
from fedreg_standard.algorithms.fedavg import LOCAL
from fedreg_standard.algorithms.reconstruction import Reconstructing
from fedreg_standard.optimizers import SGD


class TestSet(ClientUpdate):
    """Score the server's weights on every test example."""

    evaluates = True
    scored_model = "global"
    rests_on: ClassVar = {"scored_model": ("phases", "begin", "step", "end")}

    def row_wise(self) -> bool:
        return True

    def phases(self, ctx: Context) -> list[Phase]:
        if ctx.select(ctx.kinds, *LOCAL):
            raise InputError(
                "The evaluation test-set can't score a model with local weights, which the server "
                "doesn't have. Set evaluation=personal or evaluation=reconstruction-test."
            )
        return [Phase("test", batch_size=128)]

    def begin(self, ctx: Context, broadcast: Broadcast, state: Tree) -> Tree:
        return ctx.model.zero_metrics(ctx)

    def step(self, ctx: Context, broadcast: Broadcast, carry: Tree, batch: Tensors) -> Tree:
        _, forward = ctx.model.forward(ctx, broadcast.weights, batch, training=False)
        return tree.map(operator.add, carry, forward.metrics)

    def end(self, ctx: Context, broadcast: Broadcast, carry: Tree) -> ClientOutput:
        return ClientOutput(delta={}, weight=0.0, metrics=carry)


class Personal(Reconstructing):
    """Score each training client's own model on its own test rows, after any fine-tuning.

    Local weights that the client update doesn't keep are first rebuilt on the training rows.
    """

    evaluates = True
    scored_model = "personal"

    finetune_epochs: int = option(
        0,
        "Passes of plain SGD over a client's training rows before it is scored. Above 0 it "
        "implies evaluation=personal.",
        at_least=0,
        implies_part=True,
    )
    finetune_steps: int | None = option(None, "A cap on their steps.", at_least=1)
    finetune_lr: float | None = option(
        None, "Their learning rate; none means client_lr.", at_least=0, run_time=True, follows=True
    )
    client_lr: float = option(
        0.1, "The clients' learning rate.", at_least=0, follows=True, run_time=True
    )
    batch_size: int | Literal["all"] | None = option(
        20, "Examples in each step of fine-tuning.", at_least=1, follows=True, by_client=True
    )

    def phases(self, ctx: Context) -> list[Phase]:
        size = None if self.batch_size == "all" else self.batch_size
        support = self.support(ctx, size, lambda batches: (range(batches), ()))
        finetuning = Phase("finetune", size, self.finetune_epochs, self.finetune_steps)
        return [*support, finetuning] if self.finetune_epochs else support

    def init(self, ctx: Context, weights: Tensors) -> Tensors:
        return ctx.select(weights, "trainable", "statistic", *LOCAL)

    def begin(self, ctx: Context, broadcast: Broadcast, state: Tensors) -> Tensors:
        return state | self.fresh_local(ctx.noise)

    def step(self, ctx: Context, broadcast: Broadcast, carry: Tensors, batch: Tensors) -> Tensors:
        trained, rate = ctx.select(carry, "local"), self.recon_lr
        if ctx.phase == "finetune":
            trained |= ctx.select(carry, "trainable")
            rate = self.client_lr if self.finetune_lr is None else self.finetune_lr
        gradients, forward = ctx.model.gradients(ctx, broadcast.weights | carry, trained, batch)
        moved, _ = SGD(rate).step(ctx.xp, trained, gradients, {})
        return {**carry, **moved, **(forward.statistics if ctx.phase == "finetune" else {})}

    def end(self, ctx: Context, broadcast: Broadcast, carry: Tensors) -> ClientOutput:
        return ClientOutput(delta={}, weight=0.0, state=carry)
