"""One program, compiled for one population: the training clients, or the test clients."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg.data.federated import Clients
from fedreg.engine.backend import Backend
from fedreg.engine.parts import Parts
from fedreg.engine.program import Program
from fedreg.protocol import Context, Tensors
from fedreg.registry.run_options import RunOptions
from fedreg.simulation.planner import Planner


class Runner:
    """A program with its planner and its engine."""

    def __init__(
        self,
        backend: Backend,
        ctx: Context,
        parts: Parts,
        weights: Tensors,
        data: Clients,
        seed: int,
        options: RunOptions,
    ) -> None:
        self.program = Program(backend, ctx, parts, weights)
        with parts.blame("client_update", "phases"):
            self.planner = Planner(self.program, data, seed, options.shuffle)
        columns = dict(data.columns)
        self.engine = backend.engine(self.program, columns, self.planner.shapes, options.execution)


def by_example(names: Sequence[str], summaries: NDArray[Any]) -> dict[str, float]:
    """Add the clients' totals and counts, and divide last. A metric of no examples is left out."""
    return {
        name: float(totals.sum() / counts.sum())
        for name, (totals, counts) in _columns(names, summaries).items()
        if counts.sum() > 0
    }


def by_client(names: Sequence[str], summaries: NDArray[Any]) -> dict[str, float]:
    """Average each client's own mean, over the clients that have one."""
    return {
        name: float((totals[counts > 0] / counts[counts > 0]).mean())
        for name, (totals, counts) in _columns(names, summaries).items()
        if counts.sum() > 0
    }


def _columns(names: Sequence[str], summaries: NDArray[Any]) -> Mapping[str, NDArray[Any]]:
    pairs = summaries[:, 2:].astype(np.float64).T.reshape(len(names), 2, len(summaries))
    return dict(zip(names, pairs, strict=True))
