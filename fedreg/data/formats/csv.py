"""CSV and other text tables, as people save them: with any separator, titles and gaps."""

import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fedreg.data.checked_open import reading, text_in
from fedreg.data.formats.csv_header import Header, Row, find_header
from fedreg.data.formats.grid import HEAD, table_of_cells
from fedreg.data.read_options import ReadOptions
from fedreg.data.tables.table import Table
from fedreg.errors import InputError, Question

SEPARATORS = {
    "tab": "\t",
    "colons": "::",
    "semicolon": ";",
    "comma": ",",
    "pipe": "|",
    "space": " ",
}
SAMPLE = 1024
"""Sniffing is slow, so it gets only two more lines than fit in so many characters."""
_QUOTED = '"(?:[^"]|"")*"'


def read_text(path: Path, options: ReadOptions, unheaded: Sequence[str] = ()) -> Table:
    """Read a table. Without a header, rows of numbers may take the names `unheaded`."""
    notes: list[str] = []
    with reading(path, "a text"):
        text = text_in(path, options.encoding, notes).encode()
        separator = _separator(path, text, options)
        text, delimiter = _regular(text, separator, options)
        head = list(itertools.islice(_rows(path, text, delimiter), HEAD))
        header = find_header(path, head, options, unheaded, notes)
        columns = _columns(path, text, delimiter, header)

    def rows_again(with_blank: bool) -> Iterator[Row]:
        again = text_in(path, options.encoding, []).encode()
        return _rows(path, *_regular(again, separator, options), with_blank)

    return table_of_cells(path, head, header, columns, rows_again, options, notes, separator)


def _lines(text: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(text), "utf-8", newline="")


def _separator(path: Path, text: bytes, options: ReadOptions) -> str:
    """Return the separator that the options name, or else the one that CleverCSV finds."""
    if options.separator != "auto":
        named = SEPARATORS.get(options.separator, options.separator.replace("\\t", "\t"))
        if not re.fullmatch(r"::|[\t -!#-~]", named):
            raise InputError(
                f"separator={named} is neither one ASCII sign nor one of: {', '.join(SEPARATORS)}."
            )
        return named
    lines = [line for line in itertools.islice(_lines(text), HEAD) if line.strip()]
    marks = _candidates(lines, options)
    if len(marks) < 2:
        return marks[0] if marks else "\t"
    import clevercsv  # It is slow to import, and most tables leave it nothing to choose.

    count = 2 + sum(end < SAMPLE for end in itertools.accumulate(map(len, lines)))
    sample = "".join(lines[:count]).replace("\0", "")  # Its parser refuses a NUL.
    dialect = clevercsv.Detector().detect(sample, [mark[0] for mark in marks])
    separator = dialect and next((m for m in marks if m[0] == dialect.delimiter), "\t")
    # Without a header, a wrong cut would show in nothing. The last lines are below any title.
    if not separator or any(m in marks and m != separator for m in _in_every_line(lines[-10:])):
        answers = {
            f"it is {m!r}": f"separator={name}" for name, m in SEPARATORS.items() if m in marks
        }
        raise Question(f"{path}: what separates the columns?", answers)
    return separator


def _candidates(lines: list[str], options: ReadOptions) -> list[str]:
    """Return the marks that may separate. A cell may hold any, so a header's outweigh the rest."""

    def marks_in(text: str, with_space: bool = False) -> list[str]:
        unquoted = re.sub(_QUOTED, "", text)
        return [m for m in SEPARATORS.values() if m in unquoted and (with_space or m != " ")]

    searched = () if options.header == "false" else lines
    headers = (line for line in searched if options.is_header(re.split("[\t:;,|]", line)))
    if options.has_free_text:
        if header := next(headers, None):
            return marks_in(header)
        return _in_every_line(lines)[:1] or marks_in("".join(lines[:1]))
    marks = marks_in("".join(lines), with_space=True)
    return next(filter(None, map(marks_in, headers)), marks) if len(marks) > 1 else marks


def _in_every_line(lines: list[str]) -> list[str]:
    """Return the marks that all lines have, of those that are rare in numbers and sentences."""
    return [mark for mark in "\t;|" if all(mark in line for line in lines)]


def _regular(text: bytes, separator: str, options: ReadOptions) -> tuple[bytes, str]:
    """Return the text as Arrow takes it, and its delimiter: one sign, with no padding after it."""
    if separator == "::":
        return text.replace(b"::", b"\t"), "\t"
    if separator == "\t":
        return _with_plain_quotes(text) if options.has_free_text else text, separator
    if separator == " " and b'"' not in text:
        return b"\n".join(b" ".join(line.split()) for line in text.splitlines()), separator
    if b' "' in text or separator == " ":
        # A quoted cell is matched whole, so that the spaces in it stay.
        padding = rf'(?<![^{re.escape(separator)}\r\n])(?: *+("(?:[^"]++|"")*+")| +)| +(?![^\r\n])'
        text = re.sub(padding.encode(), rb"\1", text)
    return text, separator


def _with_plain_quotes(text: bytes) -> bytes:
    """Where each line is a whole row of a TSV, a text may start with a mark that quotes no cell."""
    counts = {line.count(b"\t") for line in text.splitlines() if line.strip()}
    if b'"' not in text or len(counts) > 1 or counts == {0}:
        return text

    def quoted(cell: re.Match[bytes]) -> bytes:
        is_quoted = re.fullmatch(b'"([^"]|"")*+"', cell[0])
        return cell[0] if is_quoted else b'"' + cell[0].replace(b'"', b'""') + b'"'

    return re.sub(rb'(?<![^\t\r\n]) *"[^\t\r\n]*', quoted, text)


def _rows(path: Path, text: bytes, delimiter: str, with_blank: bool = False) -> Iterator[Row]:
    """Yield each row's line number, which Arrow doesn't know, and cells. An empty line is none."""
    csv.field_size_limit(max(csv.field_size_limit(), min(len(text), 2**31 - 1)))
    reader = csv.reader(_lines(text), delimiter=delimiter, strict=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]) or (cells and with_blank):
                yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(
            f"{path}, line {reader.line_num}: {error}. Is a quotation mark unpaired?"
        ) from error


def _columns(path: Path, text: bytes, delimiter: str, header: Header) -> list[Any]:
    """Return the cells below the header."""
    start = sum(len(line.encode()) for line in itertools.islice(_lines(text), header.line))
    body, width = memoryview(text)[start:], len(header.names)
    names = list(map(str, range(width)))

    def if_uneven(row: Any) -> str:
        return "error" if row.text.replace(delimiter, "").replace('""', "").strip() else "skip"

    try:
        if text.find(b'"', start) >= 0:
            _require_paired_quotes(body, delimiter)
        columns = pyarrow.csv.read_csv(
            pa.BufferReader(body or b"\n"),
            # A block has room for many rows however wide they are, or the work would be quadratic.
            pyarrow.csv.ReadOptions(
                column_names=names, block_size=min(1 << 30, 4096 * (width + 1000))
            ),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter, newlines_in_values=True, invalid_row_handler=if_uneven
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        ).columns
    except ValueError as error:
        for line, row in _rows(path, text, delimiter):
            if line > header.line and len(row) != width:
                raise InputError(
                    f"{path}, line {line}: {len(row)} cell(s), but {width} are expected, with "
                    f"{delimiter!r} as the separator. It starts with {row[0][:40]!r}."
                ) from error
        raise
    return list(columns)


def _require_paired_quotes(body: memoryview, delimiter: str) -> None:
    """Arrow would let an unpaired quotation mark swallow the rows after it."""
    ends = rf"\x{ord(delimiter):02x}\r\n"
    cell = f'(?:{_QUOTED}|[^"{ends}][^{ends}]*|)'
    whole = pa.array([bytes(body)], pa.large_binary())
    if not pc.match_substring_regex(whole, f"^(?:{cell}[{ends}])*{cell}$")[0].as_py():
        raise ValueError("a quotation mark is unpaired.")
