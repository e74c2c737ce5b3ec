"""Reading one column of a table: as numbers, as lists of numbers, or as ids."""

import contextlib
import functools
import unicodedata
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fedreg.data.tables import numerals
from fedreg.data.tables.table import Table, distinct, is_list, is_numeric
from fedreg.notes import warning

SAMPLE_CELLS = 20_000
LONGEST_ID = 200
LARGEST = 1e30
POINT, COMMA, BOTH = 1, 2, 3
"""The decimal marks that some cells show, as bits. 0 is none."""
_NO_NUMBERS = pa.array(numerals.NO_NUMBERS)


class Cells:
    """Reads a table's columns. `decimal` is `point`, `comma` or `auto`.

    With `auto`, what `1,234` means is settled by its column in its file, or else by its file, or
    else by the files with the same separator. It is a thousand only if `expects_thousands`. If
    nothing settles it, `1.234` has a decimal point, unless it `expects_commas`.
    """

    def __init__(
        self,
        table: Table,
        decimal: str,
        expects_thousands: bool = True,
        expects_commas: bool = False,
    ) -> None:
        self._table, self._forced = table, {"auto": 0, "point": POINT, "comma": COMMA}[decimal]
        self._expects_commas, self.has_commas = expects_commas, self._forced == COMMA
        """The latter is whether the numbers that were read so far have decimal commas."""
        self.stray_numbers: dict[str, int] = {}
        """For each column that was found to be text, how many of its cells are numbers."""
        self._settles_thousands = expects_thousands or bool(self._forced)
        self._separators = np.array([source.separator for source in table.sources])
        sampled = table.position < max(20, SAMPLE_CELLS // len(table.columns))
        self._sample_source, rows = table.source[sampled], pa.array(np.flatnonzero(sampled))
        self._sample = [c.take(rows) for c in table.columns.values() if c.type == pa.string()]
        self._may_have_commas = self._forced == COMMA or (
            expects_commas
            or ";" in self._separators
            or any(pc.any(pc.match_substring(each, ",")).as_py() for each in self._sample)
        )

    def numbers(self, name: str, advice: str = "", required: bool = True) -> NDArray[Any] | None:
        """Return a column as float64, with NaN for a missing or infinite cell.

        A cell that is no number is an error. But unless numbers are `required`, a column in which
        most cells are text gives None.
        """
        column = self._table.columns[name]
        if is_numeric(column.type):
            values: Any = np.asarray(column.cast(pa.float64(), safe=False))
        else:
            text = self._table.text(name)
            if (values := self._plain(text)) is None:
                values = self._written(name, text, advice, required)
        return None if values is None else self._finite(name, values)

    def lists(self, name: str) -> NDArray[Any]:
        """Return a column of lists of numbers, or of lists of those, with a row for each cell."""
        values, shape = self._table.columns[name], [self._table.rows]
        while is_list(values.type):
            lengths = np.asarray(pc.list_value_length(values).fill_null(0))
            if (odd := (lengths != lengths[0]) | (lengths == 0)).any():
                raise self._table.fault(
                    odd.argmax() * self._table.rows // len(odd),
                    name,
                    f"a list has {lengths[odd.argmax()]} values, and the first has {lengths[0]}. "
                    "Give all one length, or add the column to drop_columns.",
                )
            values = pc.list_flatten(values)
            shape.append(lengths[0])
        if not is_numeric(values.type) and values.type != pa.bool_():
            raise self._table.fault(0, name, "the lists hold no numbers. Add it to drop_columns.")
        is_exact = values.type in (pa.uint8(), pa.float32()) and not values.null_count
        numbers = values if is_exact else values.cast(pa.float64(), safe=False)
        return self._finite(name, np.asarray(numbers).reshape(shape))

    def ids(self, name: str) -> NDArray[Any]:
        """Return a column as text, in which a missing cell is blank."""
        values, places = self.distinct_ids(name)
        return values.take(places)

    def distinct_ids(self, name: str) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return the different values of `ids`, and each row's place among them."""
        text = self._table.text(name)
        if (row := pc.index(pc.greater(pc.utf8_length(text), LONGEST_ID), True).as_py()) >= 0:
            raise self._table.fault(row, name, f"{str(text[row])[:30]!r}... is too long.")
        values, places = distinct(text)
        return np.array([unicodedata.normalize("NFC", each) for each in values]), places

    def _finite(self, name: str, values: NDArray[Any]) -> NDArray[Any]:
        if values.dtype.kind == "f" and (vast := np.abs(values) > LARGEST).any():
            if (finite := vast & np.isfinite(values)).any():
                row = np.unravel_index(finite.argmax(), finite.shape)[0]
                cell = str(self._table.columns[name][row])[:40]
                raise self._table.fault(row, name, f"{cell!r} is too large to train on.")
            return np.where(vast, np.nan, values)
        return values

    @functools.cached_property
    def _own(self) -> NDArray[Any]:
        """The marks that each file's first rows show."""
        marks = np.full(len(self._separators), self._forced)
        for column in () if self._forced else self._sample:
            cells, places = distinct(column.fill_null(""))
            point, comma = (each[places] for each in numerals.both_readings(cells))
            # Among words, a "1,2" says nothing of how numbers are written.
            if 2 * (~np.isnan(np.fmax(point, comma))).sum() > (np.array(cells) != "")[places].sum():
                marks |= self._shown(point, comma, self._sample_source)
        return marks

    def _shown(
        self, point: NDArray[Any], comma: NDArray[Any], source: NDArray[Any]
    ) -> NDArray[Any]:
        """Return the marks that each file's cells leave no doubt of."""
        marks = np.zeros(len(self._separators), int)
        marks[source[np.isnan(comma) & ~np.isnan(point)]] |= POINT
        marks[source[np.isnan(point) & ~np.isnan(comma)]] |= COMMA
        return marks

    def _settled(self, own: NDArray[Any]) -> NDArray[Any]:
        marks = own.copy()
        for separator in set(self._separators):
            alike = self._separators == separator
            # Semicolons suggest that 1.200 is a thousand.
            shared = np.bitwise_or.reduce(own[alike]) or (
                BOTH if separator == ";" or self._expects_commas else 0
            )
            marks[alike & (own == 0)] = shared
        return marks

    def _plain(self, text: Any) -> NDArray[Any] | None:
        """Convert at Arrow's speed, if the cells have no dressing and leave no doubt."""
        if self._may_have_commas:
            marks = self._settled(self._own)[self._table.source]
            if (np.asarray(pc.match_substring(text, ".")) & (marks >= COMMA)).any():
                return None
            is_decimal = marks == COMMA
            self.has_commas |= bool(is_decimal.any())
            text = pc.if_else(is_decimal, pc.replace_substring(text, ",", "."), text)
        with contextlib.suppress(pa.ArrowInvalid):
            # A cast that fails is slow, so a text column should show itself early.
            if len(text) > 1000:
                _as_floats(text[:1000])
            return _as_floats(text)
        return None

    def _written(self, name: str, text: Any, advice: str, required: bool) -> NDArray[Any] | None:
        table, (cells, places) = self._table, distinct(text)
        point, comma = (each[places] for each in numerals.both_readings(cells))
        is_missing = np.array([cell.lower() in numerals.NO_NUMBERS for cell in cells])[places]
        count = (~np.isnan(np.fmax(point, comma))).sum()
        if not required and (~is_missing).sum() > 2 * count:
            self.stray_numbers[name] = int(count)
            return None
        own = self._own
        if not self._forced:
            shown = self._shown(point, comma, table.source)
            own = np.where(shown, shown, own)
        marks = self._settled(own)[table.source]
        self.has_commas |= bool((marks == COMMA).any())
        values: NDArray[Any] = np.where(marks == COMMA, comma, point)
        if not self._forced:
            values = np.where(np.isnan(values), np.fmax(point, comma), values)
        is_twofold = np.abs(point - comma) > 0
        is_thousands = is_twofold & (np.abs(values) == np.fmax(np.abs(point), np.abs(comma)))
        is_doubtful = (is_twofold & (marks == BOTH)) | (is_thousands & (marks == 0))
        is_doubtful |= is_thousands & (not self._settles_thousands)
        if (bad := is_doubtful | (np.isnan(values) & ~is_missing)).any():
            row = bad.argmax()
            problem = self._doubt() if is_doubtful[row] else f"is not a number.{advice}"
            raise table.fault(row, name, f"{cells[places[row]][:40]!r} {problem}")
        if (borrowed := is_thousands & (own == 0)[table.source]).any():
            row = borrowed.argmax()
            table.notes.append(
                warning(
                    f"{table.where(row)}: {cells[places[row]]!r} is read as {values[row]:g}, "
                    "by the decimal mark of the other files."
                )
            )
        return values

    def _doubt(self) -> str:
        advice = "Set decimal=point or decimal=comma."
        if not self._settles_thousands:  # No option applies to such a file.
            advice = "Write it without a thousands separator, or with two or four decimals."
        if len(set(self._separators) - {""}) > 1 or len(set(self._own) - {0, BOTH}) > 1:
            advice = (
                "The other files are written differently, so no option fits all. Save this one "
                "without thousands separators, and with two or four decimals."
            )
        return f"could mark thousands or decimals. {advice}"


def _as_floats(text: Any) -> NDArray[Any]:
    is_missing = pc.is_in(pc.ascii_lower(text), _NO_NUMBERS)
    if pc.any(is_missing).as_py():
        text = pc.if_else(is_missing, None, text)
    return np.asarray(text.cast(pa.float64()))
