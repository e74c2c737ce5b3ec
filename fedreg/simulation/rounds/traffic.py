"""The bytes that each client sends and receives in a round."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg.engine.backend import Backend
from fedreg.engine.executors.stacks import nbytes
from fedreg.engine.plan import Facts
from fedreg.engine.program.round import Program
from fedreg.protocol import ArraySpec
from fedreg.simulation.setup.population import Population

EXTRAS = "extras"


class Traffic:
    """One run's. Nothing travels unless it `is_federated`."""

    def __init__(
        self, backend: Backend, program: Program, population: Population, is_federated: bool
    ) -> None:
        self._program, self._is_federated = program, is_federated
        self._variants = population.variants
        firsts = population.firsts if program.parts.divides_weights else ()
        shares = [_held_shares(backend, program, population.facts_of(client)) for client in firsts]

        def sizes(specs: Mapping[str, ArraySpec]) -> dict[str, NDArray[Any]]:
            """Return each array's bytes, for each variant."""
            return {
                name: np.resize(
                    [round(spec.nbytes * own.get(name, 1)) for own in shares or [{}]],
                    len(population.firsts),
                )
                for name, spec in specs.items()
            }

        weights, extras = program.broadcast_spec
        # A client has the frozen weights from the start.
        self._down = sizes(
            {k: v for k, v in weights.items() if program.ctx.kinds.get(k) != "frozen"}
        )
        blank = np.zeros(len(population.firsts), int)
        self._down[EXTRAS] = self._down.get(EXTRAS, blank) + nbytes(extras)  # It may name a weight.
        sent = program.client.channels.charged(program.update_spec)
        held = sum(sizes(sent).values(), blank)
        self._up = (program.bytes_up - nbytes(sent) + held) * is_federated

    def up(self, clients: NDArray[Any]) -> NDArray[Any]:
        """Return what each of these clients uploads."""
        return np.asarray(self._up[self._variants[clients]])

    def down(self, clients: NDArray[Any]) -> NDArray[Any]:
        """Return what each of these clients downloads, if they start together."""
        parts, variants = self._program.parts, self._variants[clients]
        sizes = {name: each[variants] for name, each in self._down.items()}
        with parts.blame("server_update", "download_bytes"):
            found = parts.server_update.download_bytes(self._program.ctx, sizes)
            return np.broadcast_to(np.asarray(found, np.int64) * self._is_federated, len(clients))


def _held_shares(backend: Backend, program: Program, facts: Facts) -> dict[str, float]:
    masks = backend.uncompiled(lambda facts: program.client.identity(facts).holds)(facts)
    return {name: float(np.asarray(mask).mean()) for name, mask in masks.items()}
