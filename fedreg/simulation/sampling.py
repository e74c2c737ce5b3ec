"""Who takes part in a round, who fails to answer, and who attacks."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg.streams import Purpose, Streams


def sample_cohort(seed: int, round: int, population: int, size: int, poisson: bool) -> NDArray[Any]:
    """Return a round's clients, in time that doesn't grow with the population."""
    rng = Streams(seed).at(Purpose.COHORT, round)
    if poisson:
        # A binomial size and then a uniform subset is the same as one coin for each client.
        size = rng.binomial(population, size / population)
    return np.sort(rng.choice(population, size, replace=False))


def answering(seed: int, round: int, clients: NDArray[Any], dropout: float) -> NDArray[Any]:
    """Return those of a cohort that don't drop out."""
    if not dropout:
        return clients
    return clients[Streams(seed).at(Purpose.CLIENT_DROPOUT, round).random(len(clients)) >= dropout]


def attackers(seed: int, population: int, count: int) -> NDArray[Any]:
    """Return whether each client attacks. A larger count keeps the attackers of a smaller one."""
    attacks = np.zeros(population, bool)
    if count:
        attacks[Streams(seed).at(Purpose.ATTACKERS).permutation(population)[:count]] = True
    return attacks
