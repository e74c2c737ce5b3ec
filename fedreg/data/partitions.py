"""Giving rows to clients. Each function returns the client of every row."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def iid(rows: int, clients: int, rng: np.random.Generator) -> NDArray[Any]:
    """Deal the rows out at random, in shares that differ by one row at most."""
    return rng.permutation(rows) % clients


def dirichlet(
    labels: NDArray[Any],
    clients: int,
    alpha: float,
    min_size: int,
    rng: np.random.Generator,
    is_capped: bool = False,
) -> NDArray[Any]:
    """Spread each class over the clients in shares drawn from Dirichlet(alpha).

    Needs `clients * min_size` rows. Clients that come out too small are topped up: drawing again
    until none is would never end for a small alpha. If `is_capped`, a client that holds an even
    share of all the rows gets no further class.
    """
    owners, sizes = np.empty(len(labels), np.int64), np.zeros(clients, np.int64)
    for label in np.unique(labels):
        rows = rng.permutation(np.flatnonzero(labels == label))
        takers = np.flatnonzero(sizes * clients < len(labels)) if is_capped else np.arange(clients)
        counts = rng.multinomial(len(rows), rng.dirichlet(np.full(len(takers), alpha)))
        owners[rows] = np.repeat(takers, counts)
        sizes[takers] += counts
    lacking = np.maximum(min_size - sizes, 0)
    spare = np.flatnonzero(random_ranks(owners, rng) >= min_size)
    moved = rng.choice(spare, lacking.sum(), replace=False)
    # Handed over in the order of their labels, so that a topped-up client is skewed too.
    takers = rng.permutation(clients)
    owners[moved[np.argsort(labels[moved], kind="stable")]] = np.repeat(takers, lacking[takers])
    return owners


def shards(labels: NDArray[Any], clients: int, each: int, rng: np.random.Generator) -> NDArray[Any]:
    """Sort the rows by label, cut them into shards, and deal `each` to every client.

    Clients' sizes differ by one row at most. Needs `clients * each` rows.
    """
    count = clients * each
    sizes = np.bincount(np.arange(len(labels)) % count)
    order, shuffled = rng.permutation(count), rng.permutation(len(labels))
    owners = np.empty(len(labels), np.int64)
    by_label = shuffled[np.argsort(labels[shuffled], kind="stable")]
    owners[by_label] = np.repeat(order % clients, sizes[order])
    return owners


def following(
    labels: NDArray[Any], trained: NDArray[Any], owners: NDArray[Any], rng: np.random.Generator
) -> NDArray[Any]:
    """Deal out rows so that each class follows its shares among the `trained` labels' `owners`.

    A client's count of a class is its exact share, rounded up or down. A class that no training row
    has follows the clients' sizes.
    """
    dealt = np.empty(len(labels), np.int64)
    for label in np.unique(labels):
        rows = rng.permutation(np.flatnonzero(labels == label))
        holders = np.sort(owners[trained == label] if label in trained else owners)
        evenly = (np.arange(len(rows)) * len(holders) + rng.integers(len(holders))) // len(rows)
        dealt[rows] = holders[evenly]
    return dealt


def random_ranks(owners: NDArray[Any], rng: np.random.Generator) -> NDArray[Any]:
    """Number each client's rows 0, 1, 2... in a random order."""
    shuffled = rng.permutation(len(owners))
    order = shuffled[np.argsort(owners[shuffled], kind="stable")]
    sizes = np.bincount(owners)
    ranks = np.empty(len(owners), np.int64)
    ranks[order] = np.arange(len(owners)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return ranks
