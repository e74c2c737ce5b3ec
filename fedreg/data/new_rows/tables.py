"""Finding a new table's columns by their names, for the encoder that training fitted."""

import collections
import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fedreg.data import column_names, ratings
from fedreg.data.encoding import EncodedColumn, Encoding
from fedreg.data.formats import detect
from fedreg.data.formats.libsvm import read_libsvm
from fedreg.data.new_rows.rows import Inputs, Rows
from fedreg.data.read_options import ReadOptions
from fedreg.data.shards import Shard
from fedreg.data.table_files import load_table, with_named_images
from fedreg.data.tables import images
from fedreg.data.tables.cells import Cells
from fedreg.data.tables.columns import clients_in
from fedreg.data.tables.encoder import Encoder, matrix
from fedreg.data.tables.fitting import Fitter
from fedreg.data.tables.roles import groups_in
from fedreg.data.tables.split_column import told_splits
from fedreg.data.tables.table import Source, Table, distinct
from fedreg.data.text.tokenizers import Vocabulary, padded
from fedreg.errors import InputError
from fedreg.notes import warning
from fedreg.printing import some
from fedreg.protocol import Arrays


class _Options(ReadOptions):
    """New rows may lack the label, by which a header is otherwise known."""

    headings: frozenset[str] = frozenset()
    has_free_text: bool = False  # type: ignore[misc]

    def is_header(self, cells: Sequence[str]) -> bool:
        return any(cell and column_names.key(cell) in self.headings for cell in cells)

    def mentions(self, heading: str) -> bool:
        return self.is_header([heading])


def options_for(inputs: Inputs, settings: Mapping[str, Any]) -> ReadOptions:
    """Return the options that a run read with, which `settings` override."""
    encoding = inputs["encoding"]
    names = encoding.get("headings") or [name for each in ratings.HEADINGS for name in each]
    # A heading that the table repeats must not count, since a label's may not be repeated.
    headings = frozenset(column_names.key(each) for each in names if f"{each}.1" not in names)
    shape, dtype = inputs["arrays"].get("x", ((), ""))
    return _Options(
        **{**encoding.get("options", {}), **settings},
        headings=headings,
        has_free_text=bool(inputs["spec"].get("vocab_size")),
        split_names=False,
        label_column=encoding.get("label") or "auto",
        image_column="auto" if dtype == "uint8" and len(shape) > 1 else None,
    )


def of_images(origin: str, files: Sequence[Shard], inputs: Inputs) -> Rows:
    """Return some images' files as rows. A folder between the top and the classes is a client."""
    table = images.table_of_images(origin, files)
    columns = {"x": _images(table, "image", inputs)}
    names = np.array([str(file.content) for file in files])
    known = functools.partial(_known, table, _Options(), {**inputs, "encoding": {"label": "label"}})
    clients = clients_in(table, "client")
    return Rows(origin, columns, np.zeros(table.rows, bool), clients, names, known=known)


def of_table(file: Shard, inputs: Inputs, settings: Mapping[str, Any]) -> Rows:
    """Return the rows of one table. `settings` override the options that the run read with."""
    origin, encoding = file.origin, inputs["encoding"]
    if "columns" not in encoding and inputs["kind"] != "ratings":
        shape = inputs["arrays"].get("x", ((),))[0]
        what = "a task's own token ids, in" if inputs["spec"].get("vocab_size") else "arrays of"
        raise InputError(
            f"{origin} is a table, but the model was trained on {what} the shape "
            f"{tuple(shape)}. Give the rows as an array, such as x in an NPZ file."
        )
    options = options_for(inputs, settings)
    if inputs["kind"] == "ratings":
        return _ratings(load_table(file, options, ratings.UNHEADED), inputs)
    if file.format == detect.LIBSVM:
        (table,) = read_libsvm([file.content], options.encoding, [], encoding.get("sparse"))
    else:
        table = load_table(file, options).with_constants(file.constants or {})
    if file.label is not None:
        table = table.with_constants({str(encoding["label"]): file.label})
    if isinstance(file.content, Arrays):
        table.sources = [Source(lambda row: f"{origin}, row {row}")]
    elif gaps := table.sources[0].gaps():
        table.notes.append(
            warning(
                f"{gaps:,} row(s) of {origin} are wholly blank, and get no line. So the later "
                "predictions are out of step with the file's lines."
            )
        )
    if not table.sources[0].is_headed and not file.beside:
        _name_by_place(table, encoding)
        if options.has_free_text and (label := encoding["label"]) in table.columns:
            labels, _ = distinct(table.text(str(label)))
            if set(labels) - {"", *inputs["class_names"]}:
                raise InputError(
                    f"{origin} has no header, and its texts seem to be cut at a comma or the like. "
                    "Give it a header, or put each text in quotation marks."
                )
    wanted = [each["name"] for each in encoding["columns"]]
    if options.image_column:
        table = _with_images(table, file, wanted[0])
    # Headings such as CD4+ and CD4- differ only in what a loose match passes over.
    keys = collections.Counter(map(column_names.key, encoding["headings"]))
    matches = {
        name: heading
        for name, heading in column_names.matched(wanted, table.columns).items()
        if heading == name or keys[column_names.key(name)] == 1
    }
    if lacked := [repr(name) for name in wanted if name not in matches]:
        raise InputError(
            f"{origin} lacks the column(s) {some(lacked, most=20)}, which the model needs. It has: "
            f"{some(list(table.columns), most=20)}."
        )
    clients = _clients(table, encoding)
    encoder = Encoder(
        table, _cells(table, options, encoding, "decimal" in settings), options.missing
    )
    pieces = [_piece(encoder, matches[c["name"]], c, inputs) for c in encoding["columns"]]
    x = matrix(origin, encoding["columns"], pieces)
    for name, count in encoder.filled.items():
        table.notes.append(
            warning(f"{count:,} missing value(s) of {name!r} take the training mean.")
        )
    for name, (count, cells) in encoder.unseen.items():
        table.notes.append(
            warning(
                f"in {count:,} row(s), {name!r} has a value that training never saw, which "
                f"counts as none of its categories: {some([cell or '(blank)' for cell in cells])}."
            )
        )
    known = functools.partial(_known, table, options, inputs)
    return Rows(origin, {"x": x}, ~encoder.is_complete, clients, notes=table.notes, known=known)


def _with_images(table: Table, file: Shard, wanted: str) -> Table:
    """Return a table with any images that it names in the column `wanted`. Each row needs one."""
    name = column_names.match(wanted, table.columns)
    if name and pa.types.is_nested(table.columns[name].type):
        return table
    table = with_named_images(table, file, ReadOptions(image_column=name or "auto"))
    found = [column for column in table.columns.values() if images.holds_images(column)]
    return replace(table, columns=table.columns | {wanted: found[0]}) if len(found) == 1 else table


def _known(table: Table, options: ReadOptions, inputs: Inputs) -> dict[str, NDArray[Any]]:
    """As `Rows.known`. A column of labels that is wholly blank counts as none."""
    found, encoding = {}, inputs["encoding"]
    if (subjects := groups_in([table], encoding.get("group"))[0]) is not None:
        found["subjects"] = subjects
    used = [encoding["label"], *(each["name"] for each in encoding.get("columns", ()))]
    if (splits := told_splits(table, [str(each) for each in used])) is not None:
        found["splits"] = splits
    name = column_names.match(encoding["label"] or "", table.columns)
    written = table.text(name).to_pylist() if name else []
    if name and any(written):
        if not all(written):
            raise table.fault(written.index(""), name, "it is blank. Label every row, or none.")
        fitter = Fitter(table, replace(options, missing="error"), list(table.columns), None)
        found["labels"] = fitter.labels(name, inputs["kind"])
    return found


def _piece(encoder: Encoder, name: str, column: EncodedColumn, inputs: Inputs) -> NDArray[Any]:
    """A text or an image gets the size that the model's input has."""
    table, (shape, dtype) = encoder.table, inputs["arrays"]["x"]
    if "tokens" in column:
        texts = table.text(name).to_pylist()
        return padded(Vocabulary(column["unit"], column["tokens"])(texts), shape[0], 0)
    if "shape" in column and images.holds_images(table.columns[name]):
        return _images(table, name, inputs)
    return encoder.encode(name, column, dtype=dtype)


def _cells(table: Table, options: ReadOptions, encoding: Encoding, is_told: bool) -> Cells:
    """The run's decimal mark holds for files like its own. A few rows may not show theirs."""
    separator = table.sources[0].separator
    if is_told or (separator and separator in encoding["separators"] and options.decimal != "auto"):
        return Cells(table, options.decimal)
    return Cells(table, "auto", expects_commas=encoding["has_commas"])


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
    if list(table.columns) == [name for name in whole if name.isdigit()]:
        return  # Any other columns were in files of their own.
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
