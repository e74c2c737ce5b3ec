"""FLARS: clients send mean gradients with their mean norms, and the server scales each layer."""

from typing import NamedTuple

from fedreg import InputError, tree
from fedreg.protocol import (
    Aggregate,
    Array,
    Broadcast,
    ClientOutput,
    Context,
    Recipe,
    Schedule,
    ServerOutput,
    ServerUpdate,
    Tensors,
    Tree,
    counted,
    option,
)
from fedreg_standard.algorithms import fedavg
from fedreg_standard.optimizers import norm, schedule_of

RECIPE = Recipe(
    name="flars",
    description="Federated layer-wise adaptive rate scaling.",
    client_update="flars-client",
    server_update="flars-server",
    citation=(
        "The flars directory of github.com/google-research/federated, after You, Gitman and "
        "Ginsburg. Large Batch Training of Convolutional Networks. 2017."
    ),
)


class Carry(NamedTuple):
    """SGD's carry, and the sums over steps of batch size times each gradient and its norm."""

    sgd: fedavg.Carry
    gradients: Tensors
    norms: Tensors


class FlarsClient(fedavg.FedAvgClient):
    """Local SGD that sends its mean gradient, and each tensor's mean gradient norm."""

    follows_options = True

    def begin(self, ctx: Context, broadcast: Broadcast, state: Tree) -> Carry:
        zeros = tree.map(ctx.xp.zeros_like, ctx.select(broadcast.weights, "trainable"))
        return Carry(super().begin(ctx, broadcast, state), zeros, dict.fromkeys(zeros, 0.0))

    def step(self, ctx: Context, broadcast: Broadcast, carry: Carry, batch: Tensors) -> Carry:
        sgd, gradients = self.descend(ctx, broadcast, carry.sgd, batch)
        size = ctx.xp.sum(counted(ctx, batch))
        return Carry(
            sgd,
            {k: total + size * gradients[k] for k, total in carry.gradients.items()},
            {k: total + size * norm(ctx.xp, gradients[k]) for k, total in carry.norms.items()},
        )

    def end(self, ctx: Context, broadcast: Broadcast, carry: Carry) -> ClientOutput:
        output = super().end(ctx, broadcast, carry.sgd)
        examples = ctx.xp.maximum(carry.sgd.metrics["loss"].examples, 1.0)
        return output._replace(
            delta=output.delta | {name: -g / examples for name, g in carry.gradients.items()},
            extras={f"norm/{name}": total / examples for name, total in carry.norms.items()},
        )


class FlarsServer(ServerUpdate):
    """Momentum SGD with a rate for each tensor: its norm over the clients' mean gradient norm."""

    server_lr: float = option(1.0, "The server's learning rate.", at_least=0, run_time=True)
    server_lr_schedule: Schedule = schedule_of("server_lr")
    server_momentum: float = option(
        0.9, "The server's momentum.", at_least=0, below=1, run_time=True
    )
    eeta: float = option(0.01, "The trust coefficient.", at_least=0, run_time=True)
    epsilon: float = option(0.0, "Added to the mean gradient norm.", at_least=0)
    max_ratio: float = option(1.0, "The largest rate, over server_lr.", above=0, run_time=True)
    nesterov: bool = option(False, "Use Nesterov's momentum.")

    def init(self, ctx: Context, weights: Tensors) -> Tree:
        return tree.map(ctx.xp.zeros_like, ctx.select(weights, "trainable"))

    def apply(
        self, ctx: Context, weights: Tensors, state: Tree, aggregate: Aggregate
    ) -> ServerOutput:
        new, velocity, rates = {}, dict(state), {}
        for name, delta in aggregate.delta.items():
            if f"norm/{name}" not in aggregate.extras:
                raise InputError("flars-server needs the gradient norms that flars-client sends.")
            rate = self._rate(ctx, weights[name], delta, aggregate.extras[f"norm/{name}"])
            velocity[name] = self.server_momentum * state[name] + rate * delta
            ahead = self.server_momentum * velocity[name] + rate * delta
            new[name] = weights[name] + (ahead if self.nesterov else velocity[name])
            rates[f"rate/{name}"] = rate
        return ServerOutput(new, velocity, rates)

    def _rate(self, ctx: Context, weight: Array, delta: Array, mean_norm: Array) -> Array:
        xp, size = ctx.xp, norm(ctx.xp, weight)
        # Noise can leave the mean norm near 0 or below, which selects the largest rate. Without
        # noise a mean of norms is never less than the norm of the mean, so that is its floor.
        is_noised = xp.logical_or(mean_norm < 0, xp.asarray(ctx.private))
        mean_norm = xp.where(is_noised, xp.maximum(mean_norm, norm(xp, delta)), mean_norm)
        is_defined = xp.logical_and(size > 0, mean_norm > 0)
        trust = self.eeta * size / xp.where(is_defined, mean_norm + self.epsilon, 1.0)
        rate = self.server_lr_schedule.apply(ctx, self.server_lr)
        return rate * xp.minimum(xp.where(is_defined, trust, 1.0), self.max_ratio)
