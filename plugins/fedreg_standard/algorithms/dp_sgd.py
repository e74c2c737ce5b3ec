"""DP-SGD: each example's gradient is clipped, and each step gets noise, so every row is private."""

import math
from dataclasses import replace
from typing import Literal

from fedreg import tree
from fedreg.protocol import (
    Array,
    Broadcast,
    ClientOutput,
    Context,
    Forward,
    Noise,
    Phase,
    Privacy,
    Recipe,
    Tensors,
    Tree,
    option,
)
from fedreg_standard.algorithms.fedavg import Carry, LocalSGD
from fedreg_standard.optimizers import norm

RECIPE = Recipe(
    name="dp-sgd",
    description="FedAvg whose clients run differentially private SGD, with an epsilon for each.",
    client_update="dp-sgd-client",
    citation=(
        "Abadi, Chu, Goodfellow, McMahan, Mironov, Talwar and Zhang. Deep Learning with "
        "Differential Privacy. CCS 2016."
    ),
)

SLICE, MOST_NUMBERS = 16, 1 << 26
"""So many examples' gradients are held at a time, unless they would have more numbers."""
STABILITY = 1e-6
ROW_SEEDS = 7919
"""The seeds of a slice's examples lie so far apart, so that each has its own dropout."""


class DpSgdClient(LocalSGD):
    """SGD on the noisy sum of clipped gradients, over batches that are drawn row by row."""

    task_kinds = ("classification", "regression")

    clip: float = option(
        1.0, "The largest L2 norm of one example's gradient.", above=0, run_time=True
    )
    noise_multiplier: float = option(
        1.0, "The noise's standard deviation, as a multiple of clip.", at_least=0, by_client=True
    )
    delta: float = option(1e-5, "The delta at which epsilon is given.", above=0, below=1)
    accountant: Literal["rdp", "pld"] = option(
        "rdp", "pld is tighter, and takes a second a client."
    )
    target_epsilon: float | None = option(
        None, "Give each client the least noise_multiplier that meets it.", above=0, by_client=True
    )
    target_rounds: int | None = option(
        None, "The rounds that it must last for; none is all of them.", at_least=1
    )
    weighting: Literal["examples", "uniform"] = option(
        "examples", "A client's weight: the number of its rows, which is public, or 1."
    )

    def privacy(self) -> Privacy:
        budget = None, self.target_epsilon, self.target_rounds
        return Privacy(self.noise_multiplier, self.delta, self.accountant, *budget, unit="row")

    def phases(self, ctx: Context) -> list[Phase]:
        (train,) = super().phases(ctx)
        trained = ctx.select(ctx.shapes, "trainable", "local")
        noise = {name: Noise(shape) for name, shape in trained.items()}
        return [replace(train, is_poisson=True, step_noise=noise)]

    def gradients(
        self, ctx: Context, broadcast: Broadcast, carry: Carry, batch: Tensors
    ) -> tuple[Tensors, Forward]:
        xp, plain = ctx.xp, super().gradients
        numbers = sum(math.prod(ctx.shapes[name]) for name in carry.trained)
        size = max(1, min(SLICE, MOST_NUMBERS // max(1, numbers)))

        def of_example(row: Tensors) -> Tree:
            alone = {name: xp.expand_dims(each, axis=0) for name, each in row.items()}
            alone |= {"mask": xp.ones(1), "seed": row["seed"]}
            gradients, forward = plain(ctx, broadcast, carry, alone)
            return gradients, forward.metrics, norm(xp, *gradients.values())

        def add(total: Tree, rows: Tensors) -> Tree:
            seeds = rows["seed"] + ROW_SEEDS * xp.reshape(xp.arange(size, dtype=xp.int32), (-1, 1))
            gradients, metrics, lengths = xp.vmap(of_example)(rows | {"seed": seeds})
            # If one row could spoil the sum, the update's absence would give that row away.
            is_finite = xp.isfinite(lengths)
            clipped = xp.where(is_finite, xp.minimum(1.0, self.clip / (lengths + STABILITY)), 0.0)

            def plus_gradients(so_far: Array, stack: Array) -> Array:
                kept = xp.reshape(is_finite, (-1, *[1] * (len(stack.shape) - 1)))
                return so_far + xp.tensordot(
                    rows["mask"] * clipped, xp.where(kept, stack, 0.0), axes=1
                )

            return (
                tree.map(plus_gradients, total[0], gradients),
                tree.map(lambda old, new: old + xp.sum(rows["mask"] * new), total[1], metrics),
            )

        deviation = self.noise_multiplier * self.clip
        noise = {name: deviation * each for name, each in ctx.noise.items()}
        total, metrics = ctx.in_slices(add, (noise, ctx.model.zero_metrics(ctx)), batch, size)
        # The number that was drawn depends on the rows, so only the expected one may be used.
        expected = xp.minimum(ctx.client.options["batch_size"], ctx.client.size)
        return {name: each / expected for name, each in total.items()}, Forward({}, metrics)

    def end(self, ctx: Context, broadcast: Broadcast, carry: Carry) -> ClientOutput:
        size = ctx.client.size
        weight = size if self.weighting == "examples" else ctx.xp.minimum(size, 1.0)
        return super().end(ctx, broadcast, carry)._replace(weight=weight)
