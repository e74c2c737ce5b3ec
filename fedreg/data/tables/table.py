"""A table of named Arrow columns, which knows where each row came from."""

import bisect
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, SupportsInt

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fedreg.data import column_names
from fedreg.errors import InputError


@dataclass
class Table:
    """Each column holds numbers, text without outer spaces, or what its file had."""

    origin: str
    columns: dict[str, Any]
    where: Callable[[int], str]
    """Names a row's place, as in `data.csv, line 7`."""
    notes: list[str] = field(default_factory=list)
    clients: NDArray[Any] | None = None
    """Each row's client, if its file or split tells."""
    has_semicolons: bool = False
    starts: Sequence[int] = (0,)
    """The first row of each file that it was joined from."""

    def __post_init__(self) -> None:
        self.rows = len(next(iter(self.columns.values()), ()))

    def fault(self, row: SupportsInt, column: str, problem: str) -> InputError:
        """Return the error for one cell."""
        return InputError(f"{self.where(int(row))}, column {column!r}: {problem}")


def table_of(origin: str, arrays: Mapping[str, NDArray[Any]]) -> Table:
    """Return a table of flat arrays. Its rows are counted from 0, as Python does."""
    columns = {}
    for name, values in arrays.items():
        if values.ndim != 1 or len(values) != len(next(iter(arrays.values()))):
            raise InputError(
                f"{origin}: {name} has the shape {values.shape}, but a table's columns are flat "
                "and of one length. Other arrays need the names x_train and y_train."
            )
        try:
            columns[name] = pa.chunked_array([pa.array(values, from_pandas=True)])
        except (pa.ArrowException, OverflowError):
            columns[name] = pa.chunked_array([["" if v is None else str(v) for v in values]])
    return table_of_columns(origin, columns, 0)


def require_distinct(origin: str, names: Sequence[str]) -> None:
    """Refuse two columns of one name."""
    for name, following in itertools.pairwise(sorted(names)):
        if name == following:
            raise InputError(f"{origin} has two columns named {name!r}. Rename one.")


def joined(origin: str, tables: Sequence[Table]) -> Table:
    """Return the rows of several tables, in the columns of the first."""
    first, columns = tables[0], {}
    for name in first.columns:
        pieces = []
        for table in tables:
            if (own := column_names.match(name, table.columns)) is None:
                raise InputError(f"{table.origin} lacks the column {name!r} of {first.origin}.")
            pieces.append(table.columns[own])
        if len({piece.type for piece in pieces}) > 1:
            pieces = [_as_written(t, name, p) for t, p in zip(tables, pieces, strict=True)]
        columns[name] = pa.chunked_array([c for p in pieces for c in p.chunks], pieces[0].type)
    starts = [0, *itertools.accumulate(table.rows for table in tables)]
    places = [table.where for table in tables]

    def where(row: int) -> str:
        index = bisect.bisect(starts, row) - 1
        return places[index](row - starts[index])

    notes = [note for table in tables for note in table.notes]
    firsts = [at + own for at, table in zip(starts, tables, strict=False) for own in table.starts]
    return Table(origin, columns, where, notes, None, any(t.has_semicolons for t in tables), firsts)


def _as_written(table: Table, name: str, column: Any) -> Any:
    """Return a column as text, in which a stored 1.125 can't be taken for a thousand."""
    text = text_of(table, name, column)
    return pc.replace_substring_regex(text, r"(\.\d{3})$", r"\10") if is_numeric(column) else text


def is_numeric(column: Any) -> bool:
    """Return whether a column's type is a number's."""
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal
    return any(test(column.type) for test in tests)


def text_of(table: Table, name: str, column: Any) -> Any:
    """Return a column as text, in which a missing cell is blank."""
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
    try:
        return column.cast(pa.string()).fill_null("")
    except pa.ArrowException as error:
        raise InputError(
            f"{table.origin}: the column {name!r} holds {column.type}, which is neither numbers "
            f"nor text. Leave it out with drop_columns={name}."
        ) from error


def distinct(text: Any) -> tuple[list[str], NDArray[Any]]:
    """Return a text column's different values, and each row's place among them."""
    values = pc.unique(text)
    return values.to_pylist(), np.asarray(pc.index_in(text, value_set=values))


def table_of_columns(origin: str, columns: dict[str, Any], first_row: int) -> Table:
    for name, column in columns.items():
        if pa.types.is_dictionary(column.type):
            columns[name] = column = column.cast(column.type.value_type)
        if column.type in (pa.string(), pa.large_string(), pa.string_view()):
            columns[name] = pc.utf8_trim_whitespace(column.cast(pa.string()))
    table = Table(origin, columns, lambda row: f"{origin}, row {row + first_row}")
    if not table.rows:
        raise InputError(f"{origin} has no rows.")
    return table
