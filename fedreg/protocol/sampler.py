"""Choosing the clients that train. This runs on the host, in NumPy, and isn't traced."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedreg.protocol.parts import RunPart
from fedreg.protocol.records import Tree


@dataclass(frozen=True)
class Pool:
    """The clients that a sampler chooses from. A client is its index in the population."""

    round: int
    """The round, counted from 1."""
    simulated_s: float
    """The simulated time. It stays 0 in a run without `devices`."""
    sizes: NDArray[Any]
    """Each client's number of training examples."""
    busy: NDArray[Any]
    """The clients that are still at work, in ascending order. Only asynchronous rounds have any."""
    rng: np.random.Generator
    """For all of the sampler's random choices."""
    losses: Callable[[ArrayLike], NDArray[Any]]
    """Asks some clients for their training loss at the present weights, which costs bytes and time.

    One that has no examples, or that misses the deadline, gives NaN.
    """

    @functools.cached_property
    def idle(self) -> NDArray[Any]:
        """The clients that can be chosen, in ascending order."""
        return np.delete(np.arange(len(self.sizes)), self.busy)

    def draw(self, count: int, weights: ArrayLike | None = None) -> NDArray[Any]:
        """Draw so many different idle clients, or all of them if there are fewer.

        With `weights`, which has a number for each client of the population, each draw picks among
        the remaining clients in proportion to those.
        """
        idle = len(self.sizes) - len(self.busy)
        if weights is None:  # In time that doesn't grow with the population.
            places = self.rng.choice(idle, min(count, idle), replace=False)
            return places + np.searchsorted(self.busy - np.arange(len(self.busy)), places, "right")
        rates = np.asarray(weights, float)
        if rates.shape != self.sizes.shape or not (rates >= 0).all():
            raise ValueError(f"weights must be {len(self.sizes):,} numbers, none NaN or below 0")
        # In a race of exponential waits, the order of the finishers is that of such draws.
        waits = self.rng.exponential(size=idle)
        with np.errstate(divide="ignore"):
            order = np.lexsort((waits, waits / rates[self.idle]))
        return self.idle[order[:count]]


@dataclass(frozen=True)
class Feedback:
    """What the server has learnt of its clients in one round."""

    round: int
    """The round, counted from 1."""
    clients: NDArray[Any]
    """Those that answered. Each array below has an entry for each of them."""
    metrics: Mapping[str, NDArray[Any]]
    """Their training metrics, such as `loss`. One is NaN if it had no examples, or was dropped."""
    seconds: NDArray[Any]
    """The simulated time that each took. It is 0 in a run without `devices`."""
    staleness: NDArray[Any]
    """The server's steps since each fetched the weights. It is 0 in synchronous rounds."""
    absent: NDArray[Any]
    """The clients that were chosen, but dropped out or missed the deadline."""


class Sampler(RunPart):
    """Chooses who trains. Its state is a tree of NumPy arrays, which checkpoints hold."""

    accounted_as: ClassVar[Literal["fixed", "poisson", "unamplified"] | None] = None
    """What an epsilon may assume of it. With None, a private run has no guarantee.

    `fixed` and `poisson` promise a uniform draw that looks at nothing. `unamplified` promises that
    one client's data can swap at most one member of a cohort, and sways no later cohort. A
    subclass that chooses in its own way must make its own promise.
    """
    rests_on: ClassVar[Mapping[str, Sequence[str]]] = {"accounted_as": ("sample", "observe")}

    def init(self, sizes: NDArray[Any]) -> Tree:
        """Return the state before the first round, from each client's number of examples."""
        return ()

    def sample(self, state: Tree, pool: Pool, count: int) -> ArrayLike:
        """Return different idle clients. In asynchronous rounds there must be exactly `count`."""
        raise NotImplementedError

    def observe(self, state: Tree, feedback: Feedback) -> Tree:
        """Return the state after a round, with the shapes and types that it had. It gets a copy."""
        return state
