"""Planning the server's own rows, on which it may train as a client would."""

import itertools
import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg import tree
from fedreg.data.federated import Clients
from fedreg.engine.backend import Backend
from fedreg.engine.plan import ServerWork, Steps
from fedreg.engine.program.round import Program
from fedreg.simulation.setup.batching import Batching
from fedreg.simulation.setup.planner import Planner
from fedreg.simulation.setup.population import Population

OWN_STREAMS = 2**63
"""With this bit changed, a seed gives streams that no client has."""


class ServerPlanner:
    """Gives a round's `ServerWork`."""

    def __init__(
        self,
        backend: Backend,
        program: Program,
        rows: Clients,
        batching: Batching,
        seed: int,
        noise_seed: int,
    ) -> None:
        self._program, self._rows = program, backend.put(dict(rows.columns))
        self._planner = None
        if "labels" in program.parts.server_needs:
            alone = Population(rows, program.ctx.data.classes, program.parts, {})
            seed, noise_seed = seed ^ OWN_STREAMS, noise_seed ^ OWN_STREAMS
            self._planner = Planner(program, alone, {}, seed, batching, noise_seed)
            self._planner.attackers[:] = False

    def __call__(self, round: int) -> ServerWork:
        if self._planner is None:
            return ServerWork(self._rows)
        phases, inputs = tree.map(_narrowed, self._planner.work(round, np.zeros(1, int)))
        inputs = tree.map(lambda each: each[0, ...], inputs)
        inputs.facts.counts[0] = self._program.ctx.population
        is_padded = (
            self._program.allows_padding or each.is_poisson for each in self._program.client.phases
        )
        return ServerWork(self._rows, list(map(_stretches, phases, is_padded)), inputs)


def _narrowed(array: NDArray[Any]) -> NDArray[Any]:
    return array.astype(np.int32) if array.dtype.kind == "i" else array


def _stretches(steps: Steps, is_padded: bool) -> list[Steps]:
    """Cut a phase wherever the width of its batches changes."""
    widths = [steps.rows.shape[1]] * len(steps.sizes) if is_padded else steps.sizes.tolist()
    found, first = [], 0
    for width, alike in itertools.groupby(widths):
        own = slice(first, first := first + len(list(alike)))
        rows, noise = tree.map(operator.itemgetter((own, slice(width))), (steps.rows, steps.noise))
        found.append(Steps((), rows, steps.sizes[own], steps.seeds[own], noise))
    return found
