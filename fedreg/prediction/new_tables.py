"""Encoding a new table's columns as the training table's were. They are found by their names."""

import collections
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg.data import column_names, ratings
from fedreg.data.encoding import EncodedColumn, Encoding
from fedreg.data.formats import detect
from fedreg.data.formats.images import table_of_images
from fedreg.data.formats.libsvm import read_libsvm
from fedreg.data.labels import some
from fedreg.data.read_options import ReadOptions
from fedreg.data.shards import Shard
from fedreg.data.table_files import load_table
from fedreg.data.tables import features, images
from fedreg.data.tables.cells import Cells
from fedreg.data.tables.columns import clients_in
from fedreg.data.tables.table import Source, Table, distinct, is_list, text_of
from fedreg.data.text.tokenizers import Vocabulary, padded
from fedreg.errors import InputError
from fedreg.prediction.description import Inputs
from fedreg.prediction.rows import Rows
from fedreg.protocol import Arrays


class _Options(ReadOptions):
    """New rows may lack the label, by which a header is otherwise known."""

    headings: frozenset[str] = frozenset()
    has_free_text: bool = False  # type: ignore[misc]

    def is_header(self, cells: Sequence[str]) -> bool:
        return any(cell and column_names.key(cell) in self.headings for cell in cells)


def of_images(origin: str, files: Sequence[Shard], inputs: Inputs) -> Rows:
    """Return some images' files as rows. A folder between the top and the classes is a client."""
    table = table_of_images(origin, files)
    columns, names = (
        {"x": _images(table, "image", inputs)},
        np.array([str(f.content) for f in files]),
    )
    return Rows(origin, columns, np.zeros(table.rows, bool), clients_in(table, "client"), names)


def of_table(
    data: Path | Arrays,
    format: str | None,
    inputs: Inputs,
    settings: Mapping[str, Any],
    constants: Mapping[str, str] | None = None,
) -> Rows:
    """Return the rows of one table. `settings` override the options that the run read with.

    `constants` are the columns that its folders give.
    """
    encoding = inputs["encoding"]
    origin = str(data) if isinstance(data, Path) else "The data"
    if "columns" not in encoding and inputs["kind"] != "ratings":
        shape = inputs["arrays"].get("x", ((),))[0]
        raise InputError(
            f"{origin} is a table, but the model was trained on arrays of the shape "
            f"{tuple(shape)}. Give the rows as an array, such as x in an NPZ file."
        )
    names = encoding.get("headings") or [name for each in ratings.HEADINGS for name in each]
    # A heading that the table repeats must not count, since a label's may not be repeated.
    headings = frozenset(column_names.key(each) for each in names if f"{each}.1" not in names)
    options = _Options(
        **{**encoding.get("options", {}), **settings},
        headings=headings,
        has_free_text=bool(inputs["spec"].get("vocab_size")),
    )
    if inputs["kind"] == "ratings":
        return _ratings(load_table(data, options, format, ratings.UNHEADED), inputs)
    if format == detect.LIBSVM:
        assert isinstance(data, Path)
        (table,) = read_libsvm([data], options.encoding, [], encoding.get("sparse"))
    else:
        table = load_table(data, options, format).with_constants(constants or {})
    if isinstance(data, Arrays):
        table.sources = [Source(lambda row: f"{origin}, row {row}")]
    elif gaps := table.sources[0].gaps():
        table.notes.append(
            f"Warning: {gaps:,} row(s) of {origin} are wholly blank, and get no line. So the later "
            "predictions are out of step with the file's lines."
        )
    if format == detect.TEXT and options.header == "false":
        _name_by_place(table, encoding)
        if options.has_free_text and (label := encoding["label"]) in table.columns:
            labels, _ = distinct(text_of(table, str(label), table.columns[str(label)]))
            if set(labels) - {"", *inputs["class_names"]}:
                raise InputError(
                    f"{origin} has no header, and its texts seem to be cut at a comma or the like. "
                    "Give it a header, or put each text in quotation marks."
                )
    wanted = [each["name"] for each in encoding["columns"]]
    # Headings such as CD4+ and CD4- differ only in what a loose match passes over.
    keys = collections.Counter(map(column_names.key, encoding["headings"]))
    found = {
        name: heading
        for name, heading in column_names.matched(wanted, table.columns).items()
        if heading == name or keys[column_names.key(name)] == 1
    }
    if lacked := [repr(name) for name in wanted if name not in found]:
        raise InputError(
            f"{origin} lacks the column(s) {some(lacked, most=20)}, which the model needs. It has: "
            f"{some(list(table.columns), most=20)}."
        )
    rows = Rows(origin, {}, np.zeros(table.rows, bool), _clients(table, encoding))
    reader = _Reader(
        table,
        _cells(table, options, encoding, "decimal" in settings),
        options.missing,
        inputs,
        rows,
    )
    pieces = [reader.read(found[each["name"]], each) for each in encoding["columns"]]
    rows.columns["x"] = features.matrix(origin, encoding["columns"], pieces)
    rows.notes[:0] = table.notes
    return rows


def _cells(table: Table, options: ReadOptions, encoding: Encoding, is_told: bool) -> Cells:
    """The run's decimal mark holds for files like its own. A few rows may not show theirs."""
    separator = table.sources[0].separator
    if is_told or (separator and separator in encoding["separators"] and options.decimal != "auto"):
        return Cells(table, options.decimal)
    return Cells(table, "auto", expects_commas=encoding["has_commas"])


class _Reader:
    def __init__(
        self, table: Table, cells: Cells, missing: str, inputs: Inputs, rows: Rows
    ) -> None:
        self._table, self._cells, self._missing = table, cells, missing
        self._inputs, self._rows = inputs, rows

    def read(self, name: str, column: EncodedColumn) -> NDArray[Any]:
        """Return one column's values, as `features.matrix` takes them."""
        if features.is_categorical(column):
            return self._categories(name, column)
        cells = self._table.columns[name]
        if "tokens" in column:
            texts = text_of(self._table, name, cells).to_pylist()
            (length,), _ = self._inputs["arrays"]["x"]
            return padded(Vocabulary(column["unit"], column["tokens"])(texts), length, 0)
        if images.holds_images(cells):
            return _images(self._table, name, self._inputs)
        values: Any = (self._cells.lists if is_list(cells.type) else self._cells.numbers)(name)
        values = values[:, None] if values.ndim == 1 else values
        shape = tuple(column["shape"]) if "shape" in column else (len(column["offsets"]),)
        if values.shape[1:] != shape:
            problem = f"a cell has the shape {values.shape[1:]}, but in training it had {shape}."
            raise self._table.fault(0, name, problem)
        self._note_blanks(name, np.isnan(values).reshape(len(values), -1).any(axis=1), column)
        if "offsets" in column:
            return features.shifted(column, values)
        values, dtype = np.nan_to_num(values), self._inputs["arrays"]["x"][1]
        # Values that are no pixels keep a type that is then refused.
        is_kept = dtype != "uint8" or (values == values.astype(np.uint8)).all()
        return np.asarray(values, dtype if is_kept else np.float32)

    def _note_blanks(self, name: str, blank: NDArray[Any], column: EncodedColumn) -> None:
        if not blank.any():
            return
        if self._missing == "drop":
            self._rows.skipped |= blank
        elif self._missing == "mean" and "offsets" in column:
            self._rows.notes.append(
                f"Warning: {blank.sum():,} missing value(s) of {name!r} take the training mean."
            )
        else:
            advice = "Set missing=mean to fill such cells, or missing=drop to skip their rows."
            raise self._table.fault(blank.argmax(), name, f"the value is missing. {advice}")

    def _categories(self, name: str, column: EncodedColumn) -> NDArray[Any]:
        cells, places = distinct(text_of(self._table, name, self._table.columns[name]))
        numbers = features.category_numbers(column, cells)
        if unknown := [cell or "(blank)" for cell, n in zip(cells, numbers, strict=True) if n < 0]:
            self._rows.notes.append(
                f"Warning: in {(numbers[places] < 0).sum():,} row(s), {name!r} has a value that "
                f"training never saw, which counts as none of its categories: {some(unknown)}."
            )
        return np.asarray(numbers[places])


def _images(table: Table, name: str, inputs: Inputs) -> NDArray[Any]:
    """Decode images at the size and in the colours of training."""
    shape, dtype = inputs["arrays"].get("x", ((), ""))
    if dtype != "uint8" or len(shape) not in (2, 3) or list(shape[2:]) not in ([], [1], [3]):
        raise InputError(f"{table.origin} holds images, but the model wasn't trained on pixels.")
    return images.decoded(table, name, (*shape, 1)[:3])


def _name_by_place(table: Table, encoding: Encoding) -> None:
    """Without a header, the columns must be those of training, with or without the label."""
    whole = encoding["headings"]
    unlabelled = [name for name in whole if name != encoding["label"]]
    if len(table.columns) not in (len(whole), len(unlabelled)):
        raise InputError(
            f"{table.origin} has no header and {len(table.columns)} columns, but training had "
            f"{len(whole)} with the label."
        )
    names = whole if len(table.columns) == len(whole) else unlabelled
    table.columns = dict(zip(names, table.columns.values(), strict=True))


def _clients(table: Table, encoding: Encoding) -> NDArray[Any] | None:
    features = {each["name"] for each in encoding["columns"]}
    free = [name for name in table.columns if name not in features]
    named = column_names.match(encoding["client"] or "", free)
    sure = column_names.obvious(table.origin, column_names.CLIENTS[:1], free)
    # A blank id is no fault here, since a global model has no use for it.
    return Cells(table, "point").ids(name) if (name := named or sure) else None


def _ratings(table: Table, inputs: Inputs) -> Rows:
    user, item = (
        column_names.obvious(table.origin, [names], table.columns) for names in ratings.HEADINGS[:2]
    )
    if item is None:
        raise InputError(
            f"{table.origin} lacks the column 'item'. It has: {some(list(table.columns))}."
        )
    cells = Cells(table, "point")
    known = inputs["encoding"].get("items") or list(map(str, range(inputs["spec"]["items"])))
    (ids, places), index = cells.distinct_ids(item), {id: n for n, id in enumerate(known)}
    numbers = np.array([index.get(id, -1) for id in ids.tolist()])[places]
    columns = {"item": np.maximum(numbers, 0).astype(np.int32)}
    users = cells.ids(user) if user else None
    return Rows(table.origin, columns, numbers < 0, users, notes=table.notes)
