"""A round's plan: who trains, on which rows, with which noise. It is NumPy, and has no logic."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy.typing import NDArray

from fedreg.protocol import Array, Tensors, Tree


class Steps(NamedTuple):
    """One phase for several clients. Client `i` takes the steps `offsets[i]:offsets[i + 1]`."""

    offsets: Array
    rows: Array
    """(steps, width) rows of the data. A short batch is padded with its own first row."""
    sizes: Array
    """The number of real rows in each step, never 0."""
    seeds: Array
    """(steps, 2) int32, for dropout."""
    noise: Tensors
    """(steps, width, ...) for each name."""


class ClientInputs(NamedTuple):
    """What each client gets once a round."""

    noise: dict[str, Tensors]
    """By the role of the part that has declared it."""
    table_rows: Tensors
    """For each column that indexes tables, the rows that the client's examples look up."""
    attacks: Tree
    """In a run with an attack, whether the client is an attacker."""


class Work(NamedTuple):
    """All that several clients need for their round."""

    phases: tuple[Steps, ...]
    inputs: ClientInputs


@dataclass(frozen=True)
class Plan(ABC):
    """One round. Clients' work is drawn on request, so memory doesn't grow with the cohort."""

    round: int
    clients: NDArray[Any]
    """The cohort, as indices into the population."""
    steps: NDArray[Any]
    """(cohort, phases) numbers of steps."""
    noise: Tensors
    """The aggregator's noise."""
    server_batches: Sequence[Sequence[Tensors]]
    """The batches of each server phase."""
    attackers: NDArray[Any]
    """For each of the cohort, whether it attacks."""

    @abstractmethod
    def work(self, members: Sequence[int]) -> Work:
        """Return the work of the clients at these positions in the cohort."""


class PhaseShape(NamedTuple):
    """Bounds on one phase over the whole population, from which an engine fixes its shapes."""

    width: int
    most_steps: int
    mean_steps: float
    batch_sizes: tuple[int, ...]
