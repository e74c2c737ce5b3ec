"""Applying a table's fitted encoding. Training and prediction both get their features here."""

import re
import unicodedata
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg.data.checked_open import require_size
from fedreg.data.encoding import EncodedColumn, width_of
from fedreg.data.labels import bare
from fedreg.data.tables import numerals
from fedreg.data.tables.cells import Cells
from fedreg.data.tables.table import Table, distinct, is_list

TO_DROP = " Set missing=drop to leave such rows out."


class Encoder:
    """Turns a table's columns into the pieces of a `matrix`, with a rule for missing cells."""

    def __init__(self, table: Table, cells: Cells, missing: str) -> None:
        self.table, self.cells, self._missing = table, cells, missing
        self.is_complete = np.ones(table.rows, bool)
        """Whether each row has all that it needs."""
        self.filled: dict[str, int] = {}
        """For each column, how many values are left as NaN, to take the mean."""
        self.unseen: dict[str, tuple[int, list[str]]] = {}
        """For each column, how many rows have none of its categories, and what they have."""

    def encode(
        self,
        name: str,
        column: EncodedColumn,
        values: NDArray[Any] | None = None,
        dtype: str = "float32",
    ) -> NDArray[Any]:
        """Return the column `name` as the fitted `column` says: numbers, or each row's category.

        `values` are its numbers, if fitting has already read them. `dtype` is a grid's.
        """
        if _is_categorical(column):
            return self._category_numbers(name, column)
        if values is None:
            is_lists = is_list(self.table.columns[name].type)
            values = self.cells.lists(name) if is_lists else self.cells.numbers(name)
        assert values is not None
        values = values[:, None] if values.ndim == 1 else values
        shape = tuple(column["shape"]) if "shape" in column else (len(column["offsets"]),)
        if values.shape[1:] != shape:
            problem = f"a cell has the shape {values.shape[1:]}, but in training it had {shape}."
            raise self.table.fault(0, name, problem)
        is_blank = np.isnan(values).reshape(len(values), -1)
        if "shape" in column:
            self.drop(name, is_blank.any(axis=1))
            values = np.nan_to_num(values)
            # Values that are no pixels keep a type that is then refused.
            fits = dtype != "uint8" or (values == values.astype(np.uint8)).all()
            return np.asarray(values, dtype if fits else np.float32)
        if self._missing != "mean":
            advice = " Set missing=mean to fill such cells, or missing=drop."
            self.drop(name, is_blank.any(axis=1), advice)
        elif is_blank.any():
            self.filled[name] = is_blank.sum()
        offsets = column["offsets"]
        return np.asarray(values - offsets if any(offsets) else values, np.float32)

    def drop(self, name: str, is_blank: NDArray[Any], advice: str = TO_DROP) -> None:
        """Leave out the rows that lack a value, or refuse them."""
        if is_blank.any() and self._missing != "drop":
            cell = self.table.columns[name][int(is_blank.argmax())].as_py()
            what = f"{repr(cell)[:60]} marks a missing value"
            what = "the cell is blank" if cell in ("", None) else what
            raise self.table.fault(is_blank.argmax(), name, f"{what}.{advice}")
        self.is_complete &= ~is_blank

    def _category_numbers(self, name: str, column: EncodedColumn) -> NDArray[Any]:
        cells, places = distinct(self.table.text(name))
        if "buckets" in column:
            numbers = np.array([zlib.crc32(bare(c).encode()) % column["buckets"] for c in cells])
        else:
            numbers = _places_among(cells, column)
        if unseen := [cell for cell, number in zip(cells, numbers, strict=True) if number < 0]:
            self.unseen[name] = (numbers[places] < 0).sum(), unseen
        return np.asarray(numbers.astype(np.int16)[places])


def matrix(
    origin: str, columns: Sequence[EncodedColumn], pieces: list[NDArray[Any]]
) -> NDArray[Any]:
    """Return numbers and one-hot categories side by side. `pieces` is emptied, to save memory."""
    rows, widths = len(pieces[0]), list(map(width_of, columns))
    if not widths[0]:  # An image, a grid or a text is the whole input.
        return pieces.pop()
    require_size(f"{origin}, as {sum(widths):,} features,", 4 * rows * sum(widths))
    x, start = np.zeros((rows, sum(widths)), np.float32), 0
    pieces.reverse()
    for column, width in zip(columns, widths, strict=True):
        values = pieces.pop()
        if _is_categorical(column):
            known = np.flatnonzero(values >= 0)
            x[known, start + values[known].astype(int)] = 1
        else:
            x[:, start : start + width] = values
        start += width
    return x


def numeric_places(columns: Sequence[EncodedColumn]) -> tuple[int, ...] | None:
    """Return the places of the numbers in the `matrix`, unless one column is the whole input."""
    is_number = ["offsets" in each for each in columns for _ in range(width_of(each))]
    return tuple(np.flatnonzero(is_number).tolist()) if is_number else None


def _is_categorical(column: EncodedColumn) -> bool:
    return "categories" in column or "buckets" in column


def _places_among(cells: Sequence[str], column: EncodedColumn) -> NDArray[Any]:
    """Return each cell's place among the categories, or -1. `True` is `1`, and `2.0` is `2`."""

    def plain(text: str) -> object:
        word = bare(re.sub(r"(?<=\d)[ T]00:00:00(\.0+)?$", "", text))  # A date may come as a time.
        if re.fullmatch(r"0\d+", word):  # A code, and not a number.
            return word
        return {"true": 1, "false": 0}.get(word, numerals.readings(text).get("point", word))

    exact = {text: place for place, text in enumerate(column["categories"])}
    alike: dict[object, int] = {}
    for place, text in enumerate(column["categories"]):
        alike[plain(text)] = -1 if plain(text) in alike else place
    exact |= {other: exact[text] for other, text in column.get("spellings", {}).items()}
    normal = (unicodedata.normalize("NFC", cell) for cell in cells)
    return np.array([exact.get(cell, alike.get(plain(cell), -1)) for cell in normal], int)
