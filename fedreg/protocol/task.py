"""A task is data, a way to spread it over clients, and the defaults tuned for it."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal

from numpy.typing import NDArray

from fedreg.protocol.options import Part, option


@dataclass(frozen=True)
class DataSpec:
    """What a model must know of the data."""

    input_shape: tuple[int, ...]
    classes: int


@dataclass(frozen=True)
class Examples:
    """Columns with one row an example, and each row's client if the data names one.

    The columns reach a step under their names. A uint8 `x` arrives as float32, divided by 255.
    """

    columns: Mapping[str, NDArray[Any]]
    clients: NDArray[Any] | None = None

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))


@dataclass(frozen=True)
class Dataset:
    """A task's data as read. `notes` tell the user what was assumed on the way."""

    spec: DataSpec
    train: Examples
    test: Examples | None = None
    notes: tuple[str, ...] = field(default=())


class Task(Part):
    """Data to learn from. Scores are compared within a task only."""

    score: ClassVar[str] = "accuracy"
    """The metric that the table shows."""
    defaults: ClassVar[Mapping[str, Any]] = {"model": "mlp"}
    """Options tuned for this task. `ALGORITHM.OPTION` applies to one algorithm."""

    data: Path | None = option(None, "Where the data is.")
    test_data: Path | None = option(None, "Where the test data is, if it is apart.")
    partition: Literal["auto", "iid", "dirichlet"] = option(
        "auto", "How rows go to clients. auto keeps the data's own clients, or else is dirichlet."
    )
    clients: int | None = option(
        None, "Clients to partition the rows into; none means 10.", at_least=1
    )
    alpha: float | None = option(
        None, "Dirichlet concentration; smaller is more skewed, and none means 0.5.", above=0
    )
    min_client_size: int = option(
        1,
        "Fewest training rows a client may have. Smaller clients of the data's own are left out.",
        at_least=0,
    )
    holdout: Literal["rows", "clients", "none"] = option(
        "rows", "Without test data, hold out a fifth of each client's rows, or of the clients."
    )
    split_seed: int = option(0, "Seed of the held-out split.", at_least=0, below=2**32)

    def read(self) -> Dataset:
        """Read the data. Raise `InputError` if it can't be used."""
        raise NotImplementedError

    @functools.cached_property
    def dataset(self) -> Dataset:
        """The result of `read`, which runs once."""
        return self.read()
