"""pFedMe: a client's own model fits its data near the shared one, which is then drawn toward it."""

from dataclasses import replace

from fedreg.protocol import (
    Broadcast,
    ClientOutput,
    Context,
    Phase,
    Recipe,
    Tensors,
    Tree,
    option,
)
from fedreg_standard.algorithms.fedavg import LOCAL, Carry, LocalSGD, advanced
from fedreg_standard.optimizers import clipped

RECIPE = Recipe(
    name="pfedme",
    description="Personal models that are tied to the shared one by a Moreau envelope.",
    client_update="pfedme-client",
    evaluation="personal",
    citation=(
        "Dinh, Tran and Nguyen. Personalized Federated Learning with Moreau Envelopes. NeurIPS "
        "2020."
    ),
)


class PFedMeClient(LocalSGD):
    """On each batch, some steps of the own model, and then one of the shared model toward it."""

    follows_options = True

    client_lr: float = option(0.005, "The clients' learning rate.", at_least=0, run_time=True)
    mu: float = option(15.0, "The strength of the pull.", at_least=0, run_time=True)
    inner_steps: int = option(5, "The own model's steps on each batch.", at_least=1, at_most=100)
    personal_lr: float = option(0.09, "Their learning rate.", at_least=0, run_time=True)

    def obstacle(self, ctx: Context) -> str | None:
        if self.client_momentum or self.client_optimizer != "sgd":
            return "pfedme takes plain steps, so it has no client_momentum or client_optimizer."
        return None

    def phases(self, ctx: Context) -> list[Phase]:
        return [replace(phase, cost=self.inner_steps) for phase in super().phases(ctx)]

    def init(self, ctx: Context, weights: Tensors) -> Tree:
        own = ctx.select(weights, "trainable", "statistic", *LOCAL)
        return {"local": super().init(ctx, weights), "own": own, "has_trained": 0.0}

    def begin(self, ctx: Context, broadcast: Broadcast, state: Tree) -> Carry:
        carry: Carry = super().begin(ctx, broadcast, state["local"])
        return carry._replace(extra=carry.trained)

    def step(self, ctx: Context, broadcast: Broadcast, carry: Carry, batch: Tensors) -> Tree:
        shared, own, passes = carry.trained, carry.extra, []
        for _ in range(self.inner_steps):
            slopes, forward = self.gradients(ctx, broadcast, carry._replace(trained=own), batch)
            slopes = clipped(ctx.xp, slopes, self.gradient_clip) if self.gradient_clip else slopes
            pulls = {k: self.mu * (v - shared[k]) + self.weight_decay * v for k, v in own.items()}
            own = {k: v - self.personal_lr * (slopes[k] + pulls[k]) for k, v in own.items()}
            passes.append(forward)
        shared = {k: t - self.rate(ctx) * self.mu * (t - own[k]) for k, t in shared.items()}
        return advanced(carry, shared, passes[0])._replace(extra=own)

    def end(self, ctx: Context, broadcast: Broadcast, carry: Carry) -> ClientOutput:
        output, own = super().end(ctx, broadcast, carry), carry.extra | carry.statistics
        return output._replace(state={"local": output.state, "own": own, "has_trained": 1.0})

    def own_weights(self, ctx: Context, weights: Tensors, state: Tree) -> Tensors:
        return dict(state["own"] if state["has_trained"] else state["local"])
