"""Embedding tables, of which a client gets only the rows that its examples look up.

A round's work then hardly grows with a table. Its result is the same, and so is its byte count: a
real client would give its ids away by asking for rows.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg.engine.program.framework import Framework
from fedreg.engine.program.parts import Parts
from fedreg.protocol import Array, ArraySpec, Context, Tensors

Specs = Mapping[str, ArraySpec]


def row_wise_tables(
    ctx: Context, parts: Parts, weights: Tensors, columns: Mapping[str, NDArray[Any]]
) -> dict[str, str]:
    """Return the tables that can go to clients row by row, each with the column of its rows."""
    tables = dict(parts.model.tables())
    for name, column in tables.items():
        rows, length = columns[column], len(weights[name])
        if rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= length:
            raise ValueError(f"the column {column} must hold row numbers of {name}, below {length}")
    if not parts.client_update.row_wise() or (parts["buffer"] and parts["buffer"].rebases):
        return {}
    if parts.addresses or parts.divides_weights or parts.server_needs:
        return {}
    if parts.client_update.channels(ctx):
        return {}
    # A column is renumbered for all its tables or for none.
    whole = {tables[name] for name in ctx.select(tables, "local", "statistic", "local-statistic")}
    return {name: column for name, column in tables.items() if column not in whole}


class Tables:
    """Moves tensors between whole tables and one client's rows. Other tensors pass unchanged."""

    def __init__(
        self,
        backend: Framework,
        columns: Mapping[str, str],
        widths: Mapping[str, int],
        weights: Tensors,
    ) -> None:
        self.columns, self._backend = columns, backend
        self._widths = {name: widths[column] for name, column in columns.items()}
        self._lengths = {name: len(weights[name]) for name in columns}
        self.rows_specs = {k: ArraySpec((v,), np.dtype(np.int32)) for k, v in widths.items()}

    def narrow(self, tensors: Tensors, rows: Tensors) -> Tensors:
        """Take a client's rows."""
        take = self._backend.xp.take
        return tensors | {
            name: take(tensors[name], rows[self.columns[name]], axis=0)
            for name in self._among(tensors)
        }

    def widen(self, tensors: Tensors, rows: Tensors) -> Tensors:
        """Put a client's rows in tables of zeros."""
        xp = self._backend.xp
        zeros = {
            name: xp.zeros((self._lengths[name], *tensors[name].shape[1:]), dtype=xp.float32)
            for name in self._among(tensors)
        }
        return tensors | {name: self.add(zeros, name, tensors[name], rows) for name in zeros}

    def add(self, whole: Tensors, name: str, values: Array, rows: Tensors) -> Array:
        """Add a client's rows to one whole table."""
        return self._backend.add_rows(whole[name], rows[self.columns[name]], values)

    def narrow_specs(self, specs: Specs) -> dict[str, ArraySpec]:
        """Return the shapes that `narrow` gives."""
        return _resized(specs, self._widths)

    def widen_specs(self, specs: Specs) -> dict[str, ArraySpec]:
        """Return the shapes that `widen` gives."""
        return _resized(specs, self._lengths)

    def _among(self, tensors: Tensors) -> list[str]:
        return [name for name in self.columns if name in tensors]


def _resized(specs: Specs, lengths: Mapping[str, int]) -> dict[str, ArraySpec]:
    return {
        name: ArraySpec((lengths[name], *spec.shape[1:]), spec.dtype) if name in lengths else spec
        for name, spec in specs.items()
    }


class TableRows:
    """A column of row numbers, as each client's own rows and positions among them."""

    def __init__(self, values: NDArray[Any], rows: NDArray[Any], offsets: NDArray[Any]) -> None:
        """Client `i` holds the entries `rows[offsets[i]:offsets[i + 1]]` of the column `values`."""
        length = int(values.max()) + 1
        owners = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
        owners = owners.reshape(-1, *[1] * (values.ndim - 1))
        keys = owners * length + values[rows]
        pairs, places = np.unique(keys, return_inverse=True)
        self._rows = (pairs % length).astype(np.int32)
        self._starts = np.searchsorted(pairs, np.arange(len(offsets)) * length)
        self.width = int(np.diff(self._starts).max())
        """The most rows that a client has."""
        self.renumbered = np.zeros(values.shape, np.int32)
        """The column, as positions in `of(client)`."""
        self.renumbered[rows] = places.reshape(keys.shape) - self._starts[owners]

    def of(self, clients: NDArray[Any]) -> NDArray[Any]:
        """Return (clients, width) row numbers, padded with the last, which is then in the cache."""
        places = self._starts[clients, None] + np.arange(self.width)
        return np.asarray(self._rows[np.minimum(places, self._starts[clients + 1, None] - 1)])
