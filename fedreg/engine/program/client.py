"""A client's side of a round, as pure functions for an engine to compile and loop over."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fedreg import tree
from fedreg.engine.plan import ClientInputs, Facts
from fedreg.engine.program.arrivals import BufferProgram
from fedreg.engine.program.channels import Channels
from fedreg.engine.program.embeddings import Tables
from fedreg.engine.program.framework import KEY, DeclaredNoise, Framework, from_key
from fedreg.engine.program.identity import Identity
from fedreg.engine.program.parts import Parts
from fedreg.engine.program.records import Report, Shared, Status, Sum
from fedreg.engine.program.running_sum import RunningSum
from fedreg.engine.program.stages import AttackProgram, OnBatch, OnUpdate, Sending, scaled_pixels
from fedreg.engine.program.validation import (
    all_finite,
    as_arrays,
    require_among,
    require_like,
    require_pair,
    require_record,
    require_stable,
    scalar,
)
from fedreg.protocol import (
    Array,
    ArraySpec,
    Broadcast,
    ClientOutput,
    ClientUpdate,
    Context,
    HostClient,
    Kind,
    Noise,
    Phase,
    StreamingAggregator,
    Tensors,
    Tree,
    spec_of,
)
from fedreg.protocol.records import EXTRAS

OWN = "client_update"
"""If stages keep anything, a client's state is a dict by role, and this is the update's key."""
REDRAWN = "fedreg/redrawn"
"""Among a batch's noise, the `x` that a random transform has drawn for this step."""


class ClientProgram:
    """`begin`, `step` and `end` of the client update, with the protocol's rules around them."""

    def __init__(
        self,
        backend: Framework,
        ctx: Context,
        parts: Parts,
        weights: Tensors,
        tables: Tables,
        before_scoring: bool,
        redraws: bool,
    ) -> None:
        """If it is run `before_scoring`, it has only the phases that are meant for that.

        It `redraws` if its rows have a random transform.
        """
        self._redraws, self.is_on_host = redraws, isinstance(parts.client_update, HostClient)
        self._ctx, self._parts, self._tables = ctx, parts, tables
        self._backend, self._transform_noise = backend, DeclaredNoise(backend, {})
        self._specs = specs = tables.narrow_specs(tree.map(spec_of, weights))
        self._sendable = ctx.select(specs, "trainable", "statistic")
        with parts.blame("client_update", "channels"):
            self.channels = Channels(parts.client_update.channels(ctx))
        self.attack = AttackProgram(backend, ctx, parts, self.channels)
        self.buffer = BufferProgram(ctx, parts)
        self._on_batch = [OnBatch(ctx, parts, *each) for each in parts.staged("batch").items()]
        self._on_update: list[Callable[[Context, Shared, ClientInputs, Sending], Sending]] = []
        if self.attack.count:
            self._on_update.append(self.attack.corrupt)
        if self.buffer.rebased:
            self._on_update.append(self.buffer.depart)
        self._stage_states: dict[str, Tree] = {}
        is_held = self.attack.colludes or parts["buffer"] is not None or parts.are_apart
        self.streams = parts.sums and not is_held
        """Whether an update enters a sum as soon as it is made. If not, it is in the report."""
        is_changed = self._on_update or parts.staged("update")
        is_by_rows = self.streams and not is_changed and parts["aggregator"].row_wise()
        self.sum = RunningSum(ctx.xp, tables, is_by_rows)
        self._before_scoring = before_scoring
        with parts.blame("client_update", "phases"):
            self.phases = self.phases_of(parts.client_update)
            self._kinds = [_kinds_in(phase, ctx.kinds) for phase in self.phases]
        with parts.blame("client_update", "noise"):
            self._noise = DeclaredNoise(backend, parts.client_update.noise(ctx, specs))
        self.noise: dict[str, Mapping[str, Noise]] = {OWN: self._noise.planned}
        """By role, what to draw for each client and round."""
        with parts.blame("client_update", "init"):
            state = as_arrays(ctx.xp, parts.client_update.init(ctx, weights))
            self.initial_state = self._initial_own = tree.map(np.asarray, state)
        self.keeps_state = bool(tree.leaves(state))

    def declare_update(self, update: Mapping[str, ArraySpec]) -> int:
        """Tell the other parts an update's shapes, which completes `noise` and `initial_state`.

        Return the size of an upload.
        """
        backend, ctx, parts = self._backend, self._ctx, self._parts
        with parts.blame("client_update", "channels"):
            self.channels.require_among(update)
        charged, combined = self.channels.charged(update), self.channels.combined(update)
        size = sum(spec.nbytes for name, spec in charged.items() if name not in combined)
        with parts.blame("aggregator", "init"):
            size += int(parts.aggregator.upload_bytes(ctx, self.channels.combined(charged)))
            if isinstance(parts.aggregator, StreamingAggregator):
                declared = parts.aggregator.client_noise(ctx, combined)
                self._transform_noise = DeclaredNoise(backend, declared)
        self.noise["aggregator"] = self._transform_noise.planned
        self.noise["attack"] = self.attack.declare_noise(update)
        has_deltas = any(ctx.kinds.get(name) != "statistic" for name in update)
        for place, (role, method) in enumerate(
            parts.staged("update").items() if has_deltas else ()
        ):
            stage = OnUpdate(backend, ctx, parts, role, method, update, self.channels)
            self._on_update.insert(place, stage)
            self.noise[role] = stage.noise
            size = size if stage.bytes_up is None else stage.bytes_up
            if tree.leaves(stage.initial_state):
                self._stage_states[role], self.keeps_state = stage.initial_state, True
                self.initial_state = {OWN: self._initial_own, **self._stage_states}
        return size

    def phases_of(self, update: ClientUpdate) -> tuple[Phase, ...]:
        """Return the phases of the client update, which may have one client's own options."""
        return tuple(
            p for p in update.phases(self._ctx) if p.before_scoring or not self._before_scoring
        )

    def stage_noise(self, phase: int) -> dict[str, Noise]:
        """Return what the stages need for each example of each step of a phase."""
        stages = self._on_batch if self.phases[phase].trains else ()
        return {name: each for stage in stages for name, each in stage.noise.items()}

    def batch_noise(self, phase: int) -> dict[str, Noise]:
        """Return all the noise in the batches of a phase."""
        declared = self.phases[phase]
        redrawn = {REDRAWN: Noise(self._ctx.data.input_shape)} if self.redraws(phase) else {}
        return {**declared.noise, **self.planned_stage_noise(phase), **redrawn}

    def planned_stage_noise(self, phase: int) -> dict[str, Noise]:
        """As `stage_noise`, but a client on the host draws it for each batch that it reads."""
        return {} if self.is_on_host else self.stage_noise(phase)

    def redraws(self, phase: int) -> bool:
        """Return whether the plan has a fresh `x` for each example of each step of a phase."""
        return self._redraws and self.phases[phase].trains and not self.is_on_host

    def seed_words(self, phase: int) -> int:
        """Return how many numbers each step of a phase has in `Steps.seeds`."""
        return 2 + KEY.shape[0] * bool(self.phases[phase].step_noise)

    def identity(self, facts: Facts) -> Identity:
        """Return `ctx.client`."""
        return Identity(self._ctx, self._parts, self._specs, facts)

    def own_state(self, state: Tree) -> Tree:
        """Return the client update's share of a client's state."""
        return state[OWN] if self._stage_states else state

    def narrow(self, shared: Shared, inputs: ClientInputs) -> Shared:
        """Return what one client gets of `shared`, which the methods below take."""
        own = shared._replace(attacks=inputs.attacks, facts=inputs.facts)
        broadcast = self._addressed(own) if self._parts.addresses else shared.broadcast
        weights = self._tables.narrow(broadcast.weights, inputs.table_rows)
        if self._parts.divides_weights:
            weights = self.identity(inputs.facts).restricted(weights)
        return own._replace(broadcast=broadcast._replace(weights=weights))

    def begin(self, shared: Shared, state: Tree, inputs: ClientInputs) -> Tree:
        """Return the first carry."""
        ctx = self._with_noise(shared, inputs)
        with self._parts.blame("client_update", "begin"):
            own = ctx.client.update.begin(ctx, shared.broadcast, self.own_state(state))
            return as_arrays(ctx.xp, own)

    def step(self, phase: int, shared: Shared, carry: Tree, batch: Tensors) -> Tree:
        """Return the next carry. `batch` has the data's columns, the noise, `mask` and `seed`."""
        return self.checked(carry, self.unchecked_step(phase, shared, carry, batch))

    def unchecked_step(self, phase: int, shared: Shared, carry: Tree, batch: Tensors) -> Tree:
        """Return the next carry just as the client update gives it."""
        declared, batch = self.phases[phase], scaled_pixels(self._ctx.xp, batch)
        noise = {}
        if declared.step_noise:
            noise = from_key(self._backend, declared.step_noise, batch["seed"][2:])
            batch = {**batch, "seed": batch["seed"][:2]}
        batch = self.staged(phase, shared, batch)
        ctx = self._context(shared, phase=declared.name, kinds=self._kinds[phase], noise=noise)
        with self._parts.blame("client_update", "step"):
            return ctx.client.update.step(ctx, shared.broadcast, carry, batch)

    def staged(self, phase: int, shared: Shared, batch: Tensors) -> Tensors:
        """Return a batch as any augmentation and any attack leave it."""
        if REDRAWN in batch:
            batch = {**batch, "x": batch[REDRAWN]}
            del batch[REDRAWN]
        for stage in self._on_batch if self.phases[phase].trains else ():
            batch = stage(self._context(shared), batch)
        if self.attack.count:
            batch = self.attack.poison(self._context(shared), shared.attacks, batch)
        return batch

    def checked(self, carry: Tree, new: Tree) -> Tree:
        """Return a step's result as arrays, if it is like the carry before it."""
        with self._parts.blame("client_update", "step"):
            new = as_arrays(self._ctx.xp, new)
            require_stable("the carry", carry, new)
        return new

    def send(
        self, shared: Shared, carry: Tree, inputs: ClientInputs
    ) -> tuple[Tensors, Array, dict[str, tuple[Array, Array]], Tree]:
        """Return the client's update as one flat dict, then its weight, metrics and own state."""
        ctx = self._with_noise(shared, inputs)
        xp = ctx.xp
        with self._parts.blame("client_update", "end"):
            output = ctx.client.update.end(ctx, shared.broadcast, carry)
            require_record(ClientOutput, output)
            delta, extras, state = as_arrays(xp, (output.delta, output.extras, output.state))
            require_among("the delta", self._sendable, delta)
            require_stable("the state, which must be like init's", self._initial_own, state)
            update = {**delta, **{EXTRAS + name: value for name, value in extras.items()}}
            metrics = {
                name: (scalar(xp, name, total), scalar(xp, name, count))
                for name, (total, count) in sorted(output.metrics.items())
            }
            weight = scalar(xp, "the weight", output.weight)
        return tree.map(lambda value: xp.astype(value, xp.float32), update), weight, metrics, state

    def end(
        self, shared: Shared, before: Tree, carry: Tree, inputs: ClientInputs
    ) -> tuple[Array, Sum, Report]:
        """Return whether the update is usable, its term of the sum, and the client's report.

        `before` is the state that `begin` got.
        """
        xp = self._ctx.xp
        update, weight, metrics, state = self.send(shared, carry, inputs)
        whole = update if self.sum.is_by_rows else self._tables.widen(update, inputs.table_rows)
        states = {role: before[role] for role in self._stage_states}
        for stage in self._on_update:
            sending = Sending(whole, weight, states)
            whole, weight, states = stage(self._context(shared), shared, inputs, sending)
            update = whole
        if self._parts.divides_weights:
            whole = self.identity(inputs.facts).restricted(whole)
        state = {OWN: state, **states} if states else state
        # Without such a stage, only the client's own rows of a table need looking at.
        valid = xp.logical_and(all_finite(self._backend, (update, weight, state)), weight >= 0)
        usable = xp.logical_and(valid, weight > 0)
        unusable = xp.where(valid, float(Status.EMPTY), float(Status.DROPPED))
        status = xp.astype(xp.where(usable, float(Status.USABLE), unusable), xp.float32)
        summary = xp.stack([status, weight, *tree.leaves(metrics)])
        if not self.streams:
            return usable, Sum({}, weight, xp.ones_like(weight)), Report(summary, state, whole)
        report = Report(summary, state, self.channels.stacked(whole))
        return usable, self.term(shared, whole, weight, inputs), report

    def term(
        self,
        shared: Shared,
        update: Tensors,
        weight: Array,
        inputs: ClientInputs,
        staleness: Array | None = None,
    ) -> Sum:
        """Return an update as a streaming aggregator transforms it."""
        xp, aggregator = self._ctx.xp, self._parts.aggregator
        assert isinstance(aggregator, StreamingAggregator)
        noise = self._transform_noise.arrays(inputs.noise["aggregator"])
        ctx = self._context(shared._replace(facts=inputs.facts), noise=noise)
        combined, summed = self.channels.combined(update), self.channels.summed(update)
        ctx = ctx if staleness is None else replace(ctx, staleness=staleness)
        with self._parts.blame("aggregator", "transform"):
            returned = aggregator.transform(ctx, shared.aggregator_state, combined, weight)
            require_pair("update, weight", returned)
            tensors = {name: xp.astype(value, xp.float32) for name, value in returned[0].items()}
            return Sum(tensors, scalar(xp, "the weight", returned[1]), xp.ones_like(weight), summed)

    def _addressed(self, own: Shared) -> Broadcast:
        ctx = self._context(own)
        with self._parts.blame("server_update", "address"):
            given = own.broadcast._replace(weights=dict(own.broadcast.weights))
            addressed: Broadcast = as_arrays(ctx.xp, self._parts.server_update.address(ctx, given))
            require_record(Broadcast, addressed)
            require_like("the weights", own.broadcast.weights, addressed.weights)
        return addressed

    def _with_noise(self, shared: Shared, inputs: ClientInputs) -> Context:
        return self._context(shared, noise=self._noise.arrays(inputs.noise[OWN]))

    def _context(self, own: Shared, **more: Any) -> Context:
        return replace(self._ctx, round=own.round, client=self.identity(own.facts), **more)


def _kinds_in(phase: Phase, kinds: Mapping[str, Kind]) -> dict[str, Kind]:
    """Return the kinds during a phase. A statistic has no gradient, and so isn't frozen."""
    frozen = set(phase.frozen)
    if unknown := frozen - kinds.keys():
        raise ValueError(f"the phase {phase.name!r} freezes {min(unknown)!r}, which is no weight")
    return {
        name: "frozen" if name in frozen and kind in ("trainable", "local") else kind
        for name, kind in kinds.items()
    }
