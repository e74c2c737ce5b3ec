"""Reading new rows, in any form that training data can have."""

import collections
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg.data import column_names
from fedreg.data.axes import arranged
from fedreg.data.checked_open import load_arrays
from fedreg.data.datasets.reading import shards_of
from fedreg.data.datasets.returned import as_data, has_datasets
from fedreg.data.encoding import READ_AGAIN
from fedreg.data.file_names import told_by
from fedreg.data.folders import files_of
from fedreg.data.formats import detect, idx
from fedreg.data.formats.leaf import read_leaf
from fedreg.data.formats.named_arrays import Named, checked_features, checked_labels, role_of
from fedreg.data.new_rows.rows import Inputs, Rows
from fedreg.data.read_options import ReadOptions
from fedreg.data.shards import TEST, Shard, divided
from fedreg.errors import InputError, suggest
from fedreg.printing import some
from fedreg.protocol import Arrays


def read_rows(given: Any, inputs: Inputs, options: Mapping[str, Any]) -> Rows:
    """Read a path, a table of columns, a list of dicts, or an array. `options` are of reading."""
    if unknown := sorted(options.keys() - READ_AGAIN):
        raise InputError(
            f"{unknown[0]} is no option of reading new rows. {suggest(unknown[0], READ_AGAIN)}"
        )
    given = Path(given).expanduser() if isinstance(given, str | os.PathLike) else given
    if has_datasets(given if isinstance(given, Path) else (given := as_data(given))):
        return _of_datasets(given, inputs, options)
    if isinstance(given, Path):
        return _of_path(given, inputs, options)
    if isinstance(given, Sequence) and given and all(isinstance(row, Mapping) for row in given):
        names = dict.fromkeys(name for row in given for name in row)
        given = {name: [row.get(name) for row in given] for name in names}
    if isinstance(given, Arrays):
        given = given.by_name
    if Arrays.can_hold(given):
        return _as_trained(_of_columns(Arrays(given), inputs, options), inputs)
    return _as_trained(_of_arrays("The array", Arrays({"x": given}).by_name, inputs), inputs)


def _of_path(path: Path, inputs: Inputs, options: Mapping[str, Any]) -> Rows:
    from fedreg.data.new_rows import tables  # It needs pyarrow, which is slow to import.

    notes: list[str] = []
    if path.is_file() and detect.family_of(path) == detect.IMAGES:
        files = [Shard(str(path), path, format=detect.IMAGES)]
    else:
        reading = tables.options_for(inputs, options)
        files = files_of(path, reading, notes)
        if pattern := reading.file_names:
            files = [told_by(pattern, each) or each for each in files]
    if files[0].format == detect.IMAGES:
        rows = tables.of_images(str(path), files, inputs)
        return _as_trained(replace(rows, notes=notes), inputs)
    pieces = []
    for file in files:
        format = detect.format_of(file.content)
        if format in (detect.NPZ, detect.IDX, detect.LEAF, detect.SQLITE):
            pieces.append(_of_arrays(file.origin, _arrays_in(file.content, format), inputs))
        else:
            pieces.append(tables.of_table(file._replace(format=format), inputs, options))
    pieces = [_as_trained(each, inputs) for each in pieces]
    if inputs["clients"] == "made":  # A file's name has nothing to do with a partition's ids.
        files = [each._replace(client=None) for each in files]
    return _joined(path, files, pieces, notes) if path.is_dir() else pieces[0]


def _of_datasets(given: Any, inputs: Inputs, options: Mapping[str, Any]) -> Rows:
    from fedreg.data.new_rows import tables

    notes: list[str] = []
    form = inputs["spec"].get("item_form") or {}
    label = form["keys"][1] if form.get("keys") else "auto"
    reading = ReadOptions(random_transform="frozen", label_column=label)
    shards = shards_of(given, reading, notes)
    if isinstance(read := shards[0].content, Arrays):
        return replace(
            _as_trained(_of_arrays(str(given), read.by_name, inputs), inputs), notes=notes
        )
    train, test = divided(shards, [], [])
    pieces = [_as_trained(tables.of_table(each, inputs, options), inputs) for each in test or train]
    return replace(_joined(given, test or train, pieces, notes), is_one_split=bool(test))


def _joined(folder: Path, files: Sequence[Shard], pieces: Sequence[Rows], notes: list[str]) -> Rows:
    """A file's name gives its client, unless its rows name theirs."""
    clients = [
        np.repeat(file.client or "", len(rows)) if rows.clients is None else rows.clients
        for file, rows in zip(files, pieces, strict=True)
    ]

    def known() -> dict[str, NDArray[Any]]:
        first, *others = found = [each.known() for each in pieces]
        if any(each.keys() != first.keys() for each in others):
            raise InputError(f"Only some of the files in {folder} have labels, subjects or splits.")
        return {name: np.concatenate([each[name] for each in found]) for name in first}

    return Rows(
        str(folder),
        {name: np.concatenate([p.columns[name] for p in pieces]) for name in pieces[0].columns},
        np.concatenate([each.skipped for each in pieces]),
        np.concatenate(clients) if any((each != "").any() for each in clients) else None,
        np.repeat([each.origin for each in files], list(map(len, pieces))),
        [*notes, *(note for each in pieces for note in each.notes)],
        known,
        any(each.is_one_split for each in pieces),
    )


def _arrays_in(file: Path, format: str) -> Mapping[str, NDArray[Any]]:
    if format == detect.SQLITE:
        raise InputError(
            f"{file} is a database, from which no new rows are read. Save it as an NPZ."
        )
    if format == detect.IDX:
        return {"x": idx.read_idx(idx.idx_pair(file).get("x", file))}
    return load_arrays(file) if format == detect.NPZ else read_leaf(file)


def _of_columns(given: Arrays, inputs: Inputs, options: Mapping[str, Any]) -> Rows:
    from fedreg.data.new_rows import tables

    # A single value is taken for one row's.
    columns = {name: np.atleast_1d(each) for name, each in given.by_name.items()}
    table = inputs["encoding"].get("columns", ())
    is_whole = all("shape" in each for each in table) and any(v.ndim > 1 for v in columns.values())
    if inputs["kind"] != "ratings" and (is_whole or not table):
        return _of_arrays("The data", columns, inputs)
    given.by_name = {name: _cells(each) for name, each in columns.items()}
    return tables.of_table(Shard("The data", given), inputs, options)


def _cells(values: NDArray[Any]) -> NDArray[Any]:
    """Return a flat column, whose cells may be lists."""
    return values if values.ndim == 1 else np.fromiter(values.tolist(), object, len(values))


def _of_arrays(origin: str, arrays: Mapping[str, NDArray[Any]], inputs: Inputs) -> Rows:
    table = inputs["encoding"].get("columns", ())
    if inputs["kind"] == "ratings" or any("shape" not in each for each in table):
        raise InputError(
            f"{origin} is no table, but the model needs named columns: "
            f"{some([each['name'] for each in table] or ['user', 'item'], most=30)}."
        )
    named = collections.defaultdict(list)
    for name in arrays:
        named[role_of(name)].append(name)
    splits = [split for split, role in named if role == "x"]
    split = TEST if TEST in splits else next(iter(splits), None)
    if len(named[split, "x"]) > 1 or (len(splits) > 1 and split != TEST):
        raise InputError(f"{origin} holds {some(sorted(arrays))}. Name the rows to score x_test.")
    columns = {}
    first = next((each["name"] for each in table), "x")
    for name, (_, dtype) in inputs["arrays"].items():
        if name == "y":
            continue
        stored = column_names.match(first if name == "x" else name, arrays)
        if name == "x" and named[split, "x"]:
            stored = named[split, "x"][0]
        if stored is None or not arrays[stored].ndim or not len(arrays[stored]):
            raise InputError(f"{origin} has no rows of {name}. It holds: {some(sorted(arrays))}.")
        columns[name] = _checked(f"{origin}: {stored}", arrays[stored], np.dtype(dtype))
    count = len(next(iter(columns.values())))
    clients = _ids(arrays[named[split, "client"][0]], count) if named[split, "client"] else None
    if len({count, *(len(each) for each in (*columns.values(), clients) if each is not None)}) > 1:
        raise InputError(f"The arrays of {origin} must all have one length, which is {count:,}.")
    notes = [f"Of {origin}, only {named[split, 'x'][0]} is scored."] if len(splits) > 1 else []

    def known() -> dict[str, NDArray[Any]]:
        if not (names := named[split, "y"]):
            return {}
        return {
            "labels": checked_labels(origin, Named(names[0], arrays[names[0]]), inputs["kind"], [])
        }

    return Rows(
        origin, columns, np.zeros(count, bool), clients, None, notes, known, len(splits) > 1
    )


def _checked(where: str, values: NDArray[Any], trained: np.dtype[Any]) -> NDArray[Any]:
    if trained.kind != "i":
        return checked_features(where, values).reshape(values.shape)
    if values.dtype.kind not in "iu":
        raise InputError(f"{where} must hold whole numbers, as in training, not {values.dtype}.")
    return values.astype(trained)


def _ids(given: NDArray[Any], count: int) -> NDArray[Any]:
    ids = given.ravel() if given.ndim else np.repeat(given, count)
    is_whole = ids.dtype.kind == "f" and not (ids % 1).any()
    return (ids.astype(np.int64) if is_whole else ids).astype(str)


def _as_trained(rows: Rows, inputs: Inputs) -> Rows:
    """Give `x` the axes and the type that it had in training, or refuse it."""
    if "x" not in rows.columns:
        return rows
    x, axes = rows.columns["x"], inputs["encoding"].get("axes")
    shape, dtype = inputs["arrays"]["x"]
    stored = axes["stored"] if axes else shape

    def fits(wanted: Sequence[int]) -> bool:
        return [n for n in x.shape[1:] if n != 1] == [n for n in wanted if n != 1]

    if axes and fits(stored):
        x = arranged(x, axes)
    elif not fits(shape):
        raise InputError(
            f"{rows.origin}: an example has the shape {x.shape[1:]}, but the model was trained on "
            f"{tuple(stored)}. The first axis must count the rows."
        )
    if (x.dtype == np.uint8) != (dtype == "uint8"):
        raise InputError(
            f"{rows.origin} holds {x.dtype}, but the model was trained on {dtype}. Only uint8 is "
            f"divided by 255, so their scales would differ. Give the rows as {dtype}."
        )
    x = np.array(x.reshape(len(x), *shape), dtype, order="C")
    return replace(rows, columns={**rows.columns, "x": x})
