"""Excel's and OpenDocument's workbooks. A sheet gives the same table as its CSV would."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import fastexcel
import pyarrow as pa
import pyarrow.compute as pc

from fedreg.data import column_names
from fedreg.data.checked_open import unpacked_bytes
from fedreg.data.formats.arrow import reading_arrow
from fedreg.data.formats.csv_header import Row, find_header
from fedreg.data.formats.grid import HEAD, table_of_cells
from fedreg.data.read_options import ReadOptions
from fedreg.data.shards import TRAIN, Shard, whole_split
from fedreg.data.tables.table import Table
from fedreg.errors import InputError, Question
from fedreg.printing import some


def read_workbook(
    path: Path, options: ReadOptions, unheaded: Sequence[str] = (), sheet: str | None = None
) -> Table:
    """Read a `sheet`, or else the one that the options name, or the only one with data."""
    notes: list[str] = []

    def rows_again(with_blank: bool) -> Iterator[Row]:
        return _rows(_cells(path, sheet, options, []), with_blank)

    cells = _cells(path, sheet, options, notes)
    head = list(itertools.islice(_rows(cells), HEAD))
    header = find_header(path, head, options, unheaded, notes)
    below = [pa.chunked_array([column[header.line :]]) for column in cells]
    origin = Path(f"{path}, sheet {sheet!r}") if sheet else path
    return table_of_cells(origin, head, header, below, rows_again, options, notes)


def first_rows(path: Path) -> list[list[str]]:
    """Return the rows in which any sheet may have its header."""
    with _opened(path) as book:
        sheets = [_sheet(book, name, "string").to_arrow().columns for name in book.sheet_names]
        return [cells for each in sheets for _, cells in itertools.islice(_rows(each), HEAD)]


def by_sheets(file: Shard, options: ReadOptions) -> list[Shard]:
    """Return a workbook once for each sheet that is named for a split, or else as it is."""
    with _opened(file.content) as book:
        names = book.sheet_names
    splits = {split: name for name in reversed(names) if (split := whole_split(name))}
    is_other = options.sheet and not column_names.match(options.sheet, [splits.get(TRAIN, "")])
    if is_other or file.split or not {TRAIN} < splits.keys():
        return [file]
    return [
        file._replace(origin=f"{file.origin}, sheet {name!r}", split=split, sheet=name)
        for split, name in reversed(splits.items())
    ]


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    with reading_arrow(path, "a workbook", fastexcel.FastExcelError):
        yield fastexcel.read_excel(unpacked_bytes(path))


def _sheet(book: Any, name: str, kind: str) -> Any:
    return book.load_sheet(name, header_row=None, skip_rows=0, dtypes=kind)


def _cells(path: Path, sheet: str | None, options: ReadOptions, notes: list[str]) -> list[Any]:
    with _opened(path) as book:
        name = sheet or _chosen(path, book, options, notes)
        kinds = (_sheet(book, name, k).to_arrow().columns for k in ("string", "float", "boolean"))
        mark = "," if options.decimal == "comma" else "."
        return [
            _written(text, number, flag, mark) for text, number, flag in zip(*kinds, strict=True)
        ]


def _written(text: Any, number: Any, flag: Any, mark: str) -> Any:
    """Return a column as a CSV file has it, from its cells as text, as numbers and as booleans.

    As text, a stored number is rounded to nine decimals. As a boolean, a stored text is null.
    """
    is_number = pc.and_(pc.is_valid(flag), pc.invert(pc.is_in(text, pa.array(["true", "false"]))))
    is_fraction = pc.and_(is_number, pc.not_equal(number, pc.floor(number))).fill_null(False)
    # A stored 1.125 must not be taken for a thousand.
    exact = pc.replace_substring_regex(number.cast(pa.string()), r"(\.\d{3})$", r"\10")
    text = pc.if_else(is_fraction, pc.replace_substring(exact, ".", mark), text.fill_null(""))
    # A date is stored with a time, and a time with a date.
    return pc.replace_substring_regex(text, r"^1899-12-3[01] |^([\d-]{10}) 00:00:00$", r"\1")


def _chosen(path: Path, book: Any, options: ReadOptions, notes: list[str]) -> str:
    """A folder's workbooks may differ, so one with a single sheet needn't have the named one."""
    sheets = [each for name in book.sheet_names if (each := _sheet(book, name, "string")).height]
    wanted, filled = options.sheet, [each.name for each in sheets]
    # Beside a table, a sheet of one column holds remarks.
    least = 1 if options.has_free_text else 2
    shown = [s.name for s in sheets if s.visible == "visible" and s.width >= least] or filled
    if not filled:
        raise InputError(f"{path} is empty.")
    name = column_names.match(wanted, book.sheet_names) if wanted else None
    if name is None and len(shown) > 1:
        doubt = f"has no sheet {wanted!r}" if wanted else "has several sheets with data"
        answers = {f"the table is in {n!r}": f"sheet={column_names.spelt(n)}" for n in shown}
        raise Question(f"{path} {doubt}.", answers)
    name = name or shown[0]
    if others := [each for each in filled if each != name]:
        notes.append(f"Of {path}, the sheet {name!r} is read. Unused: {some(others)}.")
    elif wanted and not column_names.match(wanted, [name]):
        notes.append(f"{path} has no sheet {wanted!r}, so its only one is read: {name!r}.")
    return str(name)


def _rows(columns: list[Any], with_blank: bool = False) -> Iterator[Row]:
    for line, row in enumerate(zip(*columns, strict=True), 1):
        if any(cells := [(cell.as_py() or "").strip() for cell in row]) or with_blank:
            yield line, cells
