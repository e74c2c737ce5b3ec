"""DP-FedAvg-GAN: clients train the discriminator, and the server trains the generator on noise."""

from typing import Literal, NamedTuple, TypeAlias

from fedreg import InputError, tree
from fedreg.protocol import (
    AdversarialModel,
    Aggregate,
    Array,
    Broadcast,
    ClientOutput,
    ClientUpdate,
    Context,
    Mean,
    Noise,
    Phase,
    Recipe,
    Schedule,
    ServerOutput,
    ServerPhase,
    ServerUpdate,
    Tensors,
    Tree,
    option,
)
from fedreg_standard.optimizers import SGD, Adam, schedule_of

RECIPE = Recipe(
    name="gan",
    description="A federated Wasserstein GAN, whose generator never sees real data.",
    client_update="gan-client",
    server_update="gan-server",
    task="gaussian-mixture",
    citation=(
        "Augenstein, McMahan, Ramage, Ramaswamy, Kairouz, Chen, Mathews and Agüera y Arcas. "
        "Generative Models for Effective ML on Private, Decentralized Datasets. ICLR 2020."
    ),
)
Name: TypeAlias = Literal["sgd", "adam"]
TINY = 1e-10
"""Keeps the gradient of the penalty's square root finite at 0."""
_ANCHOR_HELP = "Adds this over 2, times the squared distance to the anchor, to a network's loss."


def networks(ctx: Context) -> AdversarialModel:
    """Return the run's model."""
    if not isinstance(ctx.model, AdversarialModel):
        raise InputError("A GAN's model must be a subclass of AdversarialModel, such as gan-mlp.")
    return ctx.model


def network(ctx: Context, weights: Tensors, name: str) -> Tensors:
    """Return the trainable weights of the `generator` or the `discriminator`."""
    return {k: v for k, v in ctx.select(weights, "trainable").items() if k.startswith(f"{name}/")}


def _pulled(gradients: Tensors, weights: Tensors, anchor: Tensors, strength: float) -> Tensors:
    if not strength:
        return gradients
    return {k: g + strength * (weights[k] - anchor[k]) for k, g in gradients.items()}


class Carry(NamedTuple):
    """What a client changes as it trains."""

    discriminator: Tensors
    optimizer: Tree
    loss: Mean


class GanClient(ClientUpdate):
    """WGAN-GP steps on the discriminator."""

    task_kinds = ("generation",)

    client_optimizer: Name = option("sgd", "The clients' optimizer, fresh in each round.")
    client_lr: float = option(0.05, "The clients' learning rate.", at_least=0, run_time=True)
    client_lr_schedule: Schedule = schedule_of("client_lr")
    beta1: float = option(0.5, "Adam's decay of the mean gradient.", at_least=0, below=1)
    beta2: float = option(0.9, "Adam's decay of the mean square.", at_least=0, below=1)
    batch_size: int = option(32, "Real examples in each step, and as many fakes.", at_least=1)
    steps: int = option(5, "A client's steps in each round; short data is cycled.", at_least=1)
    gradient_penalty: float = option(
        10.0, "The weight of the gradient penalty.", at_least=0, run_time=True
    )
    anchor_strength: float = option(0.0, _ANCHOR_HELP, at_least=0)
    weighting: Literal["examples", "uniform"] = option(
        "examples", "A client's weight: the examples that it processed, or 1."
    )

    def gradients(
        self, ctx: Context, weights: Tensors, discriminator: Tensors, batch: Tensors
    ) -> tuple[Array, Tensors]:
        """Return the discriminator's loss on a batch, and its gradients."""
        xp, model, real = ctx.xp, networks(ctx), batch["x"]
        example_axes = tuple(range(1, len(real.shape)))
        fake = model.generate(ctx, weights, batch["noise"])
        alpha = xp.reshape(batch["alpha"], (-1, *[1] * len(example_axes)))
        between = real + alpha * (fake - real)

        def loss(discriminator: Tensors) -> tuple[Array, Array]:
            def critic(x: Array) -> Array:
                return model.discriminate(ctx, {**weights, **discriminator}, x)

            slopes, _ = ctx.grad(lambda at: (xp.sum(critic(at["x"])), ()), {"x": between})
            steepness = xp.sqrt(xp.sum(xp.square(slopes["x"]), axis=example_axes) + TINY)
            losses = critic(fake) - critic(real) + self.gradient_penalty * xp.square(steepness - 1)
            mean = xp.sum(losses * batch["mask"]) / xp.sum(batch["mask"])
            return mean, mean

        gradients, value = ctx.grad(loss, discriminator)
        return value, gradients

    def weighs_equally(self) -> bool:
        return self.weighting == "uniform"

    def phases(self, ctx: Context) -> list[Phase]:
        if {"local", "statistic", "local-statistic"} & set(ctx.kinds.values()):
            raise InputError("A GAN's model can have neither local weights nor statistics.")
        noise = {"noise": Noise((networks(ctx).noise_size,)), "alpha": Noise((), "uniform")}
        return [Phase("discriminator_train", self.batch_size, None, self.steps, noise=noise)]

    def begin(self, ctx: Context, broadcast: Broadcast, state: Tree) -> Carry:
        if self.anchor_strength and not broadcast.extras:
            raise InputError("The clients have an anchor_strength, but the server sends no anchor.")
        discriminator = network(ctx, broadcast.weights, "discriminator")
        return Carry(
            discriminator, self._optimizer(ctx).init(ctx.xp, discriminator), Mean(0.0, 0.0)
        )

    def step(self, ctx: Context, broadcast: Broadcast, carry: Carry, batch: Tensors) -> Carry:
        weights, examples = carry.discriminator, ctx.xp.sum(batch["mask"])
        loss, gradients = self.gradients(ctx, broadcast.weights, weights, batch)
        gradients = _pulled(gradients, weights, broadcast.extras, self.anchor_strength)
        weights, optimizer = self._optimizer(ctx).step(ctx.xp, weights, gradients, carry.optimizer)
        so_far = Mean(carry.loss.total + loss * examples, carry.loss.examples + examples)
        return Carry(weights, optimizer, so_far)

    def end(self, ctx: Context, broadcast: Broadcast, carry: Carry) -> ClientOutput:
        examples = carry.loss.examples
        return ClientOutput(
            delta={name: w - broadcast.weights[name] for name, w in carry.discriminator.items()},
            weight=examples if self.weighting == "examples" else ctx.xp.minimum(examples, 1.0),
            metrics={"loss": carry.loss},
        )

    def _optimizer(self, ctx: Context) -> SGD | Adam:
        rate = self.client_lr_schedule.apply(ctx, self.client_lr)
        return Adam(rate, self.beta1, self.beta2) if self.client_optimizer == "adam" else SGD(rate)


class GanServer(ServerUpdate):
    """Apply the discriminator's delta, then train the generator on noise alone."""

    task_kinds = ("generation",)

    server_optimizer: Name = option("sgd", "The optimizer that applies the aggregated delta.")
    server_lr: float = option(1.0, "Its learning rate.", at_least=0, run_time=True)
    server_lr_schedule: Schedule = schedule_of("server_lr")
    server_momentum: float = option(0.0, "Its momentum, if it is sgd.", at_least=0, below=1)
    generator_optimizer: Name = option("adam", "The generator's optimizer. Its state is kept.")
    generator_lr: float = option(0.001, "The generator's learning rate.", at_least=0, run_time=True)
    generator_lr_schedule: Schedule = schedule_of("generator_lr")
    generator_steps: int = option(1, "The generator's steps in each round.", at_least=1)
    beta1: float = option(0.5, "Adam's first decay.", at_least=0, below=1, follows=True)
    beta2: float = option(0.9, "Adam's second decay.", at_least=0, below=1, follows=True)
    batch_size: int = option(32, "Fakes in each generator step.", at_least=1, follows=True)
    anchor_strength: float = option(0.0, _ANCHOR_HELP, at_least=0, follows=True)
    anchor_every: int = option(2, "Rounds between refreshes of the anchor.", at_least=1)

    def gradients(
        self, ctx: Context, weights: Tensors, generator: Tensors, noise: Array
    ) -> tuple[Array, Tensors]:
        """Return the generator's loss on some noise, and its gradients."""
        model = networks(ctx)

        def loss(generator: Tensors) -> tuple[Array, Array]:
            fake = model.generate(ctx, {**weights, **generator}, noise)
            mean = -ctx.xp.mean(model.discriminate(ctx, weights, fake))
            return mean, mean

        gradients, value = ctx.grad(loss, generator)
        return value, gradients

    def init(self, ctx: Context, weights: Tensors) -> Tree:
        state = {
            name: self._optimizer(ctx, name).init(ctx.xp, network(ctx, weights, name))
            for name in ("discriminator", "generator")
        }
        return state | {"anchor": weights if self.anchor_strength else {}}

    def broadcast(self, ctx: Context, weights: Tensors, state: Tree) -> Broadcast:
        return Broadcast(weights, self._anchor(ctx, weights, state))

    def apply(
        self, ctx: Context, weights: Tensors, state: Tree, aggregate: Aggregate
    ) -> ServerOutput:
        state = state | {"anchor": self._anchor(ctx, weights, state)}
        gradients = {name: -delta for name, delta in aggregate.delta.items()}
        return ServerOutput(*self._descend(ctx, "discriminator", weights, gradients, state))

    def phases(self, ctx: Context) -> list[ServerPhase]:
        noise = {"noise": Noise((networks(ctx).noise_size,))}
        return [ServerPhase("generator_train", self.batch_size, self.generator_steps, noise)]

    def step(self, ctx: Context, weights: Tensors, state: Tree, batch: Tensors) -> ServerOutput:
        generator = network(ctx, weights, "generator")
        loss, gradients = self.gradients(ctx, weights, generator, batch["noise"])
        gradients = _pulled(gradients, weights, state["anchor"], self.anchor_strength)
        generator, state = self._descend(ctx, "generator", weights, gradients, state)
        return ServerOutput(generator, state, {"generator_loss": loss})

    def _anchor(self, ctx: Context, weights: Tensors, state: Tree) -> Tree:
        """Return the round's anchor, given the weights that the round starts from."""
        if not self.anchor_strength:
            return {}
        is_due = (ctx.round - 1) % self.anchor_every == 0
        return tree.map(lambda new, old: ctx.xp.where(is_due, new, old), weights, state["anchor"])

    def _descend(
        self, ctx: Context, name: str, weights: Tensors, gradients: Tensors, state: Tree
    ) -> tuple[Tensors, Tree]:
        new, optimizer = self._optimizer(ctx, name).step(ctx.xp, weights, gradients, state[name])
        return new, state | {name: optimizer}

    def _optimizer(self, ctx: Context, name: str) -> SGD | Adam:
        kind, momentum = self.generator_optimizer, 0.0
        rate = self.generator_lr_schedule.apply(ctx, self.generator_lr)
        if name == "discriminator":
            kind, momentum = self.server_optimizer, self.server_momentum
            rate = self.server_lr_schedule.apply(ctx, self.server_lr)
        if kind == "adam" and momentum:
            raise InputError("server_momentum is for server_optimizer=sgd. Adam's is beta1.")
        return Adam(rate, self.beta1, self.beta2) if kind == "adam" else SGD(rate, momentum)
