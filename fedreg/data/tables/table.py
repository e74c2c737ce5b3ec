"""A table of named Arrow columns, which knows where each row came from."""

import collections
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, SupportsInt

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fedreg.data import column_names
from fedreg.errors import InputError
from fedreg.printing import some


class Source(NamedTuple):
    """A file that rows came from."""

    where: Callable[[int], str]
    """Names a row's place, as in `data.csv, line 7`."""
    separator: str = ""
    gaps: Callable[[], int] = lambda: 0
    """Counts the rows of blank cells that were passed over, before its last row."""
    is_headed: bool = True
    """Whether its columns have names of their own, and not just their places."""
    is_files: bool = False
    """Whether each row is an image's file, whose path `where` gives."""
    folder: Path = Path()
    """Where the paths in its cells start."""


@dataclass
class Table:
    """Each column holds numbers, text without outer spaces, or what its file had."""

    origin: str
    columns: dict[str, Any]
    sources: list[Source]
    source: NDArray[Any]
    """Each row's place in `sources`."""
    position: NDArray[Any]
    """Each row's place in its source."""
    notes: list[str]
    clients: NDArray[Any] | None = None
    """Each row's client, if its file or split tells."""
    split_column: str | None = None
    label: str | None = None
    """The label's column, if the files show which it is."""
    class_names: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """For a column of classes' numbers, the names that its file gives them."""
    sparse: list[int] | None = None
    """For LIBSVM's rows, the number of the first feature, and one more than that of the last."""

    @classmethod
    def of(
        cls, origin: str, columns: dict[str, Any], source: Source, notes: Sequence[str] = ()
    ) -> "Table":
        """Return the table of one source."""
        position = np.arange(len(next(iter(columns.values()), ())), dtype=np.int32)
        return cls(origin, columns, [source], np.zeros_like(position), position, list(notes))

    @property
    def rows(self) -> int:
        """How many rows it has."""
        return len(self.position)

    def where(self, row: SupportsInt) -> str:
        """Name a row's place."""
        return self.sources[int(self.source[int(row)])].where(int(self.position[int(row)]))

    def fault(self, row: SupportsInt, column: str, problem: str) -> InputError:
        """Return the error for one cell."""
        return InputError(f"{self.where(row)}, column {column!r}: {problem}")

    def text(self, name: str) -> Any:
        """Return a column as text, in which a missing cell is blank."""
        return text_of(self, name, self.columns[name])

    def with_constants(self, constants: Mapping[str, str]) -> "Table":
        """Return it with further columns, each of which has one text in all rows."""
        added = {k: pa.chunked_array([pa.repeat(v, self.rows)]) for k, v in constants.items()}
        return replace(
            self, columns=self.columns | {k: v for k, v in added.items() if k not in self.columns}
        )

    def take(self, rows: NDArray[Any]) -> "Table":
        """Return the rows that an array of booleans picks."""
        mask = pa.array(rows)
        return replace(
            self,
            columns={name: column.filter(mask) for name, column in self.columns.items()},
            source=self.source[rows],
            position=self.position[rows],
            clients=None if self.clients is None else self.clients[rows],
        )


def table_of(origin: str, arrays: Mapping[str, NDArray[Any]]) -> Table:
    """Return a table of flat arrays. Its rows are counted from 0, as Python does."""
    columns = []
    for name, values in arrays.items():
        if values.ndim != 1 or len(values) != len(next(iter(arrays.values()))):
            raise InputError(
                f"{origin}: {name} has the shape {values.shape}, but a table's columns are flat "
                "and of one length. Other arrays need the names x_train and y_train."
            )
        try:
            columns.append(pa.chunked_array([pa.array(values, from_pandas=True)]))
        except (pa.ArrowException, OverflowError):
            columns.append(pa.chunked_array([["" if v is None else str(v) for v in values]]))
    return table_of_columns(origin, list(arrays), columns, 0)


def table_of_columns(
    origin: str, names: Sequence[str], stored: Sequence[Any], first_row: int
) -> Table:
    """Return a table of Arrow columns of any type."""
    notes: list[str] = []
    columns = {}
    for name, column in zip(made_distinct(origin, names, notes), stored, strict=True):
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        if isinstance(column.type, pa.BaseExtensionType) and pa.types.is_nested(
            storage := column.type.storage_type
        ):
            column = pa.chunked_array([chunk.storage for chunk in column.chunks], storage)
        if column.type in (pa.string(), pa.large_string(), pa.string_view()):
            column = pc.utf8_trim_whitespace(column.cast(pa.string()))
        columns[name] = column
    source = Source(lambda row: f"{origin}, row {row + first_row}")
    if not (table := Table.of(origin, columns, source, notes)).rows:
        raise InputError(f"{origin} has no rows.")
    return table


def made_distinct(origin: str, names: Sequence[str], notes: list[str]) -> list[str]:
    """Number a name's repeats as pandas does: `a`, `a.1`, `a.2`."""
    taken, counts, distinct, added = set(names), collections.Counter[str](), [], []
    for name in names:
        new = name
        while counts[name] and (new := f"{name}.{counts[name]}") in taken:
            counts[name] += 1
        counts[name] += 1
        distinct.append(new)
        added += [new] if new != name else []
    if added:
        notes.append(f"{origin} repeats columns' names. The repeats are read as: {some(added)}.")
    return distinct


def headings_like(model: Table, table: Table, advice: str) -> dict[str, str]:
    """Return a table's heading for each column of `model`, all of which it must have."""
    headings = column_names.matched(model.columns, table.columns)
    if lacked := [name for name in model.columns if name not in headings]:
        raise InputError(
            f"{table.origin} lacks the column {lacked[0]!r} of {model.origin}.{advice}"
        )
    return headings


def joined(origin: str, tables: Sequence[Table], advice: str = "") -> Table:
    """Return the rows of several tables, in the columns of the first."""
    first, columns = tables[0], {}
    matched = [headings_like(first, table, advice) for table in tables]
    for name in first.columns:
        pieces = [table.columns[own[name]] for table, own in zip(tables, matched, strict=True)]
        if len({piece.type for piece in pieces}) > 1:
            pieces = [_comparable(t, name, p) for t, p in zip(tables, pieces, strict=True)]
            if len({piece.type for piece in pieces}) > 1:
                raise InputError(f"{origin}: the files hold different kinds of {name!r}.")
        columns[name] = pa.chunked_array([c for p in pieces for c in p.chunks], pieces[0].type)
    offsets = np.cumsum([0, *(len(table.sources) for table in tables)], dtype=np.int32)
    return Table(
        origin,
        columns,
        [source for table in tables for source in table.sources],
        np.concatenate([t.source + offset for t, offset in zip(tables, offsets, strict=False)]),
        np.concatenate([table.position for table in tables]),
        list(dict.fromkeys(note for table in tables for note in table.notes)),
        label=first.label,
        class_names=first.class_names,
        sparse=first.sparse,
    )


def _comparable(table: Table, name: str, column: Any) -> Any:
    """Return a column in the one type that all of its kind can have."""
    if is_list(column.type) and is_numeric(column.type.value_type):
        return column.cast(pa.list_(pa.float64()), safe=False)
    if pa.types.is_nested(column.type):
        return column
    text = text_of(table, name, column)
    if is_numeric(column.type):  # A stored 1.125 must not be taken for a thousand.
        return pc.replace_substring_regex(text, r"(\.\d{3})$", r"\10")
    return text


def is_numeric(type: Any) -> bool:
    """Return whether a column's type is a number's."""
    return bool(
        pa.types.is_integer(type) or pa.types.is_floating(type) or pa.types.is_decimal(type)
    )


def is_list(type: Any) -> bool:
    """Return whether a column's type is a list's."""
    return isinstance(type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def text_of(table: Table, name: str, column: Any) -> Any:
    """As `Table.text`, for cells that are taken from the column `name`."""
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
    try:
        text = column if column.type == pa.string() else column.cast(pa.string())
    except pa.ArrowException as error:
        raise InputError(
            f"{table.origin}: the column {name!r} holds {column.type}, which is neither numbers "
            "nor text. Add it to drop_columns."
        ) from error
    return text.fill_null("") if text.null_count else text


def distinct(text: Any) -> tuple[list[str], NDArray[Any]]:
    """Return a text column's different values, and each row's place among them."""
    values = pc.unique(text)
    return values.to_pylist(), np.asarray(pc.index_in(text, value_set=values))
