"""The federated data set: shared columns, and the rows that each client holds."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fedreg.data.encoding import Scaling
from fedreg.protocol import DataSpec

Tested: TypeAlias = Literal["training clients", "other clients", "rows"]
"""Whose the test rows are. Mere `rows` may be in groups whose ids mean nothing in training."""


@dataclass(frozen=True)
class Clients:
    """Client `i` is called `ids[i]`, and holds the rows `rows[offsets[i]:offsets[i + 1]]`."""

    columns: Mapping[str, NDArray[Any]]
    rows: NDArray[Any]
    offsets: NDArray[Any]
    ids: NDArray[Any] | None
    """None if these are mere blocks of rows."""
    redraw: Any = None
    """A `Redraw`, from some rows and seeds to their `x`, if that has a random transform."""

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def rows_by_id(self) -> Iterator[tuple[str, NDArray[Any]]]:
        """Yield each client's id and rows. A mere block has its number."""
        for index, rows in enumerate(np.split(self.rows, self.offsets[1:-1])):
            yield str(index if self.ids is None else self.ids[index]), rows


@dataclass(frozen=True)
class FederatedData:
    """What one run trains and is scored on. `summary` is its record in the results."""

    spec: DataSpec
    train: Clients
    test: Clients | None
    summary: Mapping[str, Any]
    tested: Tested = "training clients"
    scaling: Scaling | None = None
    """How the features were scaled, if that was done client by client."""
    federation: NDArray[Any] | None = None
    """The sizes of the clients, if their rows have been pooled in one."""
    empty: int = 0
    """How many clients a partition has left without rows. They are not among `train`."""
    server: Clients | None = None
    """The server's own rows, as one client."""
    known_ids: Sequence[NDArray[Any]] = ()
    """Those of all the data's or the partition's clients, training or not. They may repeat."""

    @property
    def population(self) -> int:
        """The number of clients that a cohort is drawn from, or would be if they weren't pooled."""
        return len(self.train if self.federation is None else self.federation)
