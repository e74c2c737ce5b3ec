"""Turning a table's columns into labels and features, with a rule for missing cells."""

import re
import unicodedata
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fedreg.data.labels import some
from fedreg.data.read_options import ReadOptions
from fedreg.data.tables import numerals
from fedreg.data.tables.cells import Cells
from fedreg.data.tables.table import Table, distinct, text_of
from fedreg.errors import InputError
from fedreg.protocol import TaskKind

MOST_CATEGORIES = 1000
CLASS_NAMES = ("none", "-", "--")
"""Among numbers they mark a missing value, but among words they may well be classes."""


class ColumnReader:
    """Reads the label and the features, and keeps track of the rows that are whole."""

    def __init__(self, table: Table, options: ReadOptions) -> None:
        self._table, self._missing = table, options.missing
        self._cells = Cells(table, options.decimal)
        self.kept = np.ones(table.rows, bool)

    def labels(self, name: str, kind: TaskKind, is_text: bool) -> NDArray[Any]:
        advice = " Set missing=drop to leave such rows out."
        if kind == "regression":
            values = self._cells.numbers(name)
            assert values is not None
            self._drop(name, np.isnan(values), advice)
            return values.astype(np.float32)
        names = self._cells.ids(name)
        different, counts = (each.tolist() for each in np.unique(names, return_counts=True))
        given = [
            (c, n)
            for c, n in zip(different, counts, strict=True)
            if c.lower() not in numerals.MISSING
        ]
        is_numeric = sum(n if numerals.is_number(cell) else -n for cell, n in given) >= 0
        as_text = f" If it is a class, set text_columns={name}."
        if is_text or not is_numeric:
            missing = (
                [""] if is_text else [each for each in numerals.MISSING if each not in CLASS_NAMES]
            )
            self._drop(name, np.isin(np.char.lower(names), missing), advice + as_text)
            self._table.notes += twins(name, different)
            return names
        values = self._cells.numbers(name, as_text)
        assert values is not None
        self._drop(name, np.isnan(values), advice)
        if (odd := (np.nan_to_num(values) % 1 != 0) | (np.abs(values) > 2**53)).any():
            problem = (
                f"{str(names[odd.argmax()])!r} is no class. To predict a number, use -t regression."
            )
            raise self._table.fault(odd.argmax(), name, problem)
        return np.array(np.nan_to_num(values), np.int64)

    def feature(self, name: str, is_text: bool) -> tuple[NDArray[Any], str]:
        """Return a column's numbers or its categories' numbers, or -1 if it gives no feature."""
        advice = f" Correct it, or set text_columns={name} or drop_columns={name}."
        values = None if is_text else self._cells.numbers(name, advice, required=False)
        found = self._categories(name, is_text) if values is None else self._numbers(name, values)
        del self._table.columns[name]
        pa.default_memory_pool().release_unused()
        return found

    def _numbers(self, name: str, values: NDArray[Any]) -> tuple[NDArray[Any], str]:
        blank, none = np.isnan(values), np.broadcast_to(np.int8(-1), values.shape)
        if blank.all():
            return none, "left out, as empty"
        counts_up = np.delete(np.diff(values, prepend=0) == 1, self._table.starts)
        if len(counts_up) >= 19 and values[0] in (0, 1) and counts_up.all():
            return none, "left out, as row numbers"
        if len(values) >= 20 and (values % 1 == 0).all() and len(np.unique(values)) == len(values):
            if re.search(
                r"(id|\b(no|nr|number|code|key))$", name.lower().replace("_", " ").rstrip(".")
            ):
                return none, "left out, as ids"
            if np.delete(np.diff(values, prepend=0) > 0, self._table.starts).all():
                self._table.notes.append(
                    f"Warning: {name!r} rises in every row. If it is an id: drop_columns={name}."
                )
        if self._missing != "mean":
            self._drop(name, blank, " Set missing=mean to fill such cells, or missing=drop.")
        elif blank.any():
            self._table.notes.append(
                f"{blank.sum():,} missing value(s) of {name!r} take the training rows' mean."
            )
        low, high = np.nanmin(values), np.nanmax(values)
        # float32 would blur numbers that are close together and far from 0, such as times.
        shift = low if abs(low) > 100 * (high - low) else 0
        return (values - shift).astype(np.float32), f"numbers, standardized: {low:g} to {high:g}"

    def _categories(self, name: str, is_named: bool) -> tuple[NDArray[Any], str]:
        rows, text = self._table.rows, text_of(self._table, name, self._table.columns[name])
        count = pc.count_distinct(text).as_py()
        is_date = re.match(r"\d{1,4}([-/.])\w{1,3}\1\d{1,4}", str(pc.max(text))) and not is_named
        if count > (20 if is_date else min(MOST_CATEGORIES, max(20, rows / 2))):
            raise InputError(
                f"{self._table.origin}: the column {name!r} has {count:,} different texts in "
                f"{rows:,} rows, such as {str(text[0])[:40]!r}. Ids, dates and free text are no "
                f"features. Leave it out with --set drop_columns={name}."
            )
        cells, places = distinct(text)
        names, numbers = np.unique(
            [unicodedata.normalize("NFC", c) for c in cells], return_inverse=True
        )
        self._table.notes += twins(name, names.tolist())
        shown = some([each or "(blank)" for each in names])
        return numbers.astype(np.int16)[places], f"text, one-hot: {len(names):,} values, {shown}"

    def _drop(self, name: str, blank: NDArray[Any], advice: str) -> None:
        if blank.any() and self._missing != "drop":
            cell = self._table.columns[name][int(blank.argmax())].as_py()
            what = "the cell is blank" if cell in ("", None) else f"{cell!r} marks a missing value"
            raise self._table.fault(blank.argmax(), name, f"{what}.{advice}")
        self.kept &= ~blank


def twins(name: str, values: list[str]) -> list[str]:
    """Return a warning if two of a column's values differ in case only."""
    first: dict[str, str] = {}
    for value in values:
        if (other := first.setdefault(value.casefold(), value)) != value:
            return [f"Warning: in {name!r}, {other!r} and {value!r} count as two."]
    return []
