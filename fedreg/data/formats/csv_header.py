"""Where a text table starts, and whether its first row names the columns."""

import collections
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

from fedreg.data import column_names
from fedreg.data.read_options import ReadOptions
from fedreg.data.tables.numerals import MISSING, NO_NUMBERS, is_number
from fedreg.errors import InputError

ROW_NAMES = "Unnamed: 0 (blank)"
Row: TypeAlias = tuple[int, list[str]]
"""A row's last line, and its cells."""


class Header(NamedTuple):
    """The names of a table's columns, some of which may be blank."""

    names: list[str]
    line: int
    """The data is below this line."""
    is_written: bool = True
    has_row_names: bool = False


class NoHeader(InputError):
    """A table starts with data, where a header is expected."""


def find_header(
    path: Path, head: Sequence[Row], options: ReadOptions, unheaded: Sequence[str], notes: list[str]
) -> Header:
    """Return the header of the table whose first rows are `head`."""
    if not head:
        raise InputError(f"{path} is empty.")
    if options.header == "false":
        index = _start_of_data([cells for _, cells in head])
    else:
        index = _start(head, options, allows_row_names=not unheaded)
    (line, first), below = head[index], [cells for _, cells in head[index + 1 :]]
    if index:
        notes.append(f"The table in {path} starts at line {line}; what is above it is unused.")
    if first[0] == "#" and {len(row) for row in below} == {len(first) - 1}:
        first = first[1:]  # As numpy.savetxt writes it.
    if options.header == "auto" and not unheaded and _numbers_columns(first):
        notes.append(
            f"{path}, line {line} is taken for the header. If it is data, set header=false."
        )
        return Header(first, line)
    names, above = first[: _extent(first)], head[index - 1][0] if index else 0
    is_data = options.header == "false" or (
        options.header == "auto" and _is_data(names, below, options)
    )
    if not is_data:
        is_one_short = {len(row) for row in below} == {len(names) + 1} == {len(first) + 1}
        if is_one_short and any(row[-1] for row in below):
            notes.append(f"The first column of {path} has no heading, so it names the rows.")
            return Header(["", *names], line, has_row_names=True)
        return Header(names + [""] * (min(map(len, below), default=0) - len(names)), line)
    is_layout = options.header == "false" or all(map(is_number, names))
    if len(unheaded) - 1 <= len(names) <= len(unheaded) and is_layout:
        names = list(unheaded[: len(names)])
        notes.append(f"{path} has no header: its columns are read as {', '.join(names)}.")
        return Header(names + [""] * (len(first) - len(names)), above, is_written=False)
    if options.header == "false":
        if not any(map(is_number, names)) and _words_over_numbers(names, below):
            raise InputError(
                f"header=false, but {path}, line {line} has words above numbers, as a header has: "
                f"{', '.join(names)[:100]}. Set header=true."
            )
        return Header(list(map(str, range(len(first)))), above, is_written=False)
    label = "" if unheaded else ", and label_column to last or to its number, counted from 0"
    has_gaps = any(cell.lower() in MISSING for _, row in head for cell in row[: len(names)])
    gaps = " Its missing values need missing=mean or missing=drop." * (has_gaps and not unheaded)
    raise NoHeader(
        f"{path}, line {line} looks like data, but a header is needed: {', '.join(names)[:100]}. "
        f"If the file has none, set header=false{label}.{gaps} "
        "If this is its header, set header=true."
    )


def _start(head: Sequence[Row], options: ReadOptions, allows_row_names: bool) -> int:
    """Return the first row that is as full as the data's, unless a surer one is near it."""
    rows = [cells for _, cells in head]
    filled = [sum(map(bool, cells)) for cells in rows]
    usual = _usual(filled)
    full = [n for n, cells in enumerate(rows) if filled[n] + (not cells[0]) >= usual]
    first = full[0]
    if usual > 2:  # A short header is then an error at the next line, and never passed over.
        full[:0] = [n for n in range(first) if filled[n] > 1 and options.is_header(rows[n])]
    yeses = sum(cells.count("y") for cells in set(map(tuple, rows)))  # A label is named once.
    for index in full[:4]:
        cells = rows[index]
        is_sure = index == full[0] or not any(map(is_number, cells))
        if is_sure and options.is_header([cell for cell in cells if cell != "y" or yeses < 2]):
            return index
    is_one_short = first and filled[first - 1] == len(rows[first]) - 1 > 1
    if allows_row_names and is_one_short and any(map(is_number, rows[first])):
        return first - 1
    return full[0]


def _start_of_data(rows: Sequence[list[str]]) -> int:
    """Return the first row that is no title. A spreadsheet pads a title to the data's length."""
    usual, is_wide = _usual(list(map(len, rows))), _usual(list(map(_extent, rows))) > 2
    for index, row in enumerate(rows):
        if _is_numeric(row[:2]) or (len(row) == usual and not (is_wide and _extent(row) == 1)):
            return index
    return 0


def _numbers_columns(first: list[str]) -> bool:
    """Return whether a row is the header that pandas writes for columns without names."""
    names = first if first[0] else first[1:]
    return len(first) > 3 and names == list(map(str, range(len(names))))


def _is_data(first: list[str], below: list[list[str]], options: ReadOptions) -> bool:
    """Return whether the first row is like those below it, and so is no header."""
    numbers = sum(map(is_number, first))
    counting = [list(map(str, range(start, start + len(first)))) for start in (0, 1)]
    if first in counting and options.is_header(first):
        return False
    others = [row for row in below if row[: len(first)] != first or numbers]
    unique = [c for n, c in enumerate(first) if all(row[n : n + 1] != [c] for row in others)]
    if options.is_header([c for c in unique if not (c.isdecimal() and int(c) < len(first))]):
        return False
    if _words_over_numbers(first, others):
        return 2 * numbers >= len(first)
    has_name = any(column_names.key(cell) in tier for tier in column_names.TEXTS for cell in unique)
    return numbers > 0 or 2 * len(unique) + has_name <= len(first)


def _words_over_numbers(first: list[str], below: list[list[str]]) -> bool:
    return any(
        _is_numeric([row[place] for row in below if place < len(row)])
        for place, cell in enumerate(first)
        if cell.lower() not in NO_NUMBERS and not is_number(cell)
    )


def _is_numeric(cells: Sequence[str]) -> bool:
    given = [cell for cell in cells if cell.lower() not in MISSING]
    return 2 * sum(map(is_number, given)) > len(given)


def _usual(counts: Sequence[int]) -> int:
    # Counted from the end, so that in a tie the data outweighs the titles above it.
    return collections.Counter(reversed(counts)).most_common(1)[0][0]


def _extent(cells: Sequence[str]) -> int:
    return max((place for place, cell in enumerate(cells, 1) if cell), default=0)
