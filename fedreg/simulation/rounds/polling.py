"""Computing the losses that a sampler asks some clients for."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg.data.federated import Clients
from fedreg.engine.blame import Blame
from fedreg.engine.executors.stacks import on_host
from fedreg.errors import NotOnBackend
from fedreg.protocol import Tensors, Tree
from fedreg.simulation.inference import Inference
from fedreg.simulation.scoring.personal import own_weights
from fedreg.simulation.setup.build import CompiledRound, RoundBuilder
from fedreg.simulation.state import State, client_states, server_state

AT_ONCE = 32
"""So many clients' local weights are held at a time."""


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

    def losses(self, state: State, clients: NDArray[Any]) -> NDArray[Any]:
        """Return each client's mean loss on its training rows, with any local weights of its."""
        parts = self._training.program.parts
        if parts.protects("row"):
            raise NotOnBackend(
                "No row would have an epsilon, since the sampler asks for the clients' losses, "
                "which have no noise."
            )
        if parts.addresses or parts.divides_weights or not parts.client_update.has_global_model:
            raise NotOnBackend(
                "A client can't be polled for its loss, since it may not get the server's weights "
                "as they are. Choose another sampler."
            )
        data, found = self._clients, np.full(len(clients), np.nan)
        asked = np.flatnonzero(self.sizes[clients]).tolist()
        for first in range(0, len(asked), AT_ONCE):
            places = asked[first : first + AT_ONCE]
            jobs = [
                (state.weights | self._own(state, c), data.rows[slice(*data.offsets[c : c + 2])])
                for c in clients[places].tolist()
            ]
            tallies = self._inference.tallies(jobs, data.columns, self._typical)
            for place, tally in zip(places, tallies, strict=True):
                total, count = tally["loss"]
                found[place] = total / count if count else np.nan
        return found

    def _own(self, state: State, client: int) -> Tensors:
        if not self._local:
            return {}
        assert self._clients.ids is not None
        program = self._training.program
        held = client_states(state).get(
            str(self._clients.ids[client]), program.client.initial_state
        )
        kept = program.client.own_state(on_host(held))
        own = own_weights(self._training, server_state(state), kept, client, self._builder)
        if lacked := sorted(self._local.keys() - own.keys()):
            raise NotOnBackend(
                f"A client can't be polled for its loss, since it doesn't keep its {lacked[0]} "
                "between rounds. Choose another sampler."
            )
        return {name: own[name] for name in self._local}

    def _compile(
        self, name: str, function: Callable[..., Tree], arguments: Tree
    ) -> Callable[..., Tree]:
        started = time.perf_counter()
        compiled = self._training.compile("polling", name, function, arguments)
        self.compile_s += time.perf_counter() - started
        return compiled
