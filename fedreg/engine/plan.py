"""A round's plan: who trains, on which rows, with which noise. It is NumPy, and has no logic."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numpy.typing import NDArray

from fedreg.protocol import Array, Memo, Tensors, Tree


class Steps(NamedTuple):
    """One phase for several clients. Client `i` takes the steps `offsets[i]:offsets[i + 1]`."""

    offsets: Array
    rows: Array
    """(steps, width) rows of the data. A short batch is padded with its own first row."""
    sizes: Array
    """The number of real rows in each step. Only in a Poisson phase can it be 0."""
    seeds: Array
    """(steps, 2) int32, for dropout. A phase with `step_noise` has that noise's key after them."""
    noise: Tensors
    """(steps, width, ...) for each name."""


class Facts(NamedTuple):
    """The arrays behind one client's `ctx.client`."""

    counts: Array
    """Its index, its size and then its class counts, as int32."""
    values: Tree = ()
    """Its values of the options that differ between the clients, if any do."""


class ClientInputs(NamedTuple):
    """What each client gets once a round."""

    noise: dict[str, Tensors]
    """By the role of the part that has declared it."""
    table_rows: Tensors
    """For each column that indexes tables, the rows that the client's examples look up."""
    attacks: Tree
    """In a run with an attack, whether the client is an attacker."""
    facts: Facts


class Work(NamedTuple):
    """All that several clients need for their round."""

    phases: tuple[Steps, ...]
    inputs: ClientInputs


class ServerWork(NamedTuple):
    """The server's own rows, and what it takes to train on them as a client would."""

    rows: Tensors
    phases: Sequence[Sequence[Steps]] = ()
    """Each phase's steps, in stretches whose batches have one width."""
    inputs: Tree = ()
    carry: Tree = ()
    """The result of that training, if it is done on the host."""


class Memos(NamedTuple):
    """One round's, by client. The engine adds those that go up."""

    down: Mapping[int, Memo]
    up: dict[int, Memo]

    def sizes(self) -> tuple[int, int]:
        """Return the bytes that go down, and those that go up."""
        down, up = (sum(memo.size for memo in each.values()) for each in self)
        return down, up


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
    server_work: Tree = field(default=(), kw_only=True)
    """A `ServerWork`, if a part needs the server's rows."""
    seed: int = field(default=0, kw_only=True)
    """For the global random numbers of a server on the host."""
    memos: Memos = field(default_factory=lambda: Memos({}, {}), kw_only=True)

    @abstractmethod
    def work(self, members: Sequence[int]) -> Work:
        """Return the work of the clients at these positions in the cohort."""


class PhaseShape(NamedTuple):
    """Bounds on one phase over the whole population, from which an engine fixes its shapes."""

    width: int
    most_steps: int
    mean_steps: float
    batch_sizes: tuple[int, ...]
    """The widths that are enough for an engine that doesn't pad, in ascending order."""
