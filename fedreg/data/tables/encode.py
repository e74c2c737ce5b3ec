"""Turning a table's columns into labels and features, with a rule for missing cells."""

import re
import unicodedata
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fedreg.data.encoding import EncodedColumn
from fedreg.data.labels import bare, some
from fedreg.data.read_options import ReadOptions, adding
from fedreg.data.tables import images, numerals
from fedreg.data.tables.cells import Cells
from fedreg.data.tables.roles import id_role
from fedreg.data.tables.table import Table, distinct, is_list, text_of
from fedreg.errors import InputError
from fedreg.protocol import TaskKind

MOST_CATEGORIES = 1000
MOST_FAULTS = 20
CLASS_NAMES = ("none", "-", "--")
"""Among numbers they mark a missing value, but among words they may well be classes."""
Feature: TypeAlias = tuple[NDArray[Any] | None, str]
"""A column's values, and how it was read. The values are categories' numbers if they have one axis,
numbers if they have two, and the whole input if they have more."""


class ColumnReader:
    """Reads the label and the features, and keeps track of the rows that are whole."""

    def __init__(self, table: Table, options: ReadOptions, names: list[str]) -> None:
        self._table, self._options, self._cells = table, options, Cells(table, options.decimal)
        self._texts = set(options.listed("text_columns", table.origin, names))
        self._wanted = set(options.listed("keep_columns", table.origin, names))
        self._filled: dict[str, int] = {}
        self.kept = np.ones(table.rows, bool)
        self.encoded: list[EncodedColumn] = []
        """What it takes to read each feature again, from other rows."""

    @property
    def has_commas(self) -> bool:
        """Whether the numbers have decimal commas."""
        return self._cells.has_commas

    def labels(self, name: str, kind: TaskKind) -> NDArray[Any]:
        """Return the labels: numbers in regression, and otherwise whole numbers or text."""
        if is_list(self._table.columns[name].type):
            raise InputError(
                f"{self._table.origin}: the column {name!r} holds lists, as multi-label data does. "
                "fedreg predicts one class or number a row, so give each row one label."
            )
        advice, is_text = " Set missing=drop to leave such rows out.", name in self._texts
        as_text = f" If it is a class, set {adding(self._options, 'text_columns', name)}."
        if self._options.has_free_text:  # Such a task has no text_columns.
            as_text = " If it is a class, write all the classes as words."
        if kind != "regression":
            names, places = self._cells.distinct_ids(name)
            lower = np.char.lower(names)
            votes = np.where(list(map(numerals.is_number, names)), 1, -1) * np.bincount(places)
            if is_text or votes[~np.isin(lower, numerals.MISSING)].sum() < 0:
                missing = [each for each in numerals.MISSING if each not in CLASS_NAMES]
                self._drop(
                    name, np.isin(lower, [""] if is_text else missing)[places], advice + as_text
                )
                self._table.notes += twins(name, sorted(names.tolist()))
                return names.take(places)
        values = self._cells.numbers(name, "" if kind == "regression" else as_text)
        assert values is not None
        self._drop(name, np.isnan(values), advice)
        if name in self._table.class_names:  # Hugging Face marks a row that has no label with -1.
            other = " If no test row has a label, name rows that do with --test-data."
            self._drop(name, values == -1, advice + other)
        if kind == "regression":
            return values
        if (odd := (np.nan_to_num(values) % 1 != 0) | (np.abs(values) > 2**53)).any():
            cell = str(names[places[odd.argmax()]])
            problem = f"{cell!r} is no class. To predict a number, use -t regression."
            raise self._table.fault(odd.argmax(), name, problem)
        return np.array(np.nan_to_num(values), np.int64)

    def features(self, names: list[str]) -> dict[str, Feature]:
        """Read the columns, so that an error can name all that are at fault."""
        if inputs := [name for name in names if self._is_whole_input(name)]:
            return dict.fromkeys(names, (None, "unused")) | {inputs[0]: self._input(inputs)}
        features, faults = {}, {}
        for name in names:
            try:
                features[name] = self._feature(name)
            except InputError as error:
                faults[name] = error
                if len(faults) == MOST_FAULTS:
                    break
            del self._table.columns[name]
            if self._table.rows > 100_000:
                pa.default_memory_pool().release_unused()
        for name, fault in faults.items():
            others = [each for each in faults if each != name]
            raise InputError(f"{fault} These have faults too: {some(others)}.") if others else fault
        self._table.notes += self._filled_notes()
        return features

    def _filled_notes(self) -> list[str]:
        whose = "the training rows'" if self._options.scaling == "pooled" else "their client's"
        cells = [f"{count:,} missing value(s) of {name!r}" for name, count in self._filled.items()]
        if len(cells) > 3:
            counts = some([f"{n:,} of {name!r}" for name, n in self._filled.items()], most=12)
            cells = [f"{sum(self._filled.values()):,} missing values ({counts})"]
        return [f"{each} take {whose} mean." for each in cells]

    def _is_whole_input(self, name: str) -> bool:
        column = self._table.columns[name]
        is_grid = is_list(column.type) and is_list(column.type.value_type)
        return is_grid or images.holds_images(column)

    def _input(self, names: list[str]) -> Feature:
        name, origin = names[0], self._table.origin
        if len(names) > 1:
            raise InputError(
                f"{origin}: {some(names)} could each be the input. Keep one, as with "
                f"{adding(self._options, 'drop_columns', *names[1:])}."
            )
        if images.holds_images(self._table.columns[name]):
            x = images.decoded(self._table, name, self._options.input_shape)
        else:
            x = self._cells.lists(name)
            is_pixels = x.min() >= 0 and 127 < x.max() < 256 and not (x % 1).any()
            x = x.astype(np.uint8 if is_pixels or x.dtype == np.uint8 else np.float32)
            blank = np.isnan(x).reshape(len(x), -1).any(axis=1)
            self._drop(name, blank, " Set missing=drop to leave such rows out.")
        self.encoded.append({"name": name, "shape": list(x.shape[1:])})
        scaled = ", divided by 255" if x.dtype == np.uint8 else ""
        return x, f"the input{scaled}: {'x'.join(map(str, x.shape[1:]))}"

    def _feature(self, name: str) -> Feature:
        if is_list(self._table.columns[name].type):
            return self._numbers(name, self._cells.lists(name))
        if name in self._texts:
            return self._categories(name)
        either = (adding(self._options, each, name) for each in ("text_columns", "drop_columns"))
        advice = f" Correct it, or set {' or '.join(either)}."
        if (values := self._cells.numbers(name, advice, required=False)) is None:
            return self._categories(name)
        if name not in self._wanted and (role := id_role(self._table, name, values, self._options)):
            return None, role
        return self._numbers(name, values[:, None])

    def _numbers(self, name: str, values: NDArray[Any]) -> Feature:
        if (blank := np.isnan(values)).all():
            return None, "left out, as empty"
        if self._options.missing != "mean":
            advice = " Set missing=mean to fill such cells, or missing=drop."
            self._drop(name, blank.any(axis=1), advice)
        elif blank.any():
            self._filled[name] = blank.sum()
        low, high = (each.reduce(values).astype(np.float64) for each in (np.fmin, np.fmax))
        how = "numbers" if self._options.scaling == "none" else "numbers, standardized"
        # float32 would blur numbers that are close together and far from 0, such as times.
        is_far = (np.abs(low) > 100 * (high - low)) & (self._options.scaling != "none")
        offsets = np.where(is_far, low, 0)
        values = values - offsets if is_far.any() else values
        self.encoded.append({"name": name, "offsets": offsets.tolist()})
        return values.astype(np.float32), f"{how}: {np.nanmin(low):g} to {np.nanmax(high):g}"

    def _categories(self, name: str) -> Feature:
        rows, text = self._table.rows, text_of(self._table, name, self._table.columns[name])
        count, most = pc.count_distinct(text).as_py(), min(MOST_CATEGORIES, max(20, rows / 2))
        if name in self._wanted:
            most = MOST_CATEGORIES
        elif name not in self._texts and re.match(r"\d{1,4}([-/.])\w{1,3}\1\d", str(pc.max(text))):
            most = 20
        if count > most:
            keep = adding(self._options, "keep_columns", name)
            raise InputError(
                f"{self._table.origin}: the column {name!r} has {count:,} different texts in "
                f"{rows:,} rows, such as {str(text[0])[:40]!r}. Ids, dates and free text are no "
                f"features. Leave it out with --set {adding(self._options, 'drop_columns', name)}."
                + (f" If they are categories, set {keep}." if count <= MOST_CATEGORIES else "")
                + (" To learn from free text, use -t text." if " " in str(text[0]) else "")
            )
        cells, places = distinct(text)
        names, numbers = np.unique(
            [unicodedata.normalize("NFC", c) for c in cells], return_inverse=True
        )
        self._table.notes += twins(name, names.tolist())
        self.encoded.append({"name": name, "categories": names.tolist()})
        shown = some([each or "(blank)" for each in names])
        return numbers.astype(np.int16)[places], f"text, one-hot: {len(names):,} values, {shown}"

    def _drop(self, name: str, blank: NDArray[Any], advice: str) -> None:
        if blank.any() and self._options.missing != "drop":
            cell = self._table.columns[name][int(blank.argmax())].as_py()
            what = f"{repr(cell)[:60]} marks a missing value"
            what = "the cell is blank" if cell in ("", None) else what
            raise self._table.fault(blank.argmax(), name, f"{what}.{advice}")
        self.kept &= ~blank


def twins(name: str, values: list[str]) -> list[str]:
    """Return a warning if two of a column's values are two spellings of one."""
    first: dict[str, str] = {}
    for value in values:
        if (other := first.setdefault(bare(value), value)) != value:
            return [f"Warning: in {name!r}, {other!r} and {value!r} count as two."]
    return []
