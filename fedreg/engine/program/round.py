"""A whole round as pure functions, with the shapes that an engine needs to compile them."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fedreg import tree
from fedreg.engine.plan import ClientInputs
from fedreg.engine.program.client import ClientProgram
from fedreg.engine.program.embeddings import Tables
from fedreg.engine.program.framework import Framework
from fedreg.engine.program.parts import Parts
from fedreg.engine.program.records import ServerState, Shared
from fedreg.engine.program.server import ServerProgram
from fedreg.engine.program.validation import as_arrays, spec_of
from fedreg.protocol import (
    Array,
    ArraySpec,
    Context,
    Noise,
    ServerUpdate,
    StreamingAggregator,
    Tensors,
)


def noise_specs(noise: Mapping[str, Noise], *leading: int) -> dict[str, ArraySpec]:
    """Return the shapes of declared noise, behind some leading axes."""
    return {k: ArraySpec((*leading, *v.shape), np.dtype(np.float32)) for k, v in noise.items()}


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
    ) -> None:
        self.ctx, self.parts = ctx, parts
        xp, aggregator = ctx.xp, parts.aggregator
        weights = backend.put(weights)
        self.cohort_size = ctx.cohort_size
        self.allows_padding = padding and "statistic" not in ctx.kinds.values()
        """False for a model with statistics, since a mask doesn't protect batch norm."""
        self.sums = isinstance(aggregator, StreamingAggregator)
        """Whether the server gets a `Sum`. If not, it gets a `Cohort`."""
        self.broadcasts_weights_only = type(parts.server_update).broadcast is ServerUpdate.broadcast
        self.client = ClientProgram(ctx, parts, weights, tables)

        global_weights = ctx.select(weights, "trainable", "statistic", "frozen")
        with parts.blame("server_update", "init"):
            server_state = as_arrays(xp, parts.server_update.init(ctx, dict(global_weights)))
        state = ServerState(global_weights, server_state, ())
        attacks = ArraySpec((), np.dtype(bool)) if self.client.attack.count else ()
        inputs = ClientInputs(noise_specs(self.client.noise), {}, tables.rows_specs, attacks, {})
        shared = backend.shapes(self.open, ctx.round, state)
        own = backend.shapes(self.client.narrow, shared, inputs)
        self.carry_spec = backend.shapes(self.client.begin, own, self.client.initial_state, inputs)
        update, _, metrics, _ = backend.shapes(self.client.send, own, self.carry_spec, inputs)
        update = tables.widen_specs(update)
        self.metric_names = sorted(metrics)

        self.server = ServerProgram(ctx, parts, update)
        self.transform_noise: Mapping[str, Noise] = {}
        self.runs_when_empty = self.server.runs_when_empty
        with parts.blame("aggregator", "init"):
            zeros = backend.put({k: np.zeros(v.shape, v.dtype) for k, v in update.items()})
            state = state._replace(aggregator=as_arrays(xp, aggregator.init(ctx, zeros)))
            self.bytes_up = int(aggregator.upload_bytes(ctx, update))
            if isinstance(aggregator, StreamingAggregator):
                self.transform_noise = aggregator.client_noise(ctx, update)
        self.bytes_down = sum(spec.nbytes for spec in tree.leaves(shared.broadcast))
        self.initial_state: ServerState = backend.put(state)

        aggregator_state = tree.map(spec_of, state.aggregator)
        self.shared_spec = shared._replace(aggregator_state=aggregator_state)
        self.narrow_spec = own._replace(aggregator_state=aggregator_state)
        self.attack_noise = self.client.attack.noise(update)
        self.inputs_spec = inputs._replace(
            transform_noise=noise_specs(self.transform_noise),
            attack_noise=noise_specs(self.attack_noise),
        )
        _, term, self.report_spec = backend.shapes(
            self.client.end, self.narrow_spec, self.carry_spec, self.inputs_spec
        )
        self.sum_spec = self.client.sum_spec(term)

    def open(self, round: Array, state: ServerState) -> Shared:
        """Return what the round's clients start from."""
        ctx = replace(self.ctx, round=round)
        with self.parts.blame("server_update", "broadcast"):
            broadcast = self.parts.server_update.broadcast(ctx, dict(state.weights), state.server)
            return Shared(round, as_arrays(ctx.xp, broadcast), state.aggregator)
