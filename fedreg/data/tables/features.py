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


def is_categorical(column: EncodedColumn) -> bool:
    """Return whether each of a column's values gets a feature."""
    return "categories" in column or "buckets" in column


def category_numbers(column: EncodedColumn, cells: Sequence[str]) -> NDArray[Any]:
    """Return each cell's feature among its column's, or -1 if training never saw its value."""
    if "buckets" not in column:
        return _places_among(cells, column["categories"])
    hashes = [zlib.crc32(bare(cell).encode()) for cell in cells]
    return np.array(hashes, np.int64) % column["buckets"]


def shifted(column: EncodedColumn, values: NDArray[Any]) -> NDArray[Any]:
    """Return a column's numbers as float32."""
    return np.asarray(values - column["offsets"] if any(column["offsets"]) else values, np.float32)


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
        if is_categorical(column):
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


def _places_among(cells: Sequence[str], known: Sequence[str]) -> NDArray[Any]:
    """Return each cell's place among known texts, or -1. `True` is `1`, and `2.0` is `2`."""

    def plain(text: str) -> object:
        word = bare(re.sub(r"(?<=\d)[ T]00:00:00(\.0+)?$", "", text))  # A date may come as a time.
        if re.fullmatch(r"0\d+", word):  # A code, and not a number.
            return word
        return {"true": 1, "false": 0}.get(word, numerals.readings(text).get("point", word))

    exact = {text: place for place, text in enumerate(known)}
    alike: dict[object, int] = {}
    for place, text in enumerate(known):
        alike[plain(text)] = -1 if plain(text) in alike else place
    normal = (unicodedata.normalize("NFC", cell) for cell in cells)
    return np.array([exact.get(cell, alike.get(plain(cell), -1)) for cell in normal], int)
