"""Scoring the global weights on test data."""

import operator

from fedreg import InputError, tree
from fedreg.protocol import Broadcast, ClientOutput, ClientUpdate, Context, Phase, Tensors, Tree


class TestSet(ClientUpdate):
    """Score the server's weights on every test example."""

    evaluates = True

    def row_wise(self) -> bool:
        return True

    def phases(self, ctx: Context) -> list[Phase]:
        if "local" in ctx.kinds.values():
            raise InputError(
                "The evaluation test-set can't score a model with local weights, which the server "
                "doesn't have. Set evaluation=reconstruction-test."
            )
        return [Phase("test", batch_size=128)]

    def begin(self, ctx: Context, broadcast: Broadcast, state: Tree) -> Tree:
        return ctx.model.zero_metrics(ctx)

    def step(self, ctx: Context, broadcast: Broadcast, carry: Tree, batch: Tensors) -> Tree:
        _, forward = ctx.model.forward(ctx, broadcast.weights, batch, training=False)
        return tree.map(operator.add, carry, forward.metrics)

    def end(self, ctx: Context, broadcast: Broadcast, carry: Tree) -> ClientOutput:
        return ClientOutput(delta={}, weight=0.0, metrics=carry)
