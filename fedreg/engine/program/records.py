"""The values that pass between a program's functions and the engine that calls them."""

import enum
from typing import Any, NamedTuple

from numpy.typing import NDArray

from fedreg.protocol import Array, Broadcast, Tensors, Tree


class Status(enum.IntEnum):
    """What became of a client's update."""

    USABLE = 0
    EMPTY = 1
    DROPPED = 2


class Shared(NamedTuple):
    """What is the same for all of a round's clients."""

    round: Array
    broadcast: Broadcast
    aggregator_state: Tree
    attacks: Tree = ()
    facts: Tree = ()
    """These two are set by `narrow`, for one client."""


class Sum(NamedTuple):
    """A streaming aggregator's running sum, or one client's term of it before weighting."""

    tensors: Tensors
    weight: Array
    updates: Array
    summed: Tensors = {}  # noqa: RUF012
    """The summed channels, which take no weight."""


class Report(NamedTuple):
    """What the engine keeps of each client."""

    summary: Array
    """The status, the weight, then each metric's total and count, in the order of their names."""
    state: Tree
    update: Tensors
    """Only its stacked channels, unless the whole cohort is needed or it goes to a buffer."""


class Summaries(NamedTuple):
    """Several clients' `Report.summary` on the host, by column. Each is a view, and can be set."""

    status: NDArray[Any]
    weight: NDArray[Any]
    totals: NDArray[Any]
    """(clients, metrics), in the order of the metrics' names."""
    counts: NDArray[Any]

    @classmethod
    def of(cls, stacked: NDArray[Any]) -> "Summaries":
        """Name the columns of stacked summaries."""
        return cls(stacked[:, 0], stacked[:, 1], stacked[:, 2::2], stacked[:, 3::2])


class ServerState(NamedTuple):
    """All that the server keeps between rounds."""

    weights: Tensors
    server: Tree
    aggregator: Tree
