"""A third party's plugin with a part of every kind, written for release 1. Never edit this file.

Its parts, options and helpers have names that fedreg is likely to want for itself one day. They
must keep their meaning when it does.
"""

import numpy as np

import fedreg
from fedreg import tree
from fedreg.protocol import (
    Attack,
    Broadcast,
    ClientOutput,
    ClientUpdate,
    CohortAggregator,
    CohortAttack,
    Combined,
    Dataset,
    DataSpec,
    Examples,
    Mean,
    Model,
    Noise,
    Phase,
    Recipe,
    ServerOutput,
    ServerUpdate,
    StreamingAggregator,
    Task,
    option,
)
from fedreg_standard import Carry, LocalSGD, ServerSGD


@fedreg.register("heart-disease")
class Blobs(Task):
    """Three noisy points in four dimensions."""

    defaults = {  # noqa: RUF012
        "model": "resnet8",
        "rounds": 3,
        "clients_per_round": 4,
        "batch_size": 5,
        "ditto.client_lr": 0.2,
    }
    clients = 6
    scaling: float = option(0.5, "The standard deviation of the noise.", above=0)

    def read(self):
        rng = np.random.default_rng(0)
        y = np.arange(90) % 3
        x = rng.normal(size=(3, 4))[y] + self.scaling * rng.normal(size=(90, 4))
        columns = {"x": x.astype(np.float32), "y": y.astype(np.int32)}
        return Dataset(DataSpec((4,), 3), Examples(columns))


@fedreg.register("resnet8")
class Tanh(Model):
    """One hidden layer, with a frozen gain and a running mean."""

    width: int = option(2, "Hidden units.", at_least=1)

    def init(self, data, rng):
        return {
            "body": rng.normal(size=(data.input_shape[0], self.width)),
            "head": rng.normal(size=(self.width, data.classes)),
            "gain": np.full((), 0.5),
            "seen": np.zeros(()),
        }

    def kind(self, name):
        return {"gain": "frozen", "seen": "statistic"}.get(name, "trainable")

    def features(self, xp, weights, x):
        return xp.tanh(xp.matmul(x, weights["body"]) * weights["gain"])

    def head(self, xp, weights, hidden):
        return xp.matmul(hidden, weights["head"])

    def apply(self, ctx, weights, batch, training):
        logits = self.head(ctx.xp, weights, self.features(ctx.xp, weights, batch["x"]))
        return logits, {"seen": 0.5 * weights["seen"] + 0.5 * ctx.xp.mean(batch["x"])}


@fedreg.register("ditto-client")
class Remembering(LocalSGD):
    """Local SGD that adds a share of its last delta."""

    precision: float = option(0.25, "The share.", at_least=0)

    def optimizer(self, delta, last):
        return {name: value + self.precision * last[name] for name, value in delta.items()}

    def init(self, ctx, weights):
        return tree.map(ctx.xp.zeros_like, ctx.select(weights, "trainable"))

    def begin(self, ctx, broadcast, state):
        trained, statistics, optimizer, metrics, _ = super().begin(ctx, broadcast, {})
        return Carry(trained, statistics, optimizer, metrics, state)

    def end(self, ctx, broadcast, carry):
        delta, weight, metrics, extras, _ = super().end(ctx, broadcast, carry)
        trained = ctx.select(delta, "trainable")
        sent = delta | self.optimizer(trained, carry.extra)
        return ClientOutput(sent, weight, metrics, extras, trained)


@fedreg.register("personal")
class MeanLoss(ClientUpdate):
    """An evaluation that also counts its batches."""

    evaluates = True

    def phases(self, ctx):
        return [Phase("test", 7)]

    def begin(self, ctx, broadcast, state):
        return ctx.model.zero_metrics(ctx), 0.0

    def step(self, ctx, broadcast, carry, batch):
        _, (_, metrics) = ctx.model.forward(ctx, broadcast.weights, batch, False)
        return tree.map(lambda a, b: a + b, carry[0], metrics), carry[1] + 1

    def end(self, ctx, broadcast, carry):
        return ClientOutput({}, 0.0, carry[0] | {"batches": Mean(carry[1], 1.0)})


@fedreg.register("centered-clip")
class Dithered(StreamingAggregator):
    """The weighted mean, with a little noise on each client and on the server."""

    weighted = True
    metric: float = option(0.01, "The size of the noise.", at_least=0)

    def init(self, ctx, update):
        return 0.0

    def client_noise(self, ctx, update):
        return {"head": Noise(update["head"].shape, "uniform")}

    def noise(self, ctx, update):
        return {"body": Noise(update["body"].shape)}

    def transform(self, ctx, state, update, weight):
        return update | {"head": update["head"] + self.metric * ctx.noise["head"]}, weight

    def finish(self, ctx, state, total, weight):
        update, _, _ = super().finish(ctx, state, total, weight)
        noised = update | {"body": update["body"] + self.metric * ctx.noise["body"]}
        return Combined(noised, state + weight, {"seen": state + weight})


@fedreg.register("geometric-median")
class Midrange(CohortAggregator):
    """Halfway between each coordinate's least and greatest value."""

    weighted = False
    mixing: float = option(0.5, "The share of the greatest.", at_least=0, at_most=1)

    def combine(self, ctx, state, cohort):
        (updates, _, _), xp, top = cohort, ctx.xp, self.mixing
        return Combined(
            {k: top * xp.max(v, axis=0) + (1 - top) * xp.min(v, axis=0) for k, v in updates.items()}
        )


@fedreg.register("ditto-server")
class Shrinking(ServerSGD):
    """SGD on a smaller delta."""

    frozen: float = option(0.1, "The share that is held back.", at_least=0)

    def apply(self, ctx, weights, state, aggregate):
        delta, _, _ = aggregate
        smaller = {name: (1 - self.frozen) * value for name, value in delta.items()}
        return super().apply(ctx, weights, state, aggregate._replace(delta=smaller))


class Counting(ServerUpdate):
    """Adds the delta over the number of rounds so far."""

    deadline: float = 1.0

    def init(self, ctx, weights):
        return self.deadline

    def broadcast(self, ctx, weights, state):
        return Broadcast(weights, {"count": state})

    def apply(self, ctx, weights, state, aggregate):
        moved = {name: weights[name] + value / state for name, value in aggregate.delta.items()}
        return ServerOutput(moved, state + 1, {"count": state})


@fedreg.register("backdoor")
class Shifting(Attack):
    """Trains on shifted inputs, and doubles its update."""

    augment: float = 0.3

    def poison(self, ctx, batch):
        return {"x": batch["x"] + self.augment}

    def corrupt(self, ctx, update, weight):
        return {name: 2 * value for name, value in update.items()}, weight


class Opposing(CohortAttack):
    """Sends minus the honest mean."""

    def forge(self, ctx, honest, attackers):
        return {name: -ctx.xp.mean(each, axis=0) for name, each in honest.updates.items()}


fedreg.register(
    Recipe(
        name="ditto",
        client_update="ditto-client",
        aggregator="centered-clip",
        server_update="ditto-server",
        evaluation="personal",
        task="heart-disease",
        defaults={"attack": "backdoor", "attackers": 0.34, "server_momentum": 0.5},
    )
)


@fedreg.hookimpl
def fedreg_server_updates():
    return [fedreg.Entry("fedbuff-server", Counting)]


@fedreg.hookimpl
def fedreg_attacks():
    return [fedreg.Entry("opposing", Opposing)]


@fedreg.hookimpl
def fedreg_algorithms():
    parts = {"aggregator": "geometric-median", "server_update": "fedbuff-server"}
    defaults = {"attack": "opposing", "attackers": 0.34}
    return [Recipe(name="fedbuff", task="heart-disease", defaults=defaults, **parts)]
