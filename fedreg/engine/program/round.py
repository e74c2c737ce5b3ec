"""A whole round as pure functions, with the shapes that an engine needs to compile them."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg import tree
from fedreg.engine.plan import ClientInputs
from fedreg.engine.program import host_server
from fedreg.engine.program.arrivals import Arrivals
from fedreg.engine.program.client import ClientProgram
from fedreg.engine.program.embeddings import Tables
from fedreg.engine.program.framework import Framework, noise_specs, zeros_of
from fedreg.engine.program.identity import facts_spec
from fedreg.engine.program.parts import Builds, Parts
from fedreg.engine.program.records import ServerState, Shared, Sum
from fedreg.engine.program.server import ServerProgram, opened
from fedreg.engine.program.validation import as_arrays
from fedreg.protocol import (
    Array,
    ArraySpec,
    Broadcast,
    Cohort,
    Context,
    HostServer,
    ServerUpdate,
    Tensors,
    Tree,
    spec_of,
)


class Program:
    """One run's parts, composed. It is the same on every back end, and holds no loop."""

    def __init__(
        self,
        backend: Framework,
        ctx: Context,
        parts: Parts,
        weights: Tensors,
        tables: Tables,
        padding: bool,
        builds: Builds,
        before_scoring: bool = False,
        redraws: bool = False,
    ) -> None:
        self.ctx, self.parts, self.builds, self._backend = ctx, parts, builds, backend
        self.expected_steps: Sequence[NDArray[Any]] = ()
        """`Plan.steps` of some likely cohorts. It is set before an engine is made."""
        self.in_flight = 0
        """The clients that are at work at once, if rounds are asynchronous. It is set likewise."""
        xp, aggregator = ctx.xp, parts.aggregator
        weights = backend.put(weights)
        self.cohort_size = ctx.cohort_size
        with parts.blame("model", "allows_padding"):
            self.allows_padding = padding and parts.model.allows_padding(ctx.kinds)
        self.allows_padding &= not (ctx.loss and ctx.loss.mixes_rows())
        self.sums = parts.sums
        """Whether the server gets a `Sum`. If not, it gets a `Cohort`."""
        self.broadcasts_weights_only = type(parts.server_update).broadcast is ServerUpdate.broadcast
        self.client = ClientProgram(backend, ctx, parts, weights, tables, before_scoring, redraws)

        global_weights = ctx.select(weights, "trainable", "statistic", "frozen")
        is_on_host = isinstance(parts.server_update, HostServer)
        with parts.blame("server_update", "init"):
            own = () if is_on_host else parts.server_update.init(ctx, dict(global_weights))
            state = ServerState(global_weights, as_arrays(xp, own), ())
        attacks = ArraySpec((), np.dtype(bool)) if self.client.attack.count else ()
        inputs = ClientInputs(
            self._noise_specs(), tables.rows_specs, attacks, facts_spec(ctx, parts)
        )
        shared = self.shapes(self.open, ctx.round, state)
        own = self.shapes(self.client.narrow, shared, inputs)
        self.carry_spec = self.shapes(self.client.begin, own, self.client.initial_state, inputs)
        update, _, metrics, _ = self.shapes(self.client.send, own, self.carry_spec, inputs)
        update = tables.widen_specs(update)
        self.bytes_up = self.client.declare_update(update)
        """Those of a client that holds every weight whole."""
        self.update_spec = update
        self.metric_names = sorted(metrics)

        self.server = ServerProgram(backend, ctx, parts, self.client, update)
        with parts.blame("aggregator", "init"):
            combined = self.client.channels.combined(update)
            zeros = backend.put(zeros_of(combined))
            state = state._replace(aggregator=as_arrays(xp, aggregator.init(ctx, zeros)))
        self.broadcast_spec: Broadcast = (own if parts.addresses else shared).broadcast
        """What one client is sent, with whole tables."""
        self.initial_state: ServerState = backend.put(state)
        if is_on_host:
            self.initial_state = host_server.started(ctx, parts, self.initial_state)

        aggregator_state = tree.map(spec_of, state.aggregator)
        self.shared_spec = shared._replace(aggregator_state=aggregator_state)
        self.narrow_spec = own._replace(aggregator_state=aggregator_state)
        self.inputs_spec = inputs._replace(noise=self._noise_specs())
        arguments = self.narrow_spec, self.client.initial_state, self.carry_spec, self.inputs_spec
        _, term, self.report_spec = self.shapes(self.client.end, *arguments)
        self.sum_spec = self.client.sum.spec(term)

    def shapes(self, method: Callable[..., Tree], *arguments: Tree) -> Tree:
        """Return the `ArraySpec`s of what one of the program's methods returns."""
        trace = functools.partial(self._backend.shapes, method, *arguments)
        return self.builds.once(("shapes", method.__qualname__), arguments, trace)

    def open(self, round: Array, state: ServerState) -> Shared:
        """Return what the round's clients start from."""
        return opened(self.ctx, self.parts, round, state)

    def gather(self, round: Array, state: ServerState, arrivals: Arrivals) -> Sum | Cohort:
        """Return what the aggregator gets of a full buffer."""
        xp, client = self.ctx.xp, self.client
        received = client.buffer.received(round, state.weights, arrivals)
        if not self.sums:
            updates, weights = tree.map(lambda *each: xp.stack(each), *received)
            return Cohort(updates, weights, arrivals.clients)
        shared, total = Shared(round, Broadcast({}), state.aggregator), None
        for place, (update, weight) in enumerate(received):
            inputs = tree.map(operator.itemgetter(place), arrivals.inputs)
            term = client.term(shared, update, weight, inputs, arrivals.staleness[place])
            total = client.sum.add(total or tree.map(xp.zeros_like, term), True, term, inputs)
        assert total is not None
        return total

    def _noise_specs(self) -> dict[str, Tensors]:
        return {role: noise_specs(noise) for role, noise in self.client.noise.items()}
