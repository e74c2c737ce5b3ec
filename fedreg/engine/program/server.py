"""The server's side of a round, as pure functions for an engine to compile."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from fedreg import tree
from fedreg.engine.program.framework import DeclaredNoise, Framework
from fedreg.engine.program.parts import Parts
from fedreg.engine.program.records import EXTRAS, ServerState, Sum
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
    ServerOutput,
    StreamingAggregator,
    Tensors,
    Tree,
    spec_of,
)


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


class ServerProgram:
    """The aggregator and the server update, with the protocol's rules around them."""

    def __init__(
        self, backend: Framework, ctx: Context, parts: Parts, update: Mapping[str, ArraySpec]
    ) -> None:
        self._backend, self._ctx, self._parts, self._update = backend, ctx, parts, update
        aggregator = parts.aggregator
        self.runs_when_empty = bool(
            isinstance(aggregator, StreamingAggregator) and aggregator.runs_when_empty
        )
        with parts.blame("server_update", "phases"):
            self.phases = tuple(parts.server_update.phases(ctx))
        with parts.blame("aggregator", "noise"):
            self._noise = DeclaredNoise(backend, aggregator.noise(ctx, update))
        self.noise = self._noise.planned

    def apply(
        self,
        round: Array,
        state: ServerState,
        received: Sum | Cohort,
        noise: Tensors,
        staleness: Array | None = None,
    ) -> Proposal:
        """Finish the aggregate, average the statistics, and take the server's step.

        In asynchronous rounds, `staleness` has that of each update.
        """
        ctx, xp = replace(self._ctx, round=round), self._ctx.xp
        if staleness is not None:
            ctx = replace(ctx, staleness=xp.mean(staleness))
        seen = ctx
        if isinstance(received, Cohort):
            each = xp.zeros_like(received.weights) if staleness is None else staleness
            seen = replace(ctx, staleness=each)
            received = self._staged(seen, received)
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
        aggregate = Aggregate(ctx.select(delta, "trainable"), extras, self._count(received))
        with self._parts.blame("server_update", "apply"):
            output = self._parts.server_update.apply(ctx, dict(weights), state.server, aggregate)
            return self._accept(proposal, output)

    def step(self, phase: int, round: Array, proposal: Proposal, batch: Tensors) -> Proposal:
        """Take one step of a server phase. The result holds only this step's metrics."""
        ctx = replace(self._ctx, round=round, phase=self.phases[phase].name)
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
        return {k: w for k, w in weights.items() if self._ctx.kinds.get(k) != "frozen"}

    def changing(self, state: ServerState) -> ServerState:
        """Return a state without its frozen weights, which compiled code would copy."""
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

    def _count(self, received: Sum | Cohort) -> Array:
        xp = self._ctx.xp
        if self._parts.aggregator.privacy() is not None:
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
        weights = {**old.weights, **ctx.select(weights, "trainable", "statistic")}
        metrics = {**proposal.metrics, **self._scalars("server", output.metrics)}
        new = ServerState(weights, state, old.aggregator)
        return Proposal(new, proposal.aggregate_is_finite, metrics)

    def _scalars(self, source: str, metrics: Mapping[str, Array]) -> Tensors:
        # The prefix keeps a part's `loss` from passing for the test loss.
        return {f"{source}_{k}": scalar(self._ctx.xp, k, value) for k, value in metrics.items()}
