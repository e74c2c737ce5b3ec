"""Who fails to answer, and who attacks."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg.streams import Purpose, Streams


def drops_out(streams: Streams, round: int, count: int, dropout: float) -> NDArray[Any]:
    """Return whether each of a cohort fails to answer."""
    if not dropout:
        return np.zeros(count, bool)
    return streams.at(Purpose.CLIENT_DROPOUT, round).random(count) < dropout


def attackers(seed: int, population: int, count: int) -> NDArray[Any]:
    """Return whether each client attacks. A larger count keeps the attackers of a smaller one."""
    attacks = np.zeros(population, bool)
    if count:
        attacks[Streams(seed).at(Purpose.ATTACKERS).permutation(population)[:count]] = True
    return attacks
