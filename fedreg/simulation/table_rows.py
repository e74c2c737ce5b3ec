"""The rows of a table that each client looks up."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg.data.federated import Clients


class TableRows:
    """A column of row numbers, as each client's own rows and positions among them."""

    def __init__(self, data: Clients, column: str) -> None:
        values = data.columns[column]
        length = int(values.max()) + 1
        owners = np.repeat(np.arange(len(data)), np.diff(data.offsets))
        owners = owners.reshape(-1, *[1] * (values.ndim - 1))
        keys = owners * length + values[data.rows]
        pairs, places = np.unique(keys, return_inverse=True)
        self._rows = (pairs % length).astype(np.int32)
        self._starts = np.searchsorted(pairs, np.arange(len(data) + 1) * length)
        self.width = int(np.diff(self._starts).max())
        """The most rows that a client has."""
        self.renumbered = np.zeros(values.shape, np.int32)
        """The column, as positions in `of(client)`."""
        self.renumbered[data.rows] = places.reshape(keys.shape) - self._starts[owners]

    def of(self, clients: NDArray[Any]) -> NDArray[Any]:
        """Return (clients, width) row numbers, padded with the last, which is then in the cache."""
        places = self._starts[clients, None] + np.arange(self.width)
        return np.asarray(self._rows[np.minimum(places, self._starts[clients + 1, None] - 1)])
