"""CSV and other text tables, as people save them: in any common encoding, with titles and gaps."""

import array
import codecs
import collections
import contextlib
import csv
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedreg.data import column_names
from fedreg.data.checked_open import reading, require_size
from fedreg.data.tables.numerals import is_number
from fedreg.data.tables.table import Table, require_distinct
from fedreg.errors import InputError

SEPARATORS = ("\t", "::", ";", ",", "|")
HEAD = 30
"""The lines in which a separator, or a header, is looked for."""
_BINARY = {
    b"PK\3\4": "a zip, NPZ or Excel",
    b"\xd0\xcf\x11\xe0": "an Excel",
    b"\x1f\x8b": "a gzip",
    b"\x93NUMPY": "an NPY",
}


def _rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Yield each row that isn't blank: its line number, and its cells."""
    with reading(path, "a text"):
        require_size(path, path.stat().st_size)
        with path.open(encoding=_encoding(path), newline="") as file:
            head = list(itertools.islice(file, HEAD))
            separator = _separator(head)
            reader = csv.reader(
                _single(itertools.chain(head, file), separator),
                delimiter="\t" if separator == "::" else separator,
                skipinitialspace=separator != "\t",
                strict=True,
            )
            try:
                for row in reader:
                    if row and (row[0].strip() or "".join(row).strip()):
                        yield reader.line_num, row
            except csv.Error as error:
                raise InputError(
                    f"{path}, line {reader.line_num}: {error}. Is a quotation mark unpaired?"
                ) from error


def _has_semicolons(path: Path) -> bool:
    """Return whether a table's separator is the one that goes with decimal commas."""
    with reading(path, "a text"), path.open(encoding=_encoding(path), newline="") as file:
        return _separator(list(itertools.islice(file, HEAD))) == ";"


def _encoding(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(4096)
        for magic, format in _BINARY.items():
            if start.startswith(magic):
                raise InputError(
                    f"{path} is {format} file, but a text table is needed. Save it as plain CSV."
                )
        if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            return "utf-16"
        if start.count(0) > len(start) / 3:
            return "utf-16-le" if start[0] else "utf-16-be"
        if 0 in start:
            raise ValueError("it holds binary data.")
        for encoding in ("utf-8-sig", "cp1252"):
            file.seek(0)
            with contextlib.suppress(UnicodeDecodeError):
                for _ in codecs.iterdecode(iter(lambda: file.read(1 << 20), b""), encoding):
                    pass
                return encoding
    return "latin-1"


def _separator(head: list[str]) -> str:
    """Return the separator that cuts the most lines alike. A title or a cell may hold any."""
    unquoted = re.sub('"[^"]*"', "q", "".join(head))
    lines = [re.sub(" +", " ", line.strip(" ")) for line in unquoted.splitlines()]

    def evidence(separator: str) -> int:
        counts = collections.Counter(line.count(separator) for line in lines)
        # One in a line may be a decimal comma, so it counts for less.
        return max((alike * min(count, 2) for count, alike in counts.items()), default=0)

    best = max(SEPARATORS, key=evidence)
    return " " if evidence(" ") > 2 * evidence(best) else best


def _single(lines: Iterable[str], separator: str) -> Iterable[str]:
    return (line.replace("::", "\t") for line in lines) if separator == "::" else lines


TOTALS = ("total", "totals", "grandtotal", "subtotal", "all", "sum", "mean", "average")
ROW_NUMBERS = "Unnamed: 0 (blank)"
BLOCK_CELLS = 1 << 16
BLOCKS_A_CHUNK = 64
_Row = tuple[int, list[str]]


def read_text(
    path: Path, is_header: Callable[[Sequence[str]], bool], unheaded: Sequence[str] = ()
) -> Table:
    """Read a table. Without a header, rows of numbers may take the names `unheaded`."""
    rows = _rows(path)
    notes = []
    head = [(n, [c.strip() for c in cells]) for n, cells in itertools.islice(rows, HEAD)]
    if not head:
        raise InputError(f"{path} is empty.")
    index = _header_of(head, is_header)
    line, names = head[index]
    names = names[: _extent(names)]
    if index:
        notes.append(f"The table in {path} starts at line {line}; what is above it is unused.")
    if is_header(names) or not any(map(is_number, names)):
        index += 1
    elif len(unheaded) - 1 <= len(names) <= len(unheaded) and all(map(is_number, names)):
        names = list(unheaded[: len(names)])
        notes.append(f"{path} has no header: its columns are read as {', '.join(names)}.")
    elif 2 * sum(map(is_number, names)) >= len(names):
        raise InputError(
            f"{path}, line {line}: a header is needed, with a name for each column, but the line "
            f"has: {', '.join(names)[:100]}"
        )
    else:
        index += 1
    cells, lines = _columns(path, itertools.chain(head[index:], rows), len(names))
    if not lines:
        raise InputError(f"{path} has a header, but no rows.")
    columns = _named(path, names, cells)
    table = Table(str(path), columns, lambda row: f"{path}, line {lines[row]}", notes)
    table.has_semicolons = _has_semicolons(path)
    _refuse_totals(table)
    return table


def _extent(cells: Sequence[str]) -> int:
    return max((place for place, cell in enumerate(cells, 1) if cell.strip()), default=0)


def _header_of(head: Sequence[_Row], is_header: Callable[[Sequence[str]], bool]) -> int:
    """Return the first row that is as full as the data's, unless a surer one follows it."""
    filled = [sum(map(bool, cells)) for _, cells in head]
    # Counted from the end, so that in a tie the data outweighs the titles above it.
    ((usual, _),) = collections.Counter(reversed(filled)).most_common(1)
    full = [i for i, (_, cells) in enumerate(head) if filled[i] + (not cells[0]) >= usual]
    if usual > 2:  # A short header is then an error at the next line, and never passed over.
        full = sorted(
            {*full, *(i for i in range(full[0]) if filled[i] > 1 and is_header(head[i][1]))}
        )
    for index in full[:4]:
        cells = head[index][1]
        if is_header(cells) and (index == full[0] or not any(map(is_number, cells))):
            return index
    return full[0]


def _columns(path: Path, rows: Iterator[_Row], width: int) -> tuple[list[Any], Sequence[int]]:
    chunks: list[list[Any]] = [[] for _ in range(width)]
    lines, block_rows = array.array("q"), max(200, BLOCK_CELLS // width)
    while True:
        cells: list[str] = []
        for line, row in itertools.islice(rows, block_rows):
            if len(row) != width:
                # A decimal comma between commas would otherwise shift a cell, or halve a number.
                if len(row) < width or _extent(row) > width:
                    raise InputError(
                        f"{path}, line {line}: {len(row)} cell(s), but {width} are expected. It "
                        f"starts with {row[0][:40]!r}."
                    )
                row = row[:width]
            cells += row
            lines.append(line)
        if not cells:
            return [pa.chunked_array(each, pa.string()) for each in chunks], lines
        block = pc.utf8_trim_whitespace(pa.array(cells, pa.string()))
        starts = np.arange(0, len(cells), width)
        for place, column in enumerate(chunks):
            column.append(block.take(starts + place))
            # Small chunks have slack, and when a column is let go their memory isn't given back.
            if len(lines) % (block_rows * BLOCKS_A_CHUNK) == 0:
                column[-BLOCKS_A_CHUNK:] = [pa.concat_arrays(column[-BLOCKS_A_CHUNK:])]


def _named(path: Path, names: Sequence[str], cells: Sequence[Any]) -> dict[str, Any]:
    columns = []
    for place, (name, column) in enumerate(zip(names, cells, strict=True)):
        if name:
            columns.append((" ".join(name.split()), column))
        elif pc.any(pc.not_equal(column, "")).as_py():
            if columns:
                raise InputError(f"{path}: column {place + 1} has values, but no name.")
            columns.append((ROW_NUMBERS, column))
    require_distinct(str(path), [name for name, _ in columns])
    return dict(columns)


def _refuse_totals(table: Table) -> None:
    for name, column in table.columns.items():
        last = column[-1].as_py()
        is_suspect = column_names.key(last) in TOTALS if last else column_names.is_id(name)
        if is_suspect and pc.index(column, last).as_py() == table.rows - 1:
            raise table.fault(
                table.rows - 1, name, f"{last!r} looks like a summary row. Delete it."
            )
        if last:
            return
