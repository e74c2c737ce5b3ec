"""FedAvg: clients run SGD from the server's weights, and the server adds their mean change.

`LocalSGD` and `ServerOptimizer` are also the bases of most other algorithms.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, Literal, NamedTuple

from fedreg import InputError, tree
from fedreg.protocol import (
    Aggregate,
    Array,
    Broadcast,
    ClientOutput,
    ClientUpdate,
    Context,
    Forward,
    Kind,
    Mean,
    Model,
    Phase,
    Recipe,
    Schedule,
    ServerOutput,
    ServerUpdate,
    Tensors,
    Tree,
    option,
)
from fedreg_standard.optimizers import SGD, ClientAdam, Optimizer, clipped, schedule_of

RECIPE = Recipe(
    name="fedavg",
    description="Federated averaging: local SGD, a weighted mean, and SGD on the server.",
    client_update="local-sgd",
    server_update="server-sgd",
    citation=(
        "McMahan, Moore, Ramage, Hampson and Agüera y Arcas. Communication-Efficient Learning of "
        "Deep Networks from Decentralized Data. AISTATS 2017."
    ),
)
LOCAL: tuple[Kind, ...] = ("local", "local-statistic")
"""The kinds of weight that never leave a client, for `ctx.select`."""


class Carry(NamedTuple):
    """What a client changes as it trains."""

    trained: Tensors
    """The weights that have gradients."""
    statistics: Tensors
    """The statistics, such as batch norm's."""
    optimizer: Tree
    """The optimizer's state."""
    metrics: dict[str, Mean]
    """The sums of the metrics so far."""
    extra: Tree = ()
    """For a subclass to use."""


def advanced(carry: Carry, trained: Tensors, forward: Forward) -> Carry:
    """Return a carry with new weights, and with the statistics and metrics of one more batch."""
    return carry._replace(
        trained=trained,
        statistics={**carry.statistics, **forward.statistics},
        metrics=tree.map(operator.add, carry.metrics, forward.metrics),
    )


def zeros_for(ctx: Context, weights: Tensors) -> Tensors:
    """Return zeros in the shape of each trainable weight."""
    return {name: ctx.xp.zeros_like(w) for name, w in ctx.select(weights, "trainable").items()}


class LocalSGD(ClientUpdate):
    """SGD on the client's data, with a fresh optimizer in each round.

    A model's local weights are trained with the others, and kept as the client's state.
    """

    client_lr: float = option(0.1, "The clients' learning rate.", at_least=0, run_time=True)
    client_lr_schedule: Schedule = schedule_of("client_lr")
    client_momentum: float = option(0.0, "The clients' momentum.", at_least=0, below=1)
    weight_decay: float = option(0.0, "Adds this times a weight to its gradient.", at_least=0)
    batch_size: int | Literal["all"] = option(
        20, "Examples in each step.", at_least=1, by_client=True
    )
    epochs: int = option(
        1, "Passes over a client's data in each round.", at_least=1, by_client=True
    )
    steps: int | None = option(
        None, "A cap on a client's steps in each round.", at_least=1, by_client=True
    )
    weighting: Literal["examples", "uniform"] | Callable[[Tensors], Array] = option(
        "examples",
        "A client's weight: the examples that it processed, 1, or a function of its metrics.",
    )
    client_optimizer: Literal["sgd", "nesterov", "adam", "adamw"] = option(
        "sgd", "The clients' optimizer. With adamw, weight_decay shrinks the weights."
    )
    gradient_clip: float | None = option(
        None, "The largest L2 norm of a step's whole gradient.", above=0
    )

    follows_options: ClassVar[bool | None] = True
    """Whether all its steps heed `weight_decay`, `gradient_clip` and `client_optimizer`.

    `descend` applies those. A subclass with its own `step` must declare this to run with them.
    """
    rests_on: ClassVar[Mapping[str, Sequence[str]]] = {"follows_options": ("step", "descend")}

    def obstacle(self, ctx: Context) -> str | None:
        if (changed := _beyond_plain_sgd(self)) and not self.follows_options:
            return (
                f"The client update has its own step, which may pass over {changed[0]}. If every "
                "step calls LocalSGD.step or descend, give the class follows_options = True."
            )
        return None

    def weighs_equally(self) -> bool:
        return self.weighting == "uniform"

    def rate(self, ctx: Context) -> Array:
        """Return the round's learning rate."""
        return self.client_lr_schedule.apply(ctx, self.client_lr)

    def gradients(
        self, ctx: Context, broadcast: Broadcast, carry: Carry, batch: Tensors
    ) -> tuple[Tensors, Forward]:
        """Return the loss's gradients at `carry.trained`, without weight decay, and the pass.

        A weight that the phase freezes has no gradient.
        """
        frozen = {k: w for k, w in carry.trained.items() if ctx.kinds.get(k) == "frozen"}
        free = {k: w for k, w in carry.trained.items() if k not in frozen}
        fixed = {**broadcast.weights, **carry.statistics, **frozen}
        found: tuple[Tensors, Forward] = ctx.model.gradients(ctx, fixed, free, batch)
        return found

    def descend(
        self, ctx: Context, broadcast: Broadcast, carry: Carry, batch: Tensors
    ) -> tuple[Carry, Tensors]:
        """Return the carry after one step, and the step's gradients."""
        return moved(self, ctx, carry, *self.gradients(ctx, broadcast, carry, batch))

    def phases(self, ctx: Context) -> list[Phase]:
        batch_size = None if self.batch_size == "all" else self.batch_size
        return [Phase("train", batch_size, self.epochs, self.steps)]

    def init(self, ctx: Context, weights: Tensors) -> Tree:
        return ctx.select(weights, *LOCAL)

    def begin(self, ctx: Context, broadcast: Broadcast, state: Tree) -> Tree:
        if any(ctx.kinds.get(name) not in LOCAL for name in state):
            raise ValueError(
                "LocalSGD.begin takes only the state that LocalSGD.init gave. Keep yours beside "
                "it, as in {'local': super().init(ctx, weights), 'mine': ...}"
            )
        trained = ctx.select(broadcast.weights, "trainable") | ctx.select(state, "local")
        statistics = ctx.select(broadcast.weights, "statistic") | ctx.select(
            state, "local-statistic"
        )
        optimizer = _optimizer(self, self.client_lr).init(ctx.xp, trained)
        return Carry(trained, statistics, optimizer, ctx.model.zero_metrics(ctx))

    def step(self, ctx: Context, broadcast: Broadcast, carry: Tree, batch: Tensors) -> Tree:
        return self.descend(ctx, broadcast, carry, batch)[0]

    def end(self, ctx: Context, broadcast: Broadcast, carry: Tree) -> ClientOutput:
        kept = {k: w for k, w in carry.statistics.items() if ctx.kinds.get(k) == "local-statistic"}
        sent = ctx.select(carry.trained, "trainable")
        sent |= {name: value for name, value in carry.statistics.items() if name not in kept}
        return ClientOutput(
            delta={name: weight - broadcast.weights[name] for name, weight in sent.items()},
            weight=self._weight(ctx, carry.metrics),
            metrics=carry.metrics,
            state=ctx.select(carry.trained, "local") | kept,
        )

    def _weight(self, ctx: Context, metrics: dict[str, Mean]) -> Array:
        examples = metrics["loss"].examples
        if self.weighting == "examples":
            return examples
        weight = 1.0
        if self.weighting != "uniform":
            means = {name: mean.total / mean.examples for name, mean in metrics.items()}
            weight = self.weighting({**means, "examples": examples})
        return ctx.xp.where(examples > 0, weight, 0.0)


def moved(
    client: LocalSGD, ctx: Context, carry: Carry, gradients: Tensors, forward: Forward
) -> tuple[Carry, Tensors]:
    """Take the client's step along some gradients. Return the carry, and what the optimizer got.

    This applies `gradient_clip`, `weight_decay` and `client_optimizer`.
    """
    if limit := client.gradient_clip:
        gradients = clipped(ctx.xp, gradients, limit)
    # As in PyTorch, the decay comes after any clipping, and adamw keeps it out of the gradient.
    if (decay := client.weight_decay) and client.client_optimizer != "adamw":
        gradients = {name: g + decay * carry.trained[name] for name, g in gradients.items()}
    optimizer = _optimizer(client, client.rate(ctx))
    new, state = optimizer.step(ctx.xp, carry.trained, gradients, carry.optimizer)
    return advanced(carry, {**carry.trained, **new}, forward)._replace(optimizer=state), gradients


def _optimizer(client: LocalSGD, rate: Array) -> SGD | ClientAdam:
    name = client.client_optimizer
    if name == "nesterov" and not client.client_momentum:
        raise InputError("client_optimizer=nesterov needs client_momentum, such as 0.9.")
    if name in ("sgd", "nesterov"):
        return SGD(rate, client.client_momentum, name == "nesterov")
    if client.client_momentum:
        raise InputError(f"client_momentum is for client_optimizer=sgd. {name} has its own.")
    return ClientAdam(rate, client.weight_decay if name == "adamw" else 0.0)


def _beyond_plain_sgd(client: LocalSGD) -> list[str]:
    """Return those of the options that `descend` applies which are set."""
    plain = {"weight_decay": 0, "gradient_clip": None, "client_optimizer": "sgd"}
    return [name for name, value in plain.items() if getattr(client, name) != value]


class FedAvgClient(LocalSGD):
    """SGD on the client's data, with a fresh optimizer in each round.

    Unlike `LocalSGD`, it gets only those rows of a model's tables that the client looks up.
    """

    def row_wise(self) -> bool:
        return not self.weight_decay


def is_plain_sgd(client: LocalSGD, ctx: Context, trained: Tensors) -> bool:
    """Return whether a step is just minus the rate times the gradient of the model's loss.

    That is the step which each framework's plugin writes in its own terms. An overridden method
    needs the portable step, which calls it.
    """
    return (
        not (client.client_momentum or _beyond_plain_sgd(client))
        and not any(ctx.kinds[name] == "frozen" for name in trained)
        and type(ctx.model).gradients is Model.gradients
        and type(client).gradients is LocalSGD.gradients
        and type(client).descend is LocalSGD.descend
    )


class ServerOptimizer(ServerUpdate):
    """Gives the pseudo-gradient to an optimizer."""

    server_lr: float = option(1.0, "The server's learning rate.", at_least=0, run_time=True)
    server_lr_schedule: Schedule = schedule_of("server_lr")

    def optimizer(self, rate: Array) -> Optimizer:
        """Return the optimizer for a round with this learning rate."""
        raise NotImplementedError

    def init(self, ctx: Context, weights: Tensors) -> Tree:
        return self.optimizer(self.server_lr).init(ctx.xp, ctx.select(weights, "trainable"))

    def apply(
        self, ctx: Context, weights: Tensors, state: Tree, aggregate: Aggregate
    ) -> ServerOutput:
        optimizer = self.optimizer(self.server_lr_schedule.apply(ctx, self.server_lr))
        gradients = {name: -delta for name, delta in aggregate.delta.items()}
        return ServerOutput(*optimizer.step(ctx.xp, weights, gradients, state))


class ServerSGD(ServerOptimizer):
    """SGD with momentum on the pseudo-gradient, which is minus the aggregated delta."""

    server_momentum: float = option(0.0, "The server's momentum (FedAvgM).", at_least=0, below=1)

    def optimizer(self, rate: Array) -> SGD:
        return SGD(rate, self.server_momentum)
