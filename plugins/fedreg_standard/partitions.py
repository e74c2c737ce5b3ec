"""The built-in partitions."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from fedreg import InputError
from fedreg.protocol import Examples, Partition, option, random_ranks

DEFAULT_ALPHA = 0.5


class IID(Partition):
    """Deal the rows out at random, in shares that differ by one row at most."""

    def assign(
        self, examples: Examples, clients: int, min_size: int, rng: np.random.Generator
    ) -> NDArray[Any]:
        return rng.permutation(len(examples)) % clients


class Dirichlet(Partition):
    """Spread each class over the clients in shares that are drawn from Dirichlet(alpha)."""

    is_capped: ClassVar[bool] = False

    alpha: float | None = option(None, "It is the task's.", above=0, follows=True)

    def describe(self, examples: Examples) -> dict[str, Any]:
        return {"alpha": self.alpha or DEFAULT_ALPHA}

    def assign(
        self, examples: Examples, clients: int, min_size: int, rng: np.random.Generator
    ) -> NDArray[Any]:
        if not _has_classes(examples):
            raise InputError("A Dirichlet partition needs class labels, which this data lacks.")
        labels, alpha = examples.columns["y"], self.alpha or DEFAULT_ALPHA
        owners, sizes = np.empty(len(labels), np.int64), np.zeros(clients, np.int64)
        for label in np.unique(labels):
            rows = rng.permutation(np.flatnonzero(labels == label))
            takers = np.flatnonzero((sizes * clients < len(labels)) | (not self.is_capped))
            counts = rng.multinomial(len(rows), rng.dirichlet(np.full(len(takers), alpha)))
            owners[rows] = np.repeat(takers, counts)
            sizes[takers] += counts
        # Small clients are topped up: for a small alpha, drawing again would never end.
        lacking = np.maximum(min_size - sizes, 0)
        spare = np.flatnonzero(random_ranks(owners, rng) >= min_size)
        moved = rng.choice(spare, lacking.sum(), replace=False)
        # Handed over in the order of their labels, so that a topped-up client is skewed too.
        takers = rng.permutation(clients)
        owners[moved[np.argsort(labels[moved], kind="stable")]] = np.repeat(takers, lacking[takers])
        return owners


class CappedDirichlet(Dirichlet):
    """As dirichlet, but a client that holds an even share of all the rows gets no further class."""

    is_capped = True


class Automatic(Dirichlet):
    """The data's own clients if it has any, or else dirichlet for classes, and otherwise iid."""

    def describe(self, examples: Examples) -> dict[str, Any]:
        if self.alpha or _has_classes(examples):
            return {"partition": "dirichlet", **super().describe(examples)}
        return {"partition": "iid"}

    def assign(
        self, examples: Examples, clients: int, min_size: int, rng: np.random.Generator
    ) -> NDArray[Any]:
        if self.alpha or _has_classes(examples):
            return super().assign(examples, clients, min_size, rng)
        return IID().assign(examples, clients, min_size, rng)


class Shards(Partition):
    """Sort the rows by label, cut them into shards, and deal equally many to every client."""

    shards_per_client: int = option(2, "It is the task's.", at_least=1, follows=True)

    def describe(self, examples: Examples) -> dict[str, Any]:
        return {"shards_per_client": self.shards_per_client}

    def assign(
        self, examples: Examples, clients: int, min_size: int, rng: np.random.Generator
    ) -> NDArray[Any]:
        if (labels := examples.columns.get("y")) is None:
            raise InputError("partition=shards needs labels, which this data lacks.")
        count = clients * self.shards_per_client
        if clients > len(labels) or (min_size and count > len(labels)):
            raise InputError(
                f"clients={clients} with shards_per_client={self.shards_per_client} needs more "
                f"than the {len(labels):,} training rows."
            )
        count = min(count, len(labels) // clients * clients)
        sizes = np.bincount(np.arange(len(labels)) % count)
        order, shuffled = rng.permutation(count), rng.permutation(len(labels))
        owners = np.empty(len(labels), np.int64)
        by_label = shuffled[np.argsort(labels[shuffled], kind="stable")]
        owners[by_label] = np.repeat(order % clients, sizes[order])
        return owners


def _has_classes(examples: Examples) -> bool:
    return "y" in examples.columns and examples.columns["y"].dtype.kind in "iu"


BY_NAME = {
    "auto": Automatic,
    "iid": IID,
    "capped-dirichlet": CappedDirichlet,
    "dirichlet": Dirichlet,
    "shards": Shards,
}
