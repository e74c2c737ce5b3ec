"""A client's side of a round, as pure functions for an engine to compile and loop over."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from fedreg import tree
from fedreg.engine.plan import ClientInputs
from fedreg.engine.program.arrivals import BufferProgram
from fedreg.engine.program.embeddings import Tables
from fedreg.engine.program.framework import DeclaredNoise, Framework
from fedreg.engine.program.parts import Parts
from fedreg.engine.program.records import EXTRAS, Report, Shared, Status, Sum
from fedreg.engine.program.stages import AttackProgram, OnBatch, OnUpdate, Sending, scaled_pixels
from fedreg.engine.program.validation import (
    all_finite,
    as_arrays,
    require_among,
    require_pair,
    require_record,
    require_stable,
    scalar,
)
from fedreg.protocol import (
    Array,
    ArraySpec,
    ClientOutput,
    Context,
    Kind,
    Noise,
    Phase,
    StreamingAggregator,
    Tensors,
    Tree,
    spec_of,
)

OWN = "client_update"
"""If stages keep anything, a client's state is a dict by role, and this is the update's key."""


class ClientProgram:
    """`begin`, `step` and `end` of the client update, with the protocol's rules around them."""

    def __init__(
        self, backend: Framework, ctx: Context, parts: Parts, weights: Tensors, tables: Tables
    ) -> None:
        self._ctx, self._parts, self._tables = ctx, parts, tables
        self._backend, self._transform_noise = backend, DeclaredNoise(backend, {})
        specs = tables.narrow_specs(tree.map(spec_of, weights))
        self._sendable = ctx.select(specs, "trainable", "statistic")
        aggregator = parts.aggregator
        self.attack = AttackProgram(backend, ctx, parts)
        self.buffer = BufferProgram(ctx, parts)
        on_batch = [OnBatch(ctx, parts, *each) for each in parts.staged("batch").items()]
        self._on_batch: list[Callable[[Shared, Tensors], Tensors]] = [*on_batch]
        self._on_update: list[Callable[[Shared, ClientInputs, Sending], Sending]] = []
        if self.attack.count:
            self._on_batch.append(self.attack.poison)
            self._on_update.append(self.attack.corrupt)
        if self.buffer.rebased:
            self._on_update.append(self.buffer.depart)
        self._stage_states: dict[str, Tree] = {}
        is_held = self.attack.colludes or parts["buffer"] is not None
        self.streams = isinstance(aggregator, StreamingAggregator) and not is_held
        """Whether an update enters a sum as soon as it is made. If not, it is in the report."""
        is_changed = self._on_update or parts.staged("update")
        self._sums_rows = self.streams and not is_changed and parts["aggregator"].row_wise()
        self.stage_noise = {k: v for stage in on_batch for k, v in stage.noise.items()}
        """What the stages need for each example of each step, beside a phase's own noise."""
        with parts.blame("client_update", "phases"):
            self.phases = tuple(parts.client_update.phases(ctx))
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
        with parts.blame("aggregator", "init"):
            size = int(parts.aggregator.upload_bytes(ctx, update))
            if isinstance(parts.aggregator, StreamingAggregator):
                declared = parts.aggregator.client_noise(ctx, update)
                self._transform_noise = DeclaredNoise(backend, declared)
        self.noise["aggregator"] = self._transform_noise.planned
        self.noise["attack"] = self.attack.declare_noise(update)
        has_deltas = any(ctx.kinds.get(name) != "statistic" for name in update)
        for place, (role, method) in enumerate(
            parts.staged("update").items() if has_deltas else ()
        ):
            stage = OnUpdate(backend, ctx, parts, role, method, update)
            self._on_update.insert(place, stage)
            self.noise[role] = stage.noise
            size = size if stage.bytes_up is None else stage.bytes_up
            if tree.leaves(stage.initial_state):
                self._stage_states[role], self.keeps_state = stage.initial_state, True
                self.initial_state = {OWN: self._initial_own, **self._stage_states}
        return size

    def step_noise(self, phase: int) -> dict[str, Noise]:
        """Return all the noise in the batches of a phase."""
        return {**self.phases[phase].noise, **self.stage_noise}

    def own_state(self, state: Tree) -> Tree:
        """Return the client update's share of a client's state."""
        return state[OWN] if self._stage_states else state

    def narrow(self, shared: Shared, inputs: ClientInputs) -> Shared:
        """Return `shared` with only this client's rows of each table. The methods below get it."""
        weights = self._tables.narrow(shared.broadcast.weights, inputs.table_rows)
        broadcast = shared.broadcast._replace(weights=weights)
        return shared._replace(broadcast=broadcast, attacks=inputs.attacks)

    def begin(self, shared: Shared, state: Tree, inputs: ClientInputs) -> Tree:
        """Return the first carry."""
        ctx = self._with_noise(shared, inputs)
        with self._parts.blame("client_update", "begin"):
            own = self._parts.client_update.begin(ctx, shared.broadcast, self.own_state(state))
            return as_arrays(ctx.xp, own)

    def step(self, phase: int, shared: Shared, carry: Tree, batch: Tensors) -> Tree:
        """Return the next carry. `batch` has the data's columns, the noise, `mask` and `seed`."""
        return self.checked(carry, self.unchecked_step(phase, shared, carry, batch))

    def unchecked_step(self, phase: int, shared: Shared, carry: Tree, batch: Tensors) -> Tree:
        """Return the next carry just as the client update gives it."""
        name, kinds = self.phases[phase].name, self._kinds[phase]
        ctx = replace(self._ctx, round=shared.round, phase=name, kinds=kinds)
        batch = scaled_pixels(ctx.xp, batch)
        for stage in self._on_batch:
            batch = stage(shared, batch)
        with self._parts.blame("client_update", "step"):
            return self._parts.client_update.step(ctx, shared.broadcast, carry, batch)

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
            output = self._parts.client_update.end(ctx, shared.broadcast, carry)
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
        whole = update if self._sums_rows else self._tables.widen(update, inputs.table_rows)
        states = {role: before[role] for role in self._stage_states}
        for stage in self._on_update:
            whole, weight, states = stage(shared, inputs, Sending(whole, weight, states))
            update = whole
        state = {OWN: state, **states} if states else state
        # Without such a stage, only the client's own rows of a table need looking at.
        valid = xp.logical_and(all_finite(self._backend, (update, weight, state)), weight >= 0)
        usable = xp.logical_and(valid, weight > 0)
        unusable = xp.where(valid, float(Status.EMPTY), float(Status.DROPPED))
        status = xp.astype(xp.where(usable, float(Status.USABLE), unusable), xp.float32)
        summary = xp.stack([status, weight, *tree.leaves(metrics)])
        if not self.streams:
            return usable, Sum({}, weight, xp.ones_like(weight)), Report(summary, state, whole)
        return usable, self.term(shared, whole, weight, inputs), Report(summary, state, {})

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
        ctx = replace(self._ctx, round=shared.round, noise=noise)
        ctx = ctx if staleness is None else replace(ctx, staleness=staleness)
        with self._parts.blame("aggregator", "transform"):
            returned = aggregator.transform(ctx, shared.aggregator_state, update, weight)
            require_pair("update, weight", returned)
            tensors = {name: xp.astype(value, xp.float32) for name, value in returned[0].items()}
            return Sum(tensors, scalar(xp, "the weight", returned[1]), xp.ones_like(weight))

    def add(self, total: Sum, usable: Array, term: Sum, inputs: ClientInputs) -> Sum:
        """Add one client's term to a running sum, if it is usable. A plain True saves a pass."""

        def kept(value: Array) -> Array:  # Selected, since NaN times a weight of 0 is still NaN.
            return value if usable is True else self._ctx.xp.where(usable, value, 0.0)

        tensors = {}
        for name, value in term.tensors.items():
            value = kept(term.weight * value)
            if self._sums_rows and name in self._tables.columns:
                tensors[name] = self._tables.add(total.tensors, name, value, inputs.table_rows)
            else:
                tensors[name] = total.tensors[name] + value
        return Sum(tensors, total.weight + kept(term.weight), total.updates + kept(term.updates))

    def add_all(self, total: Sum, usable: Array, terms: Sum, inputs: ClientInputs) -> Sum:
        """As `add`, for the stacked terms and inputs of several clients."""
        xp, tensors = self._ctx.xp, {}
        rows = {column: xp.reshape(each, (-1,)) for column, each in inputs.table_rows.items()}
        for name, values in terms.tensors.items():
            each = (-1,) + (1,) * (len(values.shape) - 1)
            values = xp.where(
                xp.reshape(usable, each), xp.reshape(terms.weight, each) * values, 0.0
            )
            if self._sums_rows and name in self._tables.columns:
                values = xp.reshape(values, (-1, *values.shape[2:]))
                tensors[name] = self._tables.add(total.tensors, name, values, rows)
            else:
                tensors[name] = total.tensors[name] + xp.sum(values, axis=0)
        weight = total.weight + xp.sum(xp.where(usable, terms.weight, 0.0))
        return Sum(tensors, weight, total.updates + xp.sum(xp.astype(usable, xp.float32)))

    def sum_spec(self, term: Sum) -> Sum:
        """Return the shapes of the running sum of terms with these shapes."""
        whole = term._replace(tensors=self._tables.widen_specs(term.tensors))
        return whole if self._sums_rows else term

    def _with_noise(self, shared: Shared, inputs: ClientInputs) -> Context:
        planned = inputs.noise[OWN]
        return replace(self._ctx, round=shared.round, noise=self._noise.arrays(planned))


def _kinds_in(phase: Phase, kinds: Mapping[str, Kind]) -> dict[str, Kind]:
    """Return the kinds during a phase. A statistic has no gradient, and so isn't frozen."""
    frozen = set(phase.frozen)
    if unknown := frozen - kinds.keys():
        raise ValueError(f"the phase {phase.name!r} freezes {min(unknown)!r}, which is no weight")
    return {
        name: "frozen" if name in frozen and kind in ("trainable", "local") else kind
        for name, kind in kinds.items()
    }
