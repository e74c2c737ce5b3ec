"""Calling a sampler."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedreg import tree
from fedreg.engine.blame import Blame
from fedreg.engine.program.validation import require_stable
from fedreg.protocol import Feedback, Pool, Sampler, Tree
from fedreg.streams import Purpose, Streams

ROLE = "sampling"
NOBODY: NDArray[Any] = np.zeros(0, np.int64)


class Sampling:
    """A sampler's methods, with the protocol's rules around them."""

    def __init__(self, sampler: Sampler, blame: Blame, sizes: NDArray[Any]) -> None:
        self._sampler, self._blame, self._sizes = sampler, blame, _read_only(sizes)
        self.observes = type(sampler).observe is not Sampler.observe
        self.is_blind = sampler.accounted_as in ("fixed", "poisson") and not self.observes
        """Whether a cohort follows from the seed and the round alone, and can be planned ahead."""
        with blame(ROLE, "init"):
            self.initial_state = tree.map(_read_only, sampler.init(self._sizes))

    def pool(
        self,
        streams: Streams,
        round: int,
        simulated_s: float = 0.0,
        busy: NDArray[Any] = NOBODY,
        losses: Callable[[NDArray[Any]], NDArray[Any]] | None = None,
    ) -> Pool:
        """Return what the sampler chooses from."""

        def polled(clients: ArrayLike) -> NDArray[Any]:
            if losses is None:
                raise ValueError("a sampler that polls can't be accounted as a uniform draw")
            return losses(self._require_idle(clients, busy))

        rng = streams.at(Purpose.COHORT, round)
        return Pool(round, simulated_s, self._sizes, busy, rng, polled)

    def sample(self, state: Tree, pool: Pool, count: int, is_exact: bool = False) -> NDArray[Any]:
        """Return the sampler's choice, in ascending order."""
        with self._blame(ROLE, "sample"):
            chosen = self._sampler.sample(tree.map(_read_only, state), pool, count)
            chosen = np.sort(self._require_idle(chosen, pool.busy))
            if is_exact and len(chosen) != count:
                raise ValueError(f"asynchronous rounds need {count} client(s), not {len(chosen)}")
        return chosen

    def likely(self, round: int, count: int) -> NDArray[Any]:
        """Return a cohort such as a run will have, for an engine to size itself by."""
        pool = self.pool(Streams(0), round)
        if self.is_blind and count <= len(self._sizes):
            return self.sample(self.initial_state, pool, count)
        return np.sort(pool.draw(count))

    def observe(self, state: Tree, feedback: Feedback) -> Tree:
        """Return the sampler's next state."""
        with self._blame(ROLE, "observe"):
            new = self._sampler.observe(tree.map(np.array, state), feedback)
            if new is None:
                raise TypeError("expected the state, found None")
            new = tree.map(np.asarray, new)
            require_stable("the state, which must be like init's", state, new)
        return new

    def _require_idle(self, given: ArrayLike, busy: NDArray[Any]) -> NDArray[Any]:
        clients, population = np.asarray(given), len(self._sizes)
        if clients.ndim != 1 or (len(clients) and clients.dtype.kind not in "iu"):
            found = f"{clients.dtype}{list(clients.shape)}"
            raise TypeError(f"expected a flat list of clients' indices, found {found}")
        listed = clients.tolist()
        if listed and not 0 <= min(listed) <= max(listed) < population:
            raise ValueError(f"a client's index must be from 0 to {population - 1}")
        if len(set(listed)) < len(listed):
            raise ValueError("a client is chosen twice")
        if not set(listed).isdisjoint(busy.tolist()):
            raise ValueError("a client is chosen that is still at work. Choose from pool.idle")
        return clients.astype(np.int64)


def _read_only(values: ArrayLike) -> NDArray[Any]:
    """Return a view that can't be written to, since an earlier state must stay whole."""
    view = np.asarray(values).view()
    if view.dtype.kind not in "biuf":
        raise TypeError(f"a state holds arrays of numbers, not {type(values).__name__}")
    view.flags.writeable = False
    return view
