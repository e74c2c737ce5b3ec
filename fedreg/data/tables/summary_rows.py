"""Rows of totals and averages, which a sheet has among its examples."""

import contextlib
import functools
import math
import statistics
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fedreg.data import column_names
from fedreg.data.read_options import ReadOptions
from fedreg.data.tables import numerals
from fedreg.data.tables.cells import Cells
from fedreg.data.tables.table import Table
from fedreg.errors import InputError

TOTALS = ("total", "totals", "grandtotal", "subtotal", "sum")
ALSO_CATEGORIES = ("all", "mean", "average")
MOST_COLUMNS, LAST_ROWS, FEWEST_TERMS = 50, 4, 5
ROUNDING = 1e-3
"""By this share a total may differ from the sum of the cells, since a sheet shows them rounded."""
_is_near = functools.partial(math.isclose, rel_tol=ROUNDING)


def without_summary_rows(table: Table, options: ReadOptions) -> Table:
    """Refuse rows such as totals, or drop them, as `summary_row` says."""
    if options.summary_row == "keep":
        return table
    rows, name = _by_sums(table, options) or _by_words(table, options) or ([], "")
    if not rows:
        return table
    more = f", as do {len(rows) - 1:,} more" * (len(rows) > 1)
    if options.summary_row == "drop" and table.rows > len(rows):
        table.notes.append(f"Left out: {table.where(rows[0])}, which looks like a summary{more}.")
        return table.take(~np.isin(np.arange(table.rows), rows))
    raise table.fault(
        rows[0],
        name,
        f"{table.columns[name][rows[0]].as_py()!r} looks like a summary row{more}. Set "
        "summary_row=drop to leave such rows out, or summary_row=keep if they are examples.",
    )


def _by_words(table: Table, options: ReadOptions) -> tuple[list[int], str] | None:
    """Return the last rows, as far as their first cells give them away, and the column of those."""
    rest, found = table, None
    while rest.rows > max(0, table.rows - LAST_ROWS) and (name := _summary_column(rest, options)):
        rest, found = rest.take(np.arange(rest.rows) < rest.rows - 1), name
    return (list(range(rest.rows, table.rows)), found) if found else None


def _summary_column(table: Table, options: ReadOptions) -> str | None:
    """Return the column whose last cell gives a summary row away."""
    for name, column in table.columns.items():
        last, is_id = column[-1].as_py(), column_names.is_id(name)
        word = column_names.key(last)
        is_suspect = word in (*TOTALS, *ALSO_CATEGORIES) if last else is_id
        if is_suspect and column.index(last).as_py() == table.rows - 1:
            is_among_numbers = numerals.is_number(column[0].as_py())
            if word in TOTALS or is_id or is_among_numbers or _sums_up(table, word, options):
                return name
        if last:
            break
    return None


def _sums_up(table: Table, word: str, options: ReadOptions) -> bool:
    """Return whether every number in the last row sums up those above it, as `word` says."""
    cells, fits = Cells(table, options.decimal), []
    for name in list(table.columns)[:MOST_COLUMNS]:
        with contextlib.suppress(InputError):
            is_number = numerals.is_number(table.columns[name][-1].as_py())
            values = cells.numbers(name) if is_number else None
            if values is not None and len(above := values[:-1][~np.isnan(values[:-1])]) > 1:
                summaries = [above.mean(), above.sum()] if word == "all" else [above.mean()]
                fits.append(np.abs(values[-1] - summaries).min() <= above.std() / 10)
    return bool(fits) and all(fits)


def _by_sums(table: Table, options: ReadOptions) -> tuple[list[int], str] | None:
    """Return the rows that add up the others, whatever they are called, and a column that shows it.

    A row below the last total counts too, if it has a blank or holds the mean.
    """
    cells = functools.cache(lambda: Cells(table, options.decimal))
    for name in _largest_at_ends(table):
        with contextlib.suppress(InputError):
            values = cells().numbers(name, required=False)
            if values is None:
                continue
            for end in range(table.rows, table.rows - LAST_ROWS, -1):
                if rows := _totals(np.nan_to_num(values[:end])):
                    mean = np.nanmean(np.delete(values[:end], rows))
                    return rows + [
                        row
                        for row in range(end, table.rows)
                        if np.isclose(values[row], mean, 10 * ROUNDING)
                        or not all(each[row].as_py() for each in table.columns.values())
                    ], name
    return None


def _largest_at_ends(table: Table) -> list[str]:
    """Return a few columns whose first or last numbers stand out. Reading all would be slow."""
    if table.rows <= FEWEST_TERMS:
        return []
    rows, ratios = pa.array([*range(table.rows - LAST_ROWS, table.rows), *range(FEWEST_TERMS)]), {}
    for name, column in list(table.columns.items())[:MOST_COLUMNS]:
        values = list(map(_roughly, column.take(rows).to_pylist()))
        if (largest := max(values[: LAST_ROWS + 1])) > 0:
            ratios[name] = largest / statistics.median_low(each for each in values if each > 0)
    return [name for name in sorted(ratios, key=lambda n: -ratios[n])[:3] if ratios[name] > 1.5]


def _roughly(cell: str) -> float:
    with contextlib.suppress(ValueError):
        return value if math.isfinite(value := float(cell)) else 0
    return min(numerals.readings(cell).values(), default=0)


def _totals(values: NDArray[Any]) -> list[int]:
    """Return the places of a total or of subtotals, which stand below their terms or above."""
    if (values < 0).any():  # Terms of both signs add up to one of them by chance.
        return []
    places = np.arange(len(values))
    grand = [n for n in (0, places[-1]) if _is_near(3 * values[n], values.sum())][:1]
    for rest in (places, np.delete(places, grand))[: 1 + len(grand)]:
        for order in (rest, rest[::-1]):
            found = order[_ends_of_blocks(values[order])]
            terms = np.count_nonzero(values[order]) - len(found)
            if len(found) and terms >= max(FEWEST_TERMS, 2 * len(found)):
                return sorted({*found.tolist(), *np.setdiff1d(places, rest).tolist()})
    return []


def _ends_of_blocks(values: NDArray[Any]) -> list[int]:
    """Return where the blocks end, if all values lie in blocks that each end in their sum."""
    before, ends, end = np.cumsum(values) - values, [], len(values) - 1
    while end >= 0:
        start = int(np.searchsorted(before, before[end] - (1 + ROUNDING) * values[end]))
        if not values[end] or not _is_near(before[end] - before[start], values[end]):
            return []
        ends.append(end)
        end = start - 1
    return ends
