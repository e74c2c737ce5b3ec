"""Per-FedAvg, to first order: the shared model is trained to do well after one step of tuning."""

from dataclasses import replace
from typing import ClassVar

from fedreg import tree
from fedreg.protocol import Broadcast, Context, Phase, Recipe, Tensors, Tree, option
from fedreg_standard.algorithms.fedavg import Carry, LocalSGD, moved

RECIPE = Recipe(
    name="per-fedavg",
    description="FedAvg on the loss after one step of fine-tuning, as in MAML.",
    client_update="per-fedavg-client",
    evaluation="personal",
    defaults={
        "evaluation.finetune_epochs": 1,
        "evaluation.finetune_steps": 1,
        "client_update.weighting": "uniform",
    },
    citation=(
        "Fallah, Mokhtari and Ozdaglar. Personalized Federated Learning with Theoretical "
        "Guarantees: A Model-Agnostic Meta-Learning Approach. NeurIPS 2020."
    ),
)


class PerFedAvgClient(LocalSGD):
    """Of each two batches, the first fine-tunes a copy, at which the second gives the gradient."""

    follows_options = True
    checked_with: ClassVar = {"epochs": 2, "client_lr": 0.1}  # Each client needs two batches.

    client_lr: float = option(0.001, "The clients' learning rate.", at_least=0, run_time=True)
    finetune_lr: float = option(0.01, "That of the fine-tuning.", at_least=0, run_time=True)

    def phases(self, ctx: Context) -> list[Phase]:
        return [replace(phase, fewest_steps=2) for phase in super().phases(ctx)]

    def begin(self, ctx: Context, broadcast: Broadcast, state: Tree) -> Carry:
        carry: Carry = super().begin(ctx, broadcast, state)
        return carry._replace(extra=(carry.trained, 0.0))

    def step(self, ctx: Context, broadcast: Broadcast, carry: Carry, batch: Tensors) -> Tree:
        def chosen(first: Tree, second: Tree) -> Tree:
            return tree.map(lambda a, b: ctx.xp.where(is_second > 0, b, a), first, second)

        copy, is_second = carry.extra
        slopes, forward = self.gradients(ctx, broadcast, carry._replace(trained=copy), batch)
        tuned = {name: w - self.finetune_lr * slopes[name] for name, w in copy.items()}
        after, _ = moved(self, ctx, carry, slopes, forward)
        return after._replace(
            trained=chosen(carry.trained, after.trained),
            optimizer=chosen(carry.optimizer, after.optimizer),
            extra=(chosen(tuned, after.trained), 1 - is_second),
        )
