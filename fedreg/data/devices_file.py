"""Reading the clients' speeds and rates from a table."""

import difflib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg.data import column_names
from fedreg.data.formats.csv import read_text
from fedreg.data.read_options import ReadOptions
from fedreg.data.tables.cells import Cells
from fedreg.data.tables.table import Table
from fedreg.errors import InputError
from fedreg.printing import some

CLIENT, SPEED, RATES = "client", "seconds_per_example", ("up_mbps", "down_mbps")
LAYOUT = f"It needs the columns {CLIENT} and {SPEED}, and may have {' and '.join(RATES)}."


def read_devices(path: Path, ids: Sequence[str]) -> dict[str, NDArray[Any]]:
    """Return each column for the clients `ids`. A rate that isn't given is infinite."""
    if not path.is_file():
        raise InputError(f"devices={path} is neither lognormal nor a file.")
    table = read_text(path, ReadOptions(label_column=SPEED, header="true"))
    headings = _headings(table)
    cells = Cells(table, "auto", expects_thousands=False)
    rows = _rows_of(table, headings[CLIENT], cells.ids(headings[CLIENT]).tolist(), ids)
    found = {name: np.full(len(ids), np.inf) for name in (SPEED, *RATES)}
    for name in (each for each in found if each in headings):
        values = cells.numbers(headings[name])
        assert values is not None
        is_bad = ~(values[rows] >= 0) if name == SPEED else values[rows] <= 0
        if is_bad.any():
            wanted = (
                "a number, at least 0" if name == SPEED else "above 0, or blank if it costs no time"
            )
            raise table.fault(rows[is_bad.argmax()], headings[name], f"it must be {wanted}.")
        found[name] = np.where(np.isnan(values[rows]), np.inf, values[rows])
    return found


def _headings(table: Table) -> dict[str, str]:
    """Find the columns. One that may be a misspelt rate is refused, as it would cost no time."""
    found = column_names.matched((SPEED, *RATES), table.columns)
    if client := column_names.obvious(table.origin, column_names.CLIENTS, table.columns):
        found[CLIENT] = client
    if missing := [name for name in (CLIENT, SPEED) if name not in found]:
        has = some(list(table.columns))
        raise InputError(f"{table.origin} has no column {missing[0]}, but {has}. {LAYOUT}")
    lacked = [column_names.key(name) for name in RATES if name not in found]
    for heading in (each for each in table.columns if each not in found.values()):
        key = column_names.key(heading)
        is_rate = key.startswith(("up", "down")) or "bps" in key or "bandwidth" in key
        if lacked and (is_rate or difflib.get_close_matches(key, lacked)):
            raise InputError(
                f"{table.origin} has the column {heading!r}, which isn't read. {LAYOUT}"
            )
    return found


def _rows_of(table: Table, heading: str, listed: list[str], ids: Sequence[str]) -> NDArray[Any]:
    """Return each client's row. Rows of other clients, such as held-out ones, are passed over."""
    rows: dict[str, int] = {}
    for row, id in enumerate(listed):
        if rows.setdefault(id, row) != row and id:
            raise table.fault(row, heading, f"the client {id!r} is listed twice.")
    if missing := [id for id in ids if id not in rows]:
        raise InputError(
            f"{table.origin} has no row for {len(missing):,} of the {len(ids):,} training clients: "
            f"{some(missing)}. It lists {some(listed)}."
        )
    return np.array([rows[id] for id in ids])
