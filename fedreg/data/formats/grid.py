"""From the cells of a text or of a sheet to a table with named columns."""

import collections
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fedreg.data import column_names
from fedreg.data.formats.csv_header import ROW_NAMES, Header, Row
from fedreg.data.formats.header_lines import whole_header
from fedreg.data.read_options import ReadOptions
from fedreg.data.tables import numerals
from fedreg.data.tables.table import Source, Table, made_distinct
from fedreg.errors import InputError, Question
from fedreg.printing import some

HEAD = 30
"""The lines in which a separator, or a header, is looked for."""
FEWEST_BLANKS = 3
_FRACTION = r"^[-+]?\d*[.,]\d+$"


def table_of_cells(
    path: Path,
    head: Sequence[Row],
    header: Header,
    cells: list[Any],
    rows_again: Callable[[bool], Iterator[Row]],
    options: ReadOptions,
    notes: list[str],
    separator: str = "",
) -> Table:
    """Return the table of the `cells` below a header. `rows_again` may include the blank rows."""
    header, cells = whole_header(path, head, header, _without_blank_rows(cells), options, notes)

    def where(row: int) -> str:
        # Only a message needs a row's line, so the file is read again for it.
        lines = (line for line, _ in rows_again(False) if line > header.line)
        return f"{path}, line {next(itertools.islice(lines, row, None))}"

    def gaps() -> int:
        is_filled = [any(cells) for line, cells in rows_again(True) if line > header.line]
        return int(np.sum(~np.trim_zeros(np.array(is_filled), "b")))

    width = _width(header.names, cells)
    named = _named(path, header, cells[:width], options, notes)
    table = Table.of(str(path), named, Source(where, separator, gaps, header.is_written), notes)
    table = _without_repeated_headers(table, header, cells) if header.is_written else table
    if not all(map(_is_empty, cells[width:])):
        table = _without_spill(table, cells[width - 1 :], width)
    if not table.rows:
        raise InputError(f"{path} has a header, but no rows.")
    table = table if options.has_free_text else _without_footnotes(table)
    if header.has_row_names:
        _require_row_names(table, len(header.names))
    return _filled_down(table, options, is_sheet=not separator)


def _filled_down(table: Table, options: ReadOptions, is_sheet: bool) -> Table:
    """Of some merged cells, only the top one has the value. They look like missing ones."""
    if not (given := options.fill_down):
        return table
    names = [] if given == "auto" else [given, *given.split("+")]
    named = column_names.matched(names, table.columns).values()
    if not named and (merged := _merged(table, is_sheet)):
        answer = "+".join(map(column_names.spelt, merged))
        raise Question(
            f"{table.origin}: in {some(merged)}, blanks follow the values, as merged cells give.",
            {
                "a blank repeats the value above it": f"fill_down={answer}",
                "those values are missing": "fill_down=none",
            },
        )
    for name in named:
        filled = np.arange(table.rows) * _is_filled(table.columns[name])
        table.columns[name] = table.columns[name].take(np.maximum.accumulate(filled))
    return table


def _merged(table: Table, is_sheet: bool) -> list[str]:
    """Return the columns with blanks between names that change, and any that are blank alike."""
    patterns = []
    for place, (name, column) in enumerate(table.columns.items()):
        is_key = is_sheet or not place or column_names.is_id(name) or column_names.has_role(name)
        if not (is_key and column[0].as_py()):
            continue
        is_filled = _is_filled(column)
        if (~is_filled).sum() >= max(FEWEST_BLANKS, table.rows / 5):
            values = column.filter(is_filled)
            is_measured = pc.any(pc.match_substring_regex(values, _FRACTION)).as_py()
            if not is_measured and not pc.any(pc.equal(values[1:], values[:-1])).as_py():
                patterns.append(is_filled)
    return [
        name
        for name, column in table.columns.items()
        if any(np.array_equal(_is_filled(column), each) for each in patterns)
    ]


def _is_filled(column: Any) -> NDArray[Any]:
    return np.asarray(pc.not_equal(column, ""))


def _without_blank_rows(columns: list[Any]) -> list[Any]:
    is_blank = np.ones(len(columns[0]), bool)
    for place, column in enumerate(columns):
        columns[place] = pc.utf8_trim_whitespace(column)
        if is_blank.any():
            is_blank &= np.asarray(pc.equal(columns[place], ""))
    return [column.filter(~is_blank) for column in columns] if is_blank.any() else columns


def _is_empty(column: Any) -> bool:
    return not pc.any(pc.not_equal(column, "")).as_py()


def _width(names: Sequence[str], cells: list[Any]) -> int:
    """Return where the table ends: at its last name, or at a gap before a small box of remarks."""
    top = min(len(cells[0]) // 3, 10)
    for place in range(2, len(names)) if top else ():
        is_gap = not names[place] and _is_empty(cells[place])
        if is_gap and all(_is_empty(column[top:]) for column in cells[place:]):
            names = names[:place]
            break
    return max((place for place, name in enumerate(names, 1) if name), default=len(cells))


def _without_footnotes(table: Table) -> Table:
    """Pass over last rows that have nothing but some words in the first column."""
    (first, *others), end = table.columns.values(), table.rows
    if len(others) < 2:
        return table
    while end > 1 and not any(column[end - 1].as_py() for column in others):
        if not re.search(r"[^\W\d]\S* +\S", first[end - 1].as_py()):
            break
        end -= 1
    if end == table.rows:
        return table
    table.notes.append(f"Unused: the remarks from {table.where(end)} on.")
    return table.take(np.arange(table.rows) < end)


def _without_spill(table: Table, cells: list[Any], width: int) -> Table:
    """Pass over remarks and ends of texts after the last named column, which `cells` start with.

    A value like that column's is no remark. It shows that the row's cells have moved to the right.
    """
    last, *spill = (column.take(table.position) for column in cells)
    is_filled = np.array([_is_filled(column) for column in spill])
    if 2 * is_filled.sum(axis=1).max() > table.rows:
        place = width + 1 + is_filled.sum(axis=1).argmax()
        raise InputError(f"{table.origin}: column {place} has values, but no name. Give it one.")
    usual = last.filter(~is_filled[0]).to_pylist()
    values = set(usual) if 2 * len(set(usual)) <= len(usual) else set()
    is_numeric = 2 * sum(map(numerals.is_number, usual[:HEAD])) > len(usual[:HEAD])
    for row in np.flatnonzero(is_filled[0]):
        cell = spill[np.append(is_filled[:, row], False).argmin() - 1][row].as_py()
        if cell in values or (is_numeric and numerals.is_number(cell)):
            raise InputError(
                f"{table.where(row)} has {cell[:40]!r} after the last named column, so its cells "
                "seem to have moved. Correct the line, or give that column a name."
            )
    table.notes.append(
        f"Unused: what {is_filled.any(axis=0).sum():,} row(s) of {table.origin} have after the "
        "last named column."
    )
    is_row = np.any([_is_filled(each) for each in table.columns.values()], axis=0)
    return table.take(is_row)


def _named(
    path: Path, header: Header, cells: list[Any], options: ReadOptions, notes: list[str]
) -> dict[str, Any]:
    names: list[str] = []
    columns = []
    for place, (name, column) in enumerate(zip(header.names, cells, strict=False)):
        if name or not _is_empty(column):
            if names and not name:
                raise InputError(
                    f"{path}: column {place + 1} has values, but no name. Give it one."
                )
            names.append(" ".join(name.split()) or ROW_NAMES)
            columns.append(column)
    while not header.is_written and _is_empty(columns[-1]):  # Each line ends in a separator.
        del names[-1], columns[-1]
    if not header.is_written and len(columns) < len(cells):
        notes.append(f"Every line of {path} ends in a blank, so its last column is {names[-1]}.")
    for name, count in collections.Counter(names).items():
        if count > 1 and options.is_header([name]):
            raise InputError(f"{path} has two columns named {name!r}. Rename one.")
    return dict(zip(made_distinct(str(path), names, notes), columns, strict=True))


def _without_repeated_headers(table: Table, header: Header, cells: list[Any]) -> Table:
    """Files that were joined have each one's header."""
    names = [name.lower() for name in header.names if name]
    columns = [column for name, column in zip(header.names, cells, strict=True) if name]
    if all(map(numerals.is_number, names)):
        return table
    rows = np.arange(table.rows)
    for column in columns[:3]:
        rows = rows[np.asarray(pc.is_in(pc.utf8_lower(column.take(rows)), pa.array(names)))]
    is_data = np.ones(table.rows, bool)
    for row in rows:
        cells = [column[row].as_py().lower() for column in columns]
        if cells != names and sorted(cells) == sorted(names):
            raise InputError(
                f"{table.where(row)} repeats the header in another order, so the columns below it "
                "differ. Put the parts in files of their own, in one folder."
            )
        is_data[row] = cells != names
    if is_data.all():
        return table
    table.notes.append(
        f"Skipped: {(~is_data).sum():,} line(s) of {table.origin} that repeat its header."
    )
    return table.take(is_data)


def _require_row_names(table: Table, width: int) -> None:
    """R's row names all differ, and are no fractions. Otherwise the header lacks another name."""
    names = table.columns[ROW_NAMES]
    is_fraction = pc.match_substring_regex(names, _FRACTION)
    if pc.count_distinct(names).as_py() < table.rows or pc.all(is_fraction).as_py():
        raise InputError(
            f"{table.where(0)}: {width} cell(s), but the header has {width - 1}. Give every column "
            "a name."
        )
