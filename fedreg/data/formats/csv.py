"""CSV and other text tables, as people save them: with any separator, titles and gaps."""

import collections
import contextlib
import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fedreg.data.checked_open import reading, text_in
from fedreg.data.formats.csv_header import ROW_NAMES, Header, Row, find_header
from fedreg.data.read_options import ReadOptions
from fedreg.data.tables import numerals
from fedreg.data.tables.table import Source, Table, made_distinct
from fedreg.errors import InputError

SEPARATORS = ("\t", "::", ";", ",", "|")
HEAD = 30
"""The lines in which a separator, or a header, is looked for."""


def read_text(path: Path, options: ReadOptions, unheaded: Sequence[str] = ()) -> Table:
    """Read a table. Without a header, rows of numbers may take the names `unheaded`."""
    notes: list[str] = []
    with reading(path, "a text"):
        text = text_in(path, options.encoding, notes).encode()
        separator = _separator(list(itertools.islice(_lines(text), HEAD)), options)
        text = _with_plain_quotes(text, separator, options)
        head = list(itertools.islice(_rows(path, text, separator), HEAD))
        header = find_header(path, head, options, unheaded, notes)
        columns = _columns(path, text, separator, header)

    def rows_again(with_blank: bool) -> Iterator[Row]:
        again = text_in(path, options.encoding, []).encode()
        return _rows(path, _with_plain_quotes(again, separator, options), separator, with_blank)

    def where(row: int) -> str:
        # Only a message needs a row's line, so the file is read again for it.
        lines = (line for line, _ in rows_again(False) if line > header.line)
        return f"{path}, line {next(itertools.islice(lines, row, None))}"

    def gaps() -> int:
        is_filled = [any(cells) for line, cells in rows_again(True) if line > header.line]
        return int(np.sum(~np.trim_zeros(np.array(is_filled), "b")))

    named = _named(path, header, columns, options, notes)
    table = Table.of(str(path), named, Source(where, separator, gaps), notes)
    table = _without_repeated_headers(table, header, columns) if header.is_written else table
    if not table.rows:
        raise InputError(f"{path} has a header, but no rows.")
    if header.has_row_names:
        _require_row_names(table, len(header.names))
    return table


def _lines(text: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(text), "utf-8", newline="")


def _separator(head: list[str], options: ReadOptions) -> str:
    """Return the separator that cuts the most lines alike. A title or a cell may hold any."""
    unquoted = re.sub('"[^"]*"', "q", "".join(head))
    lines = [re.sub(" +", " ", line.strip(" ")) for line in unquoted.splitlines()]

    def evidence(separator: str) -> int:
        counts = collections.Counter(line.count(separator) for line in lines)
        # One in a line may be a decimal comma, so it counts for less.
        return max((alike * min(count, 2) for count, alike in counts.items()), default=0)

    if options.has_free_text:
        return max(_separators_beside_text(head, options), key=evidence)
    best = max(SEPARATORS, key=evidence)
    return " " if evidence(" ") > 2 * evidence(best) else best


def _separators_beside_text(head: list[str], options: ReadOptions) -> list[str]:
    """Sentences are full of commas, so only a header's marks count, or one that all lines have."""
    lines = [line.strip("\r\n") for line in head if line.strip()] or [""]
    headers = [line for line in lines if options.is_header(re.split("[\t:;,|]", line))]
    if not headers or options.header == "false":
        if found := [each for each in "\t;|" if all(each in line for line in lines)]:
            return found[:1]
        headers = lines
    return [each for each in SEPARATORS if each in re.sub('"[^"]*"', "", headers[0])] or ["\t"]


def _with_plain_quotes(text: bytes, separator: str, options: ReadOptions) -> bytes:
    """Where each line is a whole row of a TSV, a text may start with a mark that quotes no cell."""
    if not options.has_free_text or separator != "\t" or b'"' not in text:
        return text
    counts = {line.count(b"\t") for line in text.splitlines() if line.strip()}
    if len(counts) > 1 or counts == {0}:
        return text

    def quoted(cell: re.Match[bytes]) -> bytes:
        is_quoted = re.fullmatch(b'"([^"]|"")*+"', cell[0])
        return cell[0] if is_quoted else b'"' + cell[0].replace(b'"', b'""') + b'"'

    return re.sub(rb'(?<![^\t\r\n]) *"[^\t\r\n]*', quoted, text)


def _rows(path: Path, text: bytes, separator: str, with_blank: bool = False) -> Iterator[Row]:
    """Yield each row's line number and cells. An empty line is no row."""
    csv.field_size_limit(max(csv.field_size_limit(), min(len(text), 2**31 - 1)))
    reader = csv.reader(
        _lines(text.replace(b"::", b"\t") if separator == "::" else text),
        delimiter="\t" if separator == "::" else separator,
        skipinitialspace=separator != "\t",
        strict=True,
    )
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]) or (cells and with_blank):
                yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(
            f"{path}, line {reader.line_num}: {error}. Is a quotation mark unpaired?"
        ) from error


def _columns(path: Path, text: bytes, separator: str, header: Header) -> list[Any]:
    """Return the cells below the header, without blank rows."""
    start = sum(len(line.encode()) for line in itertools.islice(_lines(text), header.line))
    body, width = pa.py_buffer(text)[start:], len(header.names)
    if separator == "::":
        body = pa.py_buffer(text[start:].replace(b"::", b"\t"))
    delimiter = "\t" if separator == "::" else separator
    if separator != " " and (text.find(b'"', start) < 0 or _is_well_quoted(body, delimiter)):
        with contextlib.suppress(pa.ArrowInvalid):
            return _parsed(body, delimiter, width)
    # Arrow takes no aligned columns or uneven rows, and names no line at fault.
    even = io.StringIO()
    writer = csv.writer(even)
    for line, row in _rows(path, text, separator):
        if line > header.line:
            # A decimal comma between commas would otherwise shift a cell, or halve a number.
            if len(row) < width or any(row[width:]):
                raise InputError(
                    f"{path}, line {line}: {len(row)} cell(s), but {width} are expected. It "
                    f"starts with {row[0][:40]!r}."
                )
            writer.writerow(row[:width])
    return _parsed(pa.py_buffer(even.getvalue().encode() or b"\n"), ",", width)


def _is_well_quoted(body: Any, delimiter: str) -> bool:
    """Arrow would let an unpaired quotation mark swallow the rows after it."""
    cell = f'(?:"(?:[^"]|"")*"|[^"{delimiter}\r\n]*)'
    whole = pa.array([body.to_pybytes()], pa.large_binary())
    return bool(pc.match_substring_regex(whole, f"^(?:{cell}[{delimiter}\r\n])*{cell}$")[0].as_py())


def _parsed(body: Any, delimiter: str, width: int) -> list[Any]:
    names = list(map(str, range(width)))
    table = pyarrow.csv.read_csv(
        pa.BufferReader(body),
        # A block has room for many rows however wide they are, or the work would be quadratic.
        pyarrow.csv.ReadOptions(column_names=names, block_size=min(1 << 30, 4096 * (width + 1000))),
        pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=True),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    columns = table.columns
    del table
    is_blank = np.ones(len(columns[0]), bool)
    for place, column in enumerate(columns):
        columns[place] = pc.utf8_trim_whitespace(column)
        if is_blank.any():
            is_blank &= np.asarray(pc.equal(columns[place], ""))
    return [column.filter(~is_blank) for column in columns] if is_blank.any() else columns


def _named(
    path: Path, header: Header, cells: list[Any], options: ReadOptions, notes: list[str]
) -> dict[str, Any]:
    def is_empty(column: Any) -> bool:
        return not pc.any(pc.not_equal(column, "")).as_py()

    names: list[str] = []
    columns = []
    for place, (name, column) in enumerate(zip(header.names, cells, strict=True)):
        if name or not is_empty(column):
            if names and not name:
                raise InputError(f"{path}: column {place + 1} has values, but no name.")
            names.append(" ".join(name.split()) or ROW_NAMES)
            columns.append(column)
    while not header.is_written and is_empty(columns[-1]):  # Each line ends in a separator.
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
    kept = np.ones(table.rows, bool)
    for row in rows:
        found = [column[row].as_py().lower() for column in columns]
        if found != names and sorted(found) == sorted(names):
            raise InputError(
                f"{table.where(row)} repeats the header in another order, so the columns below it "
                "differ. Put the parts in files of their own, in one folder."
            )
        kept[row] = found != names
    if kept.all():
        return table
    table.notes.append(
        f"Skipped: {(~kept).sum():,} line(s) of {table.origin} that repeat its header."
    )
    return table.take(kept)


def _require_row_names(table: Table, width: int) -> None:
    """R's row names all differ, and are no fractions. Otherwise the header lacks another name."""
    names = table.columns[ROW_NAMES]
    is_fraction = pc.match_substring_regex(names, r"^[-+]?\d*[.,]\d+$")
    if pc.count_distinct(names).as_py() < table.rows or pc.all(is_fraction).as_py():
        raise InputError(
            f"{table.where(0)}: {width} cell(s), but the header has {width - 1}. Give every column "
            "a name."
        )
