"""A client's side of a round, as pure functions for an engine to compile and loop over."""

import enum
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fedreg import tree
from fedreg.engine.checks import all_finite, as_arrays, require_among, require_like, scalar, spec_of
from fedreg.engine.parts import Parts
from fedreg.engine.plan import ClientNoise
from fedreg.protocol import Array, Broadcast, Context, StreamingAggregator, Tensors, Tree

EXTRAS = "extras/"


class Status(enum.IntEnum):
    """What became of a client's update."""

    USABLE = 0
    EMPTY = 1
    DROPPED = 2


class Shared(NamedTuple):
    """What is the same for all of a round's clients."""

    round: Array
    broadcast: Broadcast
    aggregator_state: Tree


class Sum(NamedTuple):
    """A streaming aggregator's running sum, or one client's term of it before weighting."""

    tensors: Tensors
    weight: Array


class Report(NamedTuple):
    """What the engine keeps of each client."""

    summary: Array
    """The status, the weight, then each metric's total and count, in the order of their names."""
    state: Tree
    update: Tensors
    """Empty unless the aggregator takes the whole cohort."""


class ClientProgram:
    """`begin`, `step` and `end` of the client update, with the protocol's rules around them."""

    def __init__(self, ctx: Context, parts: Parts, weights: Tensors) -> None:
        self._ctx, self._parts = ctx, parts
        self._sendable = tree.map(spec_of, ctx.select(weights, "trainable", "statistic"))
        with parts.blame("client_update", "phases"):
            self.phases = tuple(parts.client_update.phases(ctx))
        with parts.blame("client_update", "noise"):
            self.noise = dict(parts.client_update.noise(ctx, tree.map(spec_of, weights)))
        with parts.blame("client_update", "init"):
            state = as_arrays(ctx.xp, parts.client_update.init(ctx, weights))
            self.initial_state = tree.map(np.asarray, state)
        self.keeps_state = bool(tree.leaves(state))

    def begin(self, shared: Shared, state: Tree, noise: ClientNoise) -> Tree:
        """Return the first carry."""
        ctx = replace(self._ctx, round=shared.round, noise=noise.update)
        with self._parts.blame("client_update", "begin"):
            return as_arrays(ctx.xp, self._parts.client_update.begin(ctx, shared.broadcast, state))

    def step(self, phase: int, shared: Shared, carry: Tree, batch: Tensors) -> Tree:
        """Return the next carry. `batch` has the data's columns, the noise, `mask` and `seed`."""
        ctx = replace(self._ctx, round=shared.round, phase=self.phases[phase].name)
        if "x" in batch and spec_of(batch["x"]).dtype == np.uint8:
            batch = {**batch, "x": ctx.xp.astype(batch["x"], ctx.xp.float32) / 255}
        with self._parts.blame("client_update", "step"):
            new = self._parts.client_update.step(ctx, shared.broadcast, carry, batch)
            new = as_arrays(ctx.xp, new)
            require_like("the carry", carry, new)
        return new

    def send(
        self, shared: Shared, carry: Tree, noise: ClientNoise
    ) -> tuple[Tensors, Array, dict[str, tuple[Array, Array]], Tree]:
        """Return the client's update as one flat dict, then its weight, metrics and next state."""
        ctx = replace(self._ctx, round=shared.round, noise=noise.update)
        xp = ctx.xp
        with self._parts.blame("client_update", "end"):
            output = self._parts.client_update.end(ctx, shared.broadcast, carry)
            delta, extras, state = as_arrays(xp, (output.delta, output.extras, output.state))
            require_among("the delta", self._sendable, delta)
            require_like("the state, which must be like init's", self.initial_state, state)
            update = {**delta, **{EXTRAS + name: value for name, value in extras.items()}}
            metrics = {
                name: (scalar(xp, name, total), scalar(xp, name, count))
                for name, (total, count) in sorted(output.metrics.items())
            }
            weight = scalar(xp, "the weight", output.weight)
        return tree.map(lambda value: xp.astype(value, xp.float32), update), weight, metrics, state

    def end(self, shared: Shared, carry: Tree, noise: ClientNoise) -> tuple[Array, Sum, Report]:
        """Return whether the update is usable, its term of the sum, and the client's report.

        The engine calls `add` for a usable term only: NaN times a weight of 0 is still NaN.
        """
        xp, aggregator = self._ctx.xp, self._parts.aggregator
        update, weight, metrics, state = self.send(shared, carry, noise)
        valid = xp.logical_and(all_finite(xp, (update, weight, state)), weight >= 0)
        usable = xp.logical_and(valid, weight > 0)
        unusable = xp.where(valid, float(Status.EMPTY), float(Status.DROPPED))
        status = xp.astype(xp.where(usable, float(Status.USABLE), unusable), xp.float32)
        summary = xp.stack([status, weight, *tree.leaves(metrics)])
        if not isinstance(aggregator, StreamingAggregator):
            return usable, Sum({}, weight), Report(summary, state, update)
        ctx = replace(self._ctx, round=shared.round, noise=noise.transform)
        with self._parts.blame("aggregator", "transform"):
            tensors, weight = aggregator.transform(ctx, shared.aggregator_state, update, weight)
            tensors = {name: xp.astype(value, xp.float32) for name, value in tensors.items()}
            term = Sum(tensors, scalar(xp, "the weight", weight))
        return usable, term, Report(summary, state, {})

    @staticmethod
    def add(total: Sum, term: Sum) -> Sum:
        """Add one client's term to a running sum."""
        tensors = tree.map(lambda a, b: a + term.weight * b, total.tensors, term.tensors)
        return Sum(tensors, total.weight + term.weight)
