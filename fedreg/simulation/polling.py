"""Asking clients for their loss at the present weights, on a sampler's behalf."""

import functools
import time
from collections.abc import Callable

import numpy as np

from fedreg.data.clients import Clients
from fedreg.engine.blame import Blame
from fedreg.engine.executors.client_states import on_host
from fedreg.protocol import Tensors, Tree
from fedreg.simulation.build import CompiledRound, RoundBuilder
from fedreg.simulation.inference import Inference
from fedreg.simulation.personal import own_weights
from fedreg.simulation.state import State, client_states

LOSS_BYTES = 4
"""What a polled client uploads."""


class Poller:
    """Computes the training clients' losses. It compiles when it is first used."""

    def __init__(
        self, builder: RoundBuilder, training: CompiledRound, clients: Clients, blame: Blame
    ) -> None:
        self._builder, self._training, self._clients = builder, training, clients
        program = training.program
        self._inference = Inference(program.ctx, blame, self._compile, program.allows_padding)
        self._local = program.ctx.select(builder.weights, "local", "local-statistic")
        self.sizes = np.diff(clients.offsets)
        # A batch is padded, so it is sized for a typical client, and not for the largest.
        self._typical = max(1, int(np.median(self.sizes)))
        self.compile_s = 0.0

    def loss(self, state: State, client: int) -> float:
        """Return a client's mean loss on all its training rows, with any local weights of its."""
        data = self._clients
        rows = data.rows[data.offsets[client] : data.offsets[client + 1]]
        if not len(rows):
            return np.nan
        weights = {**state.weights, **self._own(state, client)}
        total, count = self._inference.tally(weights, data.columns, rows, self._typical)["loss"]
        return float(total / count) if count else np.nan

    def _own(self, state: State, client: int) -> Tensors:
        if not self._local:
            return {}
        assert self._clients.ids is not None
        program, put = self._training.program, self._builder.backend.put
        held = client_states(state).get(
            str(self._clients.ids[client]), program.client.initial_state
        )
        kept = put(program.client.own_state(on_host(held)))
        own = own_weights(program, state.weights, kept, self._builder)
        return dict(put({name: own.get(name, start) for name, start in self._local.items()}))

    def _compile(
        self, name: str, function: Callable[..., Tree], arguments: Tree
    ) -> Callable[..., Tree]:
        started, (program, _, engine) = time.perf_counter(), self._training
        build = functools.partial(engine.compile, function, *arguments)
        compiled = program.builds.once(("poll", name), arguments, build)
        self.compile_s += time.perf_counter() - started
        return compiled
