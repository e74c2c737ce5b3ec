"""Reading a training table's labels, and fitting the encoding of its other columns."""

import re
import shlex
import unicodedata
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fedreg.data.column_names import spelt
from fedreg.data.encoding import READ_AGAIN, EncodedColumn, Encoding
from fedreg.data.labels import bare
from fedreg.data.read_options import ReadOptions, adding, usual_scaling
from fedreg.data.tables import images, leaks, numerals
from fedreg.data.tables.cells import Cells
from fedreg.data.tables.encoder import TO_DROP, Encoder
from fedreg.data.tables.roles import as_times
from fedreg.data.tables.table import Table, distinct, is_list
from fedreg.errors import InputError, Question
from fedreg.printing import some
from fedreg.protocol import Examples, TaskKind
from fedreg.protocol.options import plain

MOST_CATEGORIES, BUCKETS = 1000, 64
MOST_FAULTS = 20
CLASS_NAMES = ("none", "-", "--")
"""Among numbers they mark a missing value, but among words they may well be classes."""
Feature: TypeAlias = tuple[NDArray[Any] | None, str]
"""A column's values, and how it was read. The values are categories' numbers if they have one axis,
numbers if they have two, and the whole input if they have more."""


class Fitter(Encoder):
    """Reads the label, and settles how each other column is encoded."""

    def __init__(
        self, table: Table, options: ReadOptions, names: list[str], time: str | None = None
    ) -> None:
        super().__init__(table, Cells(table, options.decimal), options.missing)
        self._options = options
        self._texts = set(options.listed("text_columns", table.origin, names))
        self._wanted = {*options.listed("keep_columns", table.origin, names), time}
        self._labels: NDArray[Any] | None = None
        self._has_others = False
        self.columns: list[EncodedColumn] = []

    def encoding(self, headings: list[str], label: str | None, client: str | None) -> Encoding:
        """Return what it takes to encode other rows alike."""
        options = {name: plain(getattr(self._options, name)) for name in READ_AGAIN}
        if not self.table.sources[0].is_headed:
            options["header"] = "false"
        elif options["header"] == "two":  # New rows under one line must not lose the first.
            options["header"] = "auto"
        return {
            "columns": self.columns,
            "headings": headings,
            "label": label,
            "client": client,
            "separators": sorted({source.separator for source in self.table.sources}),
            "has_commas": self.cells.has_commas,
            "sparse": self.table.sparse,
            "options": options,
        }

    def examples(self, columns: dict[str, Any], trained: int, *beside: list[Any]) -> list[Examples]:
        """Return the complete rows among the first `trained`, and among any test rows after them.

        `beside` are each split's clients, groups and times.
        """
        splits = []
        for rows, *fields in zip((slice(trained), slice(trained, None)), *beside, strict=False):
            split = Examples({name: column[rows] for name, column in columns.items()}, *fields)
            is_complete = self.is_complete[rows]
            splits.append(split if is_complete.all() else split.take(is_complete))
        return splits

    def labels(self, name: str, kind: TaskKind) -> NDArray[Any]:
        """Return the labels: numbers in regression, and otherwise whole numbers or text."""
        labels = self._read_labels(name, kind)
        self._labels = None if kind == "generation" else labels
        return labels

    def _read_labels(self, name: str, kind: TaskKind) -> NDArray[Any]:
        if is_list(self.table.columns[name].type):
            raise InputError(
                f"{self.table.origin}: the column {name!r} holds lists, as multi-label data does. "
                "fedreg predicts one class or number a row, so give each row one label."
            )
        is_text = name in self._texts
        as_text = f" If it is a class, set {self._flag('text_columns', name)}."
        if self._options.has_free_text:  # Such a task has no text_columns.
            as_text = " If it is a class, write all the classes as words."
        if kind != "regression":
            names, places = self.cells.distinct_ids(name)
            lower = np.char.lower(names)
            votes = np.where(list(map(numerals.is_number, names)), 1, -1) * np.bincount(places)
            is_text |= any(re.fullmatch(r"\d{17,}", each) for each in names)  # No float holds it.
            if is_text or votes[~np.isin(lower, numerals.MISSING)].sum() < 0:
                missing = [each for each in numerals.MISSING if each not in CLASS_NAMES]
                self.drop(
                    name, np.isin(lower, [""] if is_text else missing)[places], TO_DROP + as_text
                )
                return one_spelling(self.table, name, names, self._options).take(places)
        values = self.cells.numbers(name, "" if kind == "regression" else as_text)
        assert values is not None
        self.drop(name, np.isnan(values))
        if name in self.table.class_names:  # Hugging Face marks a row that has no label with -1.
            other = " If no test row has a label, name rows that do with --test-data."
            self.drop(name, values == -1, TO_DROP + other)
        if kind == "regression":
            return values
        if (odd := (np.nan_to_num(values) % 1 != 0) | (np.abs(values) > 2**53)).any():
            cell = str(names[places[odd.argmax()]])
            problem = f"{cell!r} is no class. To predict a number, use -t regression."
            raise self.table.fault(odd.argmax(), name, problem)
        return np.array(np.nan_to_num(values), np.int64)

    def features(self, names: list[str]) -> dict[str, Feature]:
        """Read the columns, so that an error can name all that are at fault."""
        if inputs := [name for name in names if self._is_whole_input(name)]:
            return dict.fromkeys(names, (None, "unused")) | {inputs[0]: self._input(inputs)}
        features, faults, self._has_others = {}, dict[str, InputError](), len(names) > 1
        for name in names:
            try:
                features[name] = self._feature(name)
            except Question:
                if not faults:
                    raise
            except InputError as error:
                faults[name] = error
                if len(faults) == MOST_FAULTS:
                    break
            del self.table.columns[name]
            if self.table.rows > 100_000:
                pa.default_memory_pool().release_unused()
        for name, fault in faults.items():
            others = [each for each in faults if each != name]
            raise InputError(f"{fault} These have faults too: {some(others)}.") if others else fault
        self.table.notes += self._filled_notes()
        return features

    def _filled_notes(self) -> list[str]:
        given = self._options.scaling
        mean = {
            "pooled": "the training rows' mean",
            "public": "the public mean, or 0 if there is none",
        }.get(usual_scaling(self._options) if given == "auto" else given, "their client's mean")
        cells = [f"{count:,} missing value(s) of {name!r}" for name, count in self.filled.items()]
        if len(cells) > 3:
            counts = some([f"{n:,} of {name!r}" for name, n in self.filled.items()], most=12)
            cells = [f"{sum(self.filled.values()):,} missing values ({counts})"]
        return [f"{each} take {mean}." for each in cells]

    def _is_whole_input(self, name: str) -> bool:
        column = self.table.columns[name]
        is_grid = is_list(column.type) and is_list(column.type.value_type)
        return is_grid or images.holds_images(column)

    def _input(self, names: list[str]) -> Feature:
        name, origin = names[0], self.table.origin
        if len(names) > 1:
            raise InputError(
                f"{origin}: {some(names)} could each be the input. Keep one, as with "
                f"{self._flag('drop_columns', *names[1:])}."
            )
        is_images = images.holds_images(self.table.columns[name])
        shape = self._options.input_shape
        x = images.decoded(self.table, name, shape) if is_images else self.cells.lists(name)
        self.columns.append({"name": name, "shape": list(x.shape[1:])})
        if not is_images:
            is_pixels = x.min() >= 0 and 127 < x.max() < 256 and not (x % 1).any()
            dtype = "uint8" if is_pixels or x.dtype == np.uint8 else "float32"
            x = self.encode(name, self.columns[-1], x, dtype)
        scaled = ", divided by 255" if x.dtype == np.uint8 else ""
        return x, f"the input{scaled}: {'x'.join(map(str, x.shape[1:]))}"

    def _feature(self, name: str) -> Feature:
        if is_list(self.table.columns[name].type):
            return self._numbers(name, self.cells.lists(name))
        if name in self._texts:
            return self._categories(name)
        either = self._flag("text_columns", name), self._flag("drop_columns", name)
        advice = f" Correct it, or set {' or '.join(either)}."
        if (values := self.cells.numbers(name, advice, required=False)) is None:
            if count := self.cells.stray_numbers.get(name):
                raise Question(
                    f"{self.table.origin}: {name!r} is mostly text, but has {count:,} number(s).",
                    {
                        "they are all categories": adding(self._options, "text_columns", name),
                        "it is of no use": adding(self._options, "drop_columns", name),
                    },
                )
            return self._categories(name)
        if name not in self._wanted:
            if leaks.is_row_number(self.table, values):
                return None, "left out, as row numbers"
            leaks.require_no_serial(self.table, name, values, self._options)
            self._require_no_label(name, values)
        return self._numbers(name, values[:, None])

    def _flag(self, option: str, *names: str) -> str:
        return shlex.quote(adding(self._options, option, *names))

    def _require_no_label(self, name: str, values: NDArray[Any]) -> None:
        if self._labels is not None and name not in self._wanted and self._has_others:
            leaks.require_no_label(self.table.origin, name, values, self._labels, self._options)

    def _numbers(self, name: str, values: NDArray[Any]) -> Feature:
        is_unpooled = self._options.is_unpooled
        if np.isnan(values).all() and not is_unpooled:
            return None, "left out, as empty"
        low, high = (each.reduce(values).astype(np.float64) for each in (np.fmin, np.fmax))
        how = "numbers" if self._options.scaling == "none" else "numbers, standardized"
        # float32 would blur numbers that are close together and far from 0, such as times.
        may_shift = self._options.scaling != "none" and not is_unpooled
        offsets = np.where((np.abs(low) > 100 * (high - low)) & may_shift, low, 0)
        self.columns.append({"name": name, "offsets": offsets.tolist()})
        span = f"{np.fmin.reduce(low):g} to {np.fmax.reduce(high):g}"
        return self.encode(name, self.columns[-1], values), f"{how}: {span}"

    def _categories(self, name: str) -> Feature:
        rows, text = self.table.rows, self.table.text(name)
        count, most = pc.count_distinct(text).as_py(), min(MOST_CATEGORIES, max(20, rows / 2))
        is_date = re.match(r"\d{1,4}([-/.])\w{1,3}\1\d", str(pc.max(text)))
        if name in self._wanted:
            most = MOST_CATEGORIES
        elif name not in self._texts and is_date:
            most = 20
        if count > most:
            answers = {"it is of no use": adding(self._options, "drop_columns", name)}
            if count <= MOST_CATEGORIES:
                answers["they are categories"] = adding(self._options, "keep_columns", name)
            if is_date and as_times(self.table, name) is not None:
                answers["it is each row's time"] = f"time_column={spelt(name)}"
            elif count < rows and not is_date:
                answers["it is each row's subject"] = f"group_column={spelt(name)}"
            is_prose = " " in str(text[0]) and not is_date
            raise Question(
                f"{self.table.origin}: the column {name!r} has {count:,} different texts in "
                f"{rows:,} rows, such as {str(text[0])[:40]!r}. Ids, dates and free text are no "
                f"features.{' To learn from free text, use -t text.' if is_prose else ''}",
                answers,
            )
        cells, places = distinct(text)
        written = [unicodedata.normalize("NFC", cell) for cell in cells]
        meant = one_spelling(self.table, name, np.array(written), self._options).tolist()
        names = sorted(set(meant))
        self._require_no_label(name, places)
        column: EncodedColumn = {"name": name, "categories": names}
        if spellings := {w: m for w, m in zip(written, meant, strict=True) if w != m}:
            column["spellings"] = spellings
        how = f"text, one-hot: {len(names):,} values, {some([each or '(blank)' for each in names])}"
        if self._options.is_unpooled:
            column, how = {"name": name, "buckets": BUCKETS}, f"text, hashed: {BUCKETS} features"
        self.columns.append(column)
        return self.encode(name, column), how


def one_spelling(
    table: Table, name: str, values: NDArray[Any], options: ReadOptions
) -> NDArray[Any]:
    """Return a column's different values, with any spellings of one treated as the user says."""
    first: dict[str, str] = {}
    for value in () if options.spellings == "distinct" else sorted(values.tolist()):
        other = first.setdefault(bare(value), value)
        if other != value and options.spellings == "auto":
            raise Question(
                f"{table.origin}: the column {name!r} has both {other!r} and {value!r}.",
                {"they are the same": "spellings=same", "they differ": "spellings=distinct"},
            )
    return np.array([first[bare(each)] for each in values.tolist()]) if first else values
