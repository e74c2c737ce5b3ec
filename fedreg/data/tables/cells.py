"""Reading one column of a table: as numbers, or as ids."""

import contextlib
import unicodedata
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fedreg.data.tables import numerals
from fedreg.data.tables.table import Table, distinct, is_numeric, text_of

SAMPLE_CELLS = 20_000
LONGEST_ID = 200
LARGEST = 1e30


class Cells:
    """Reads a table's columns. `decimal` is `point`, `comma` or `auto`.

    With `auto`, other cells settle what `1,234` means, as thousands only if `expects_thousands`.
    """

    def __init__(self, table: Table, decimal: str, expects_thousands: bool = True) -> None:
        self._settles_thousands = expects_thousands or decimal != "auto"
        self._table, self._forced = table, {decimal} - {"auto"}
        rows = max(20, SAMPLE_CELLS // len(table.columns))
        self._marks = set(self._forced)
        for column in () if self._forced else table.columns.values():
            cells = column[:rows].to_pylist() if column.type == pa.string() else []
            found = [numerals.readings(cell) for cell in cells if cell]
            # Among words, a "1,2" says nothing of how numbers are written.
            self._marks |= (
                numerals.marks_in(found) if 2 * sum(map(bool, found)) > len(found) else set()
            )
        if not self._marks and table.has_semicolons:  # They suggest that 1.200 is a thousand.
            self._marks = set(numerals.MARKS)

    def numbers(self, name: str, advice: str = "", required: bool = True) -> NDArray[Any] | None:
        """Return a column as float64, with NaN for a missing cell.

        A cell that is no number is an error. But unless numbers are `required`, a column in which
        most cells are text gives None.
        """
        column = self._table.columns[name]
        if is_numeric(column):
            values: Any = np.asarray(column.cast(pa.float64(), safe=False))
        else:
            text = text_of(self._table, name, column)
            if (values := self._plain(text)) is None:
                values = self._written(name, text, advice, required)
        if values is not None and (vast := np.abs(values) > LARGEST).any():
            cell = str(column[int(vast.argmax())])
            raise self._table.fault(vast.argmax(), name, f"{cell!r} is too large to train on.")
        return values  # type: ignore[no-any-return]

    def ids(self, name: str) -> NDArray[Any]:
        """Return a column as text, in which a missing cell is blank."""
        text = text_of(self._table, name, self._table.columns[name])
        if (row := pc.index(pc.greater(pc.utf8_length(text), LONGEST_ID), True).as_py()) >= 0:
            raise self._table.fault(row, name, f"{str(text[row])[:30]!r}... is too long.")
        values, places = distinct(text)
        return np.array([unicodedata.normalize("NFC", each) for each in values]).take(places)

    def _plain(self, text: Any) -> NDArray[Any] | None:
        """Convert at Arrow's speed, if the cells have no dressing and leave no doubt."""
        if "comma" in self._marks:
            if pc.any(pc.match_substring(text, ".")).as_py():
                return None
            text = text if "point" in self._marks else pc.replace_substring(text, ",", ".")
        with contextlib.suppress(pa.ArrowInvalid):
            # A cast that fails is slow, so a text column should show itself early.
            _as_floats(text[:1000])
            return _as_floats(text)
        return None

    def _written(self, name: str, text: Any, advice: str, required: bool) -> NDArray[Any] | None:
        cells, places = distinct(text)
        found = list(map(numerals.readings, cells))
        counts = np.bincount(places)
        is_number = np.array(list(map(bool, found)))
        is_text = ~is_number & [cell.lower() not in numerals.MISSING for cell in cells]
        if not required and counts[is_text].sum() > counts[is_number].sum():
            if is_number.any():
                self._table.notes.append(
                    f"Warning: {name!r} is read as text, though {counts[is_number].sum():,} of its "
                    "cells are numbers."
                )
            return None
        marks = self._forced or numerals.marks_in(found) or self._marks
        values = np.full(len(cells), np.nan)
        for index, (cell, readings) in enumerate(zip(cells, found, strict=True)):
            fitting = {value for mark, value in readings.items() if mark in marks}
            if not marks and "," not in cell and readings:
                fitting = {readings["point"]}
            if not self._settles_thousands and readings:
                fitting.add(min(readings.values(), key=abs))
            fitting = fitting or set(() if self._forced else readings.values())
            if len(fitting) == 1:
                values[index] = fitting.pop()
            elif readings or is_text[index]:
                problem = f"is not a number.{advice}"
                if fitting:
                    problem = (
                        "could mark thousands or decimals. Set decimal=point or decimal=comma."
                    )
                raise self._table.fault(
                    (places == index).argmax(), name, f"{cell[:40]!r} {problem}"
                )
        return values.take(places)


def _as_floats(text: Any) -> NDArray[Any]:
    is_missing = pc.is_in(pc.ascii_lower(text), pa.array(numerals.MISSING))
    if pc.any(is_missing).as_py():
        text = pc.if_else(is_missing, None, text)
    return np.asarray(text.cast(pa.float64()))
