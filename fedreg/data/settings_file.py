"""Reading the table of `client_settings`, which has a row for each client that differs."""

from collections.abc import Collection
from pathlib import Path

import numpy as np

from fedreg.data import column_names
from fedreg.data.formats.csv import read_text
from fedreg.data.read_options import ReadOptions
from fedreg.data.tables.cells import Cells
from fedreg.data.tables.numerals import readings
from fedreg.data.tables.table import Table
from fedreg.errors import InputError
from fedreg.printing import some

CLIENT = "client"


class SettingsFile:
    """Its clients, and each other column's cells."""

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise InputError(
                f"client_settings={path} is no file. To deal values in turn, write epochs:1+2+5."
            )
        self._table: Table = read_text(path, ReadOptions(label_column=CLIENT, header="true"))
        self._cells, table = Cells(self._table, "auto", expects_thousands=False), self._table
        client = column_names.obvious(table.origin, column_names.CLIENTS, table.columns)
        self.columns = [name for name in table.columns if name not in (client, "")]
        self.header = f"{table.origin}, line 1"
        if not client or not self.columns:
            raise InputError(
                f"{self.header}: it needs a column {CLIENT}, and one for each option that differs. "
                f"It has {some(list(table.columns))}."
            )
        self._client = client

    def clients(self, known: Collection[str]) -> list[str]:
        """Return each row's client, which must be known, and listed once."""
        listed: list[str] = self._cells.ids(self._client).tolist()
        seen: set[str] = set()
        for row, id in enumerate(listed):
            if id in seen:
                raise self.fault(row, self._client, f"the client {id!r} is listed twice.")
            if id not in known:
                problem = f"there is no client {id!r}. The clients are {some(sorted(known))}."
                raise self.fault(row, self._client, problem)
            seen.add(id)
        return listed

    def cells(self, column: str) -> list[str | float]:
        """Return a column as numbers, among which any blank or word stays text."""
        texts: list[str] = self._cells.ids(column).tolist()
        is_number = [bool(readings(text)) for text in texts]
        if not any(is_number):
            return [*texts]
        table = self._table.take(np.array(is_number))
        values = Cells(table, "auto", expects_thousands=False).numbers(column)
        assert values is not None
        numbers = iter(values.tolist())
        return [next(numbers) if is_one else t for t, is_one in zip(texts, is_number, strict=True)]

    def fault(self, row: int, column: str, problem: str) -> InputError:
        """Return the error for one cell."""
        return self._table.fault(row, column, problem)
