"""Giving a task's rows to clients. This runs before any round, in NumPy."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedreg.protocol.dataset import Examples
from fedreg.protocol.options import Part


class Partition(Part):
    """Spreads rows over clients. The task's option `partition` chooses one."""

    def assign(
        self, examples: Examples, clients: int, min_size: int, rng: np.random.Generator
    ) -> ArrayLike:
        """Return each row's client, as a number below `clients`. Each needs `min_size` rows.

        The column `y` is there if each row has one label.
        """
        raise NotImplementedError

    def describe(self, examples: Examples) -> Mapping[str, Any]:
        """Return what the record's `data` says of it, beside its name under `partition`."""
        return {}


def random_ranks(owners: NDArray[Any], rng: np.random.Generator) -> NDArray[Any]:
    """Number each client's rows 0, 1, 2... in a random order."""
    shuffled = rng.permutation(len(owners))
    order = shuffled[np.argsort(owners[shuffled], kind="stable")]
    sizes = np.bincount(owners)
    ranks = np.empty(len(owners), np.int64)
    ranks[order] = np.arange(len(owners)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return ranks
