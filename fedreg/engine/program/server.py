"""The server's side of a round, as pure functions for an engine to compile."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from fedreg import tree
from fedreg.engine.plan import ServerWork, Steps
from fedreg.engine.program.channels import as_sent
from fedreg.engine.program.client import ClientProgram
from fedreg.engine.program.framework import DeclaredNoise, Framework
from fedreg.engine.program.parts import Parts
from fedreg.engine.program.records import ServerState, Shared, Sum
from fedreg.engine.program.stages import scaled_pixels
from fedreg.engine.program.validation import (
    all_finite,
    as_arrays,
    require_among,
    require_like,
    require_record,
    require_stable,
    scalar,
)
from fedreg.protocol import (
    Aggregate,
    Array,
    ArraySpec,
    Cohort,
    CohortAggregator,
    Combined,
    Context,
    HostServer,
    Server,
    ServerOutput,
    StreamingAggregator,
    Tensors,
    Tree,
    spec_of,
)
from fedreg.protocol.records import EXTRAS


class Proposal(NamedTuple):
    """The state that a round leads to, before `is_sound` has judged it."""

    state: ServerState
    aggregate_is_finite: Array
    metrics: Tensors


class Verdict(NamedTuple):
    """How a round ended on the server."""

    state: ServerState
    served: Array
    """Whether the server took its step."""
    rejected: Array
    """Whether that step was undone, because its result was not finite."""


def opened(ctx: Context, parts: Parts, round: Array, state: ServerState) -> Shared:
    """Return what the round's clients start from."""
    ctx = replace(ctx, round=round)
    with parts.blame("server_update", "broadcast"):
        broadcast = parts.server_update.broadcast(ctx, dict(state.weights), state.server)
        return Shared(round, as_arrays(ctx.xp, broadcast), state.aggregator)


class ServerProgram:
    """The aggregator and the server update, with the protocol's rules around them."""

    def __init__(
        self,
        backend: Framework,
        ctx: Context,
        parts: Parts,
        client: ClientProgram,
        update: Mapping[str, ArraySpec],
    ) -> None:
        self._backend, self._ctx, self._parts, self._client = backend, ctx, parts, client
        self._update = update = client.channels.combined(update)
        aggregator, self.is_on_host = parts.aggregator, isinstance(parts.server_update, HostServer)
        self.runs_when_empty = bool(
            isinstance(aggregator, StreamingAggregator) and aggregator.runs_when_empty
        )
        with parts.blame("server_update", "phases"):
            self.phases = tuple(parts.server_update.phases(ctx))
        with parts.blame("aggregator", "noise"):
            self._noise = DeclaredNoise(backend, aggregator.noise(ctx, update))
        self.noise = self._noise.planned
        with parts.blame("server_update", "rewrites"):
            rewritten = set(parts.server_update.rewrites(ctx))
            if unknown := rewritten - ctx.select(ctx.kinds, "frozen").keys():
                raise ValueError(f"{min(unknown)!r} is no frozen weight")
        self.fixed = ctx.select(ctx.kinds, "frozen").keys() - rewritten
        """The weights that never change."""

    def apply(
        self,
        round: Array,
        state: ServerState,
        received: Sum | Cohort,
        noise: Tensors,
        staleness: Array | None = None,
        stacked: Cohort | None = None,
        work: Tree = (),
    ) -> Proposal:
        """Finish the aggregate, average the statistics, and take the server's step.

        In asynchronous rounds, `staleness` has that of each update. Beside a sum, `stacked` has any
        stacked channels. `work` is the plan's `server_work`.
        """
        ctx, xp = self._context(round, state, work), self._ctx.xp
        channels = self._client.channels
        if staleness is not None:
            ctx = replace(ctx, staleness=xp.mean(staleness))
        seen = ctx
        if isinstance(received, Cohort):
            each = xp.zeros_like(received.weights) if staleness is None else staleness
            seen = replace(ctx, staleness=each)
            stacked, summed = received, channels.summed(received.updates)
            summed = {name: xp.sum(values, axis=0) for name, values in summed.items()}
            received = received._replace(updates=channels.combined(received.updates))
            received = self._staged(seen, received)
        else:
            summed = received.summed
        seen = replace(seen, noise=self._noise.arrays(noise))
        combined = self._combine(seen, state.aggregator, received)
        delta = {k: v for k, v in combined.update.items() if not k.startswith(EXTRAS)}
        extras = {k.removeprefix(EXTRAS): v for k, v in combined.update.items() if k not in delta}
        weights = dict(state.weights)
        for name, change in ctx.select(delta, "statistic").items():
            is_counter = spec_of(weights[name]).dtype.kind in "iu"
            change = ctx.xp.round(change) if is_counter else change
            weights[name] = weights[name] + ctx.xp.astype(change, weights[name].dtype)
        state = ServerState(weights, state.server, combined.state)
        proposal = Proposal(
            state, all_finite(self._backend, combined.update), dict(combined.metrics)
        )
        with self._parts.blame("client_update", "channels"):
            rows = as_sent(channels.stacked(stacked.updates)) if stacked else None
            stacked = stacked._replace(updates=rows) if stacked and rows else None
            ctx = replace(ctx, server=replace(ctx.server, summed=as_sent(summed), stacked=stacked))
        aggregate = Aggregate(ctx.select(delta, "trainable"), extras, self._count(received))
        with self._parts.blame("server_update", "apply"):
            output = self._parts.server_update.apply(ctx, dict(weights), state.server, aggregate)
            return self._accept(proposal, output)

    def step(
        self, phase: int, round: Array, proposal: Proposal, batch: Tensors, work: Tree = ()
    ) -> Proposal:
        """Take one step of a server phase. The result holds only this step's metrics."""
        ctx = replace(self._context(round, proposal.state, work), phase=self.phases[phase].name)
        weights, state, _ = proposal.state
        with self._parts.blame("server_update", "step"):
            output = self._parts.server_update.step(ctx, dict(weights), state, batch)
            return self._accept(proposal._replace(metrics={}), output)

    def is_sound(self, proposal: Proposal) -> Array:
        """Return whether all of a proposal is finite."""
        xp = self._ctx.xp
        return xp.logical_and(
            proposal.aggregate_is_finite, all_finite(self._backend, self.changing(proposal.state))
        )

    def unfrozen(self, weights: Tensors) -> Tensors:
        """Return those of some weights that can change."""
        return {k: w for k, w in weights.items() if k not in self.fixed}

    def changing(self, state: ServerState) -> ServerState:
        """Return a state without its fixed weights, which compiled code would copy."""
        return state._replace(weights=self.unfrozen(state.weights))

    def is_served(self, updates: Array) -> Array:
        """Return whether the server takes its step in a round with so many usable updates."""
        return (updates > 0) | self.runs_when_empty

    def accept(self, old: ServerState, new: ServerState, served: Array, sound: Array) -> Verdict:
        """Keep a round's new state, or undo the round. Every engine ends its rounds here.

        `served` and `sound` are arrays in compiled code. On the host they are Python's booleans,
        and then no array is copied.
        """
        if isinstance(served, bool) and isinstance(sound, bool):
            return Verdict(new if served and sound else old, served, served and not sound)
        xp = self._ctx.xp
        is_kept = xp.logical_and(served, sound)
        state = tree.map(lambda one, other: xp.where(is_kept, one, other), new, old)
        return Verdict(state, served, xp.logical_and(served, xp.logical_not(sound)))

    def _context(self, round: Array, state: ServerState, work: Tree) -> Context:
        server = Server(dict(state.weights), state.server)
        if work:
            xp, count = self._ctx.xp, work.rows["x"].shape[0]
            rest = {"mask": xp.ones(count), "seed": xp.zeros(2, dtype=xp.int32) + round}
            server = replace(server, rows=scaled_pixels(xp, work.rows) | rest)
        if work and work.inputs:
            server = replace(server, train=functools.partial(self._train, round, state, work))
        return replace(self._ctx, round=round, server=server)

    def _train(self, round: Array, state: ServerState, work: ServerWork) -> Tensors:
        """Return the update of a client that has the server's rows, and has never trained."""
        xp, client = self._ctx.xp, self._client
        own = client.narrow(opened(self._ctx, self._parts, round, state), work.inputs)

        def step(phase: int, steps: Steps, index: Array, carry: Tree) -> Tree:
            rows, size, seed, noise = tree.map(lambda each: each[index], steps[1:])
            batch = {name: xp.take(column, rows, axis=0) for name, column in work.rows.items()}
            mask = xp.astype(xp.arange(rows.shape[0], dtype=xp.int32) < size, xp.float32)
            return client.step(phase, own, carry, {**batch, **noise, "mask": mask, "seed": seed})

        carry = work.carry or client.begin(own, as_arrays(xp, client.initial_state), work.inputs)
        for phase, stretches in enumerate(work.phases):
            for steps in stretches:
                count, body = steps.sizes.shape[0], functools.partial(step, phase, steps)
                carry = self._backend.loop(count, body, carry, count)
        return client.channels.combined(client.send(own, carry, work.inputs)[0])

    def _count(self, received: Sum | Cohort) -> Array:
        xp = self._ctx.xp
        if self._parts.protects("client"):
            return xp.asarray(float(self._ctx.cohort_size))
        if isinstance(received, Sum):
            return received.updates
        return xp.asarray(float(received.weights.shape[0]))

    def _staged(self, ctx: Context, cohort: Cohort) -> Cohort:
        for role, method in self._parts.staged("cohort").items() if cohort.updates else ():
            with self._parts.blame(role, method):
                updates = as_arrays(ctx.xp, getattr(self._parts[role], method)(ctx, cohort))
                require_like("the updates", cohort.updates, updates)
            cohort = cohort._replace(updates=updates)
        return cohort

    def _combine(self, ctx: Context, state: Tree, received: Sum | Cohort) -> Combined:
        aggregator = self._parts.aggregator
        with self._parts.blame("aggregator", "finish" if isinstance(received, Sum) else "combine"):
            if isinstance(received, Sum):
                assert isinstance(aggregator, StreamingAggregator)
                combined = aggregator.finish(ctx, state, received.tensors, received.weight)
            else:
                assert isinstance(aggregator, CohortAggregator)
                combined = aggregator.combine(ctx, state, received)
            require_record(Combined, combined)
            update, new_state = as_arrays(ctx.xp, (combined.update, combined.state))
            require_among("the update", self._update, update)
            require_like("the update", self._update, update)
            require_stable("the state, which must be like init's", state, new_state)
            return Combined(update, new_state, self._scalars("aggregator", combined.metrics))

    def _accept(self, proposal: Proposal, output: ServerOutput) -> Proposal:
        ctx, old = self._ctx, proposal.state
        require_record(ServerOutput, output)
        weights, state = as_arrays(ctx.xp, (output.weights, output.state))
        require_among("the weights", old.weights, weights)
        require_stable("the state, which must be like init's", old.server, state)
        weights = {**old.weights, **self.unfrozen(weights)}
        metrics = {**proposal.metrics, **self._scalars("server", output.metrics)}
        new = ServerState(weights, state, old.aggregator)
        return Proposal(new, proposal.aggregate_is_finite, metrics)

    def _scalars(self, source: str, metrics: Mapping[str, Array]) -> Tensors:
        # The prefix keeps a part's `loss` from passing for the test loss.
        return {f"{source}_{k}": scalar(self._ctx.xp, k, value) for k, value in metrics.items()}
