"""A plugin with a part that fails each check, named after it."""

import numpy as np

import fedreg
from fedreg.protocol import (
    Attack,
    Combined,
    Compressor,
    Dataset,
    DataSpec,
    Examples,
    Metric,
    Privacy,
    Sampler,
    ServerOutput,
    ServerUpdate,
    Shift,
    StreamingAggregator,
    Task,
    option,
)
from fedreg_standard import LocalSGD
from fedreg_standard.algorithms.dp_sgd import DpSgdClient


@fedreg.register("shapes")
class Flattens(StreamingAggregator):
    def finish(self, ctx, state, total, weight):
        return Combined({name: ctx.xp.reshape(value, (-1,)) for name, value in total.items()})


@fedreg.register("shapes.dtype")
class Rounds(ServerUpdate):
    def apply(self, ctx, weights, state, aggregate):
        return ServerOutput({k: ctx.xp.astype(w, ctx.xp.int32) for k, w in weights.items()})


@fedreg.register("state")
class CountsInFloats(StreamingAggregator):
    def init(self, ctx, update):
        return 0

    def finish(self, ctx, state, total, weight):
        return super().finish(ctx, weight, total, weight)


@fedreg.register("state.self")
class Remembers(StreamingAggregator):
    def finish(self, ctx, state, total, weight):
        self.last = total


@fedreg.register("determinism")
class DrawsItsOwn(StreamingAggregator):
    def transform(self, ctx, state, update, weight):
        factor = float(np.random.default_rng().uniform(0.9999, 1.0001))
        return {name: factor * value for name, value in update.items()}, weight


@fedreg.register("inputs")
class ScalesInPlace(StreamingAggregator):
    def transform(self, ctx, state, update, weight):
        for name in update:
            update[name] = update[name] / 2
        return update, weight


@fedreg.register("padding")
class IgnoresTheMask(LocalSGD):
    def step(self, ctx, broadcast, carry, batch):
        return super().step(
            ctx, broadcast, carry, batch | {"mask": ctx.xp.ones_like(batch["mask"])}
        )


@fedreg.register("zero-weight")
class AlwaysWeighsOne(LocalSGD):
    def end(self, ctx, broadcast, carry):
        return super().end(ctx, broadcast, carry)._replace(weight=1.0)


@fedreg.register("zero-weight.nan")
class DividesByItsSize(LocalSGD):
    def end(self, ctx, broadcast, carry):
        output = super().end(ctx, broadcast, carry)
        return output._replace(extras={"share": 1 / output.weight})


@fedreg.register("non-finite")
class HidesNaN(LocalSGD):
    def gradients(self, ctx, broadcast, carry, batch):
        gradients, forward = super().gradients(ctx, broadcast, carry, batch)
        return {k: ctx.xp.where(ctx.xp.isnan(g), 0.0, g) for k, g in gradients.items()}, forward


@fedreg.register("degenerate")
class Normalizes(StreamingAggregator):
    def transform(self, ctx, state, update, weight):
        return {k: 0.1 * v / ctx.xp.sqrt(ctx.xp.sum(v * v)) for k, v in update.items()}, weight


@fedreg.register("statistics")
class ForgetsStatistics(LocalSGD):
    def step(self, ctx, broadcast, carry, batch):
        return super().step(ctx, broadcast, carry, batch)._replace(statistics=carry.statistics)


@fedreg.register("statistics.server")
class WantsEveryDelta(ServerUpdate):
    def apply(self, ctx, weights, state, aggregate):
        return ServerOutput({k: w + aggregate.delta[k] for k, w in weights.items()})


@fedreg.register("padding.metric")
class CountsPadding(LocalSGD):
    def gradients(self, ctx, broadcast, carry, batch):
        gradients, forward = super().gradients(ctx, broadcast, carry, batch)
        padded = forward.metrics["accuracy"]._replace(examples=float(batch["mask"].shape[0]))
        return gradients, forward._replace(metrics=forward.metrics | {"accuracy": padded})


@fedreg.register("tables")
class DecaysEveryRow(LocalSGD):
    weight_decay = 0.05

    def row_wise(self):
        return True


@fedreg.register("learning")
class Subtracts(ServerUpdate):
    def apply(self, ctx, weights, state, aggregate):
        return ServerOutput({k: weights[k] - 0.01 * d for k, d in aggregate.delta.items()})


@fedreg.register("effect")
class Harmless(Attack):
    def corrupt(self, ctx, update, weight):
        return {name: 1 * value for name, value in update.items()}, weight


@fedreg.register("weights")
class DoesNotDivide(StreamingAggregator):
    def finish(self, ctx, state, total, weight):
        return Combined({name: value / 200 for name, value in total.items()})


@fedreg.register("weights.claim")
class SaysWeighted(StreamingAggregator):
    weighted = True

    def transform(self, ctx, state, update, weight):
        return update, 1.0


@fedreg.register("agreement", backend="jax")
class Whole(StreamingAggregator): ...


@fedreg.register("agreement", backend="tf")
class Half(StreamingAggregator):
    def finish(self, ctx, state, total, weight):
        return super().finish(ctx, state, total, 2 * weight)


@fedreg.register("agreement.state", backend="jax")
class Echoes(ServerUpdate):
    kept = 0.5

    def init(self, ctx, weights):
        return {name: ctx.xp.zeros_like(value) for name, value in weights.items()}

    def apply(self, ctx, weights, state, aggregate):
        deltas = aggregate.delta
        trainable = ctx.select(weights, "trainable")
        moved = {k: trainable[k] + deltas[k] + state[k] for k in trainable}
        return ServerOutput(moved, state | {k: self.kept * deltas[k] for k in trainable})


@fedreg.register("agreement.state", backend="tf")
class EchoesLess(Echoes):
    """From the same weights and state, its round gives the same weights."""

    kept = 0.49


@fedreg.register("determinism.task")
class Unseeded(Task):
    def read(self):
        x = np.random.default_rng().normal(size=(50, 2))
        return Dataset(DataSpec((2,), 2), Examples({"x": x, "y": np.arange(50) % 2}))


@fedreg.register("shapes.task")
class TooManyLabels(Task):
    def read(self):
        return Dataset(DataSpec((2,), 2), Examples({"x": np.zeros((50, 2)), "y": np.arange(50)}))


@fedreg.register("direction")
class ErrorRate(Metric):
    def compute(self, labels, predictions):
        return np.mean(predictions.argmax(axis=1) != labels)


@fedreg.register("idle")
class IgnoresWhoIsBusy(Sampler):
    def sample(self, state, pool, count):
        return pool.rng.choice(len(pool.sizes), count, replace=False)


@fedreg.register("determinism.sampler")
class DrawsByItself(Sampler):
    def sample(self, state, pool, count):
        return np.random.default_rng().choice(pool.idle, count, replace=False)


@fedreg.register("upload")
class CountsBits(Compressor):
    def compress(self, ctx, state, update):
        return update, state

    def upload_bytes(self, ctx, update):
        return sum(8 * spec.nbytes for spec in update.values())


@fedreg.register("degenerate.compressor")
class DividesByThePeak(Compressor):
    def compress(self, ctx, state, update):
        steps = {name: ctx.xp.max(ctx.xp.abs(value)) / 127 for name, value in update.items()}
        return {k: step * ctx.xp.round(update[k] / step) for k, step in steps.items()}, state

    def upload_bytes(self, ctx, update):
        return sum(spec.nbytes // 4 for spec in update.values())


@fedreg.register("own-options")
class ReadsItsOptionOnce(LocalSGD):
    """`init` runs once, for all the clients."""

    share: float = option(1.0, "", by_client=True)

    def init(self, ctx, weights):
        return self.share

    def begin(self, ctx, broadcast, state):
        return super().begin(ctx, broadcast, {})._replace(extra=state)

    def end(self, ctx, broadcast, carry):
        output = super().end(ctx, broadcast, carry)
        return output._replace(
            delta={
                k: carry.extra * v if ctx.kinds[k] == "trainable" else v
                for k, v in output.delta.items()
            },
            state=carry.extra,
        )


@fedreg.register("holds")
class TrainsWhatItLacks(LocalSGD):
    def holds(self, ctx, weights):
        return {name: ctx.xp.arange(3) < 2 for name in weights if name.endswith("bias")}


@fedreg.register("privacy")
class AddsNoNoise(StreamingAggregator):
    noise_multiplier: float = 1.0

    def privacy(self):
        return Privacy(self.noise_multiplier)


@fedreg.register("privacy.weight")
class WeighsByTheDraw(DpSgdClient):
    end = LocalSGD.end


@fedreg.register("effect.shift")
class ShiftsNothing(Shift):
    def apply(self, x, client, clients, rng):
        return x
