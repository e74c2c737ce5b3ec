"""A task is data, a way to spread it over clients, and the defaults tuned for it."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedreg.protocol.dataset import Dataset, Examples
from fedreg.protocol.option_types import Arrays
from fedreg.protocol.options import Part, option

TaskKind: TypeAlias = Literal["classification", "regression", "ratings", "generation"]
"""What is learnt from a task."""
SUPERVISED: tuple[TaskKind, ...] = ("classification", "regression", "ratings")


class SampleScorer(ABC):
    """Judges a generator by its samples. It runs outside the workers, and may use any library."""

    count: int
    """How many samples it takes."""

    @abstractmethod
    def scores(self, samples: NDArray[Any]) -> dict[str, float]:
        """Return the metrics of `count` finite samples."""

    @abstractmethod
    def picture(self, samples: NDArray[Any]) -> bytes:
        """Return a PNG file that shows them."""


class Task(Part):
    """Data to learn from. Scores are compared within a task only."""

    kind: ClassVar[TaskKind] = "classification"
    """What is learnt from it."""
    defaults: ClassVar[Mapping[str, Any]] = {"run.model": "mlp"}
    """Options tuned for this task. `ALGORITHM.OPTION` applies to one algorithm.

    It also applies to any other that has that one's parts, or subclasses of them.
    """
    tuned: ClassVar[Sequence[str]] = ()
    """The algorithms for which the rates in `defaults` were searched."""
    search: ClassVar[Mapping[str, Sequence[Any]]] = {}
    """The rates that were tried. Any other algorithm tries them too, if it stands beside one."""
    is_public: ClassVar[bool] = False
    """Whether the data is published. Its test rows then stay as they are, and no seed is secret."""
    better: ClassVar[Mapping[str, Literal["higher", "lower"]]] = {
        "accuracy": "higher",
        **dict.fromkeys(["loss", "rmse", "mae", "wasserstein", "frechet_distance"], "lower"),
        "perplexity": "lower",
    }
    """Which way each metric improves. Tuning, `target` and `score=best` need the main one's."""

    data: Path | None = option(None, "Where the data is.")
    test_data: Path | None = option(None, "Where the test data is, if it is apart.")
    server_data: int | Path | Arrays | None = option(
        None,
        "The server's own rows: a file, which may lack labels, or a number of training rows to set "
        "aside before the partition.",
        at_least=1,
    )
    partition: str = option(
        "auto",
        "The partition by which rows go to clients, such as iid, dirichlet or shards. auto keeps "
        "the data's own clients, or else is dirichlet for classes, and otherwise iid.",
    )
    clients: int | None = option(
        None, "Clients to partition the rows into; none means 10.", at_least=1
    )
    alpha: float | None = option(
        None, "Dirichlet concentration; smaller is more skewed, and none means 0.5.", above=0
    )
    shards_per_client: int = option(
        2, "With partition=shards, each client's stretches of the rows sorted by label.", at_least=1
    )
    min_client_size: int = option(
        1,
        "Fewest training rows a client may have. Smaller clients of the data's own are left out.",
        at_least=0,
    )
    holdout: Literal["auto", "rows", "clients", "none"] = option(
        "auto",
        "Without test data, hold out a fifth of each client's rows at random, or of the clients. "
        "auto takes each client's latest rows if they have times, and is otherwise rows.",
    )
    keep_copies: bool = option(
        False, "Let a test row be a copy of a training row, as a published split may."
    )
    unpooled: bool | Literal["rows"] | None = option(
        None,
        "Prepare the data without pooling the clients' rows, as an epsilon needs. rows "
        "doesn't pool a client's own either. none does what the table's private runs need.",
    )
    split_seed: int = option(0, "Seed of the held-out split.", at_least=0, below=2**32)
    score_on: Literal["test", "validation"] = option(
        "test", "validation, for tuning, scores on a fifth held out of the training part."
    )

    def read(self) -> Dataset:
        """Read the data. Raise `InputError` if it can't be used."""
        raise NotImplementedError

    def scores(self, dataset: Dataset) -> Sequence[str]:
        """Return the main metric, and one for the table to show beside it."""
        if dataset.spec.has_token_labels:
            return "accuracy", "perplexity"
        is_number = self.kind in ("regression", "ratings")
        return ("rmse", "baseline_rmse") if is_number else ("accuracy", "loss")

    def scorer(self, dataset: Dataset) -> SampleScorer:
        """Return the judge of a generation task. `dataset` has its test data apart."""
        raise NotImplementedError

    @functools.cached_property
    def dataset(self) -> Dataset:
        """The result of `read`, which runs once."""
        return self.read()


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
