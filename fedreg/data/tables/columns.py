"""From a table to examples: which column is the label, the client, a feature or an id."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from fedreg.data import column_names
from fedreg.data.checked_open import require_size
from fedreg.data.labels import labelled_dataset, some
from fedreg.data.read_options import ReadOptions
from fedreg.data.tables.cells import Cells
from fedreg.data.tables.encode import ColumnReader, twins
from fedreg.data.tables.table import Table, joined
from fedreg.errors import InputError
from fedreg.protocol import Dataset, Examples, TaskKind


def dataset_of_tables(
    train: Table, test: Table | None, kind: TaskKind, options: ReadOptions
) -> Dataset:
    """Return the examples in some tables, which are emptied on the way to save memory."""
    origin, names, splits = train.origin, list(train.columns), [train, *([test] if test else [])]
    label, client = _roles(train, kind, options)
    texts = options.listed("text_columns", origin, names)
    about = dict.fromkeys(names, "") | _left_out(train, options, {label, client, *texts})
    clients = [_clients(each, client) for each in splits]
    if client:
        about[client] = "the client"
    train.columns = {name: each for name, each in train.columns.items() if not about[name]}
    if not train.columns.keys() - {label}:
        raise InputError(f"{origin} has no column to learn from, only: {some(names)}.")
    table = joined(origin, splits)
    for each in splits:
        each.columns.clear()

    reader = ColumnReader(table, options)
    columns = {"y": reader.labels(label, kind, label in texts)} if label else {}
    about |= {label: "the label"} if label else {}
    features = _features(reader, [name for name in table.columns if name != label], texts)
    about |= {name: how for name, (_, how) in features.items()}
    notes = [_summary(origin, about), *table.notes]
    columns["x"], numeric = _matrix(origin, [features.pop(name)[0] for name in list(features)])
    if not reader.kept.all():
        notes.append(f"Left out: {(~reader.kept).sum():,} row(s) with a missing value.")

    def examples(index: int) -> Examples:
        rows = slice(train.rows, None) if index else slice(train.rows)
        whole = Examples({name: each[rows] for name, each in columns.items()}, clients[index])
        return whole if reader.kept[rows].all() else whole.take(reader.kept[rows])

    if not reader.kept[: train.rows].any():
        raise InputError(f"Every row of {origin} has a missing value.")
    dataset = labelled_dataset(origin, examples(0), examples(1) if test else None, kind, notes)
    return replace(dataset, standardize=numeric, about=about)


def _features(
    reader: ColumnReader, names: list[str], texts: list[str]
) -> dict[str, tuple[NDArray[Any], str]]:
    """Read every column, so that an error can name all that are at fault."""
    features, faults = {}, {}
    for name in names:
        try:
            features[name] = reader.feature(name, name in texts)
        except InputError as error:
            faults[name] = error
    for name, fault in faults.items():
        others = [each for each in faults if each != name]
        raise InputError(f"{fault} These have faults too: {some(others)}.") if others else fault
    return features


def _roles(table: Table, kind: TaskKind, options: ReadOptions) -> tuple[str | None, str | None]:
    origin, names = table.origin, list(table.columns)
    dropped = options.listed("drop_columns", origin, names)
    free = [name for name in names if name not in dropped]
    client = options.client_column
    if client not in ("auto", None):
        client = column_names.named(origin, "client_column", str(client), names)
        free = [name for name in free if name != client]
    is_coordinate = kind == "generation" and options.label_column == "auto"
    label = options.label_of(origin, [n for n in free if not is_coordinate or n.lower() != "y"])
    if label is None and kind != "generation":
        is_ratings = "rating" in map(column_names.key, names)
        raise InputError(
            f"{origin}: which column is the label? Name it with --set label_column=NAME"
            f"{', or add -t ratings' if is_ratings else ''}. It has: {', '.join(names)[:400]}"
        )
    candidates = [
        n for n in free if any(column_names.key(n) in tier for tier in column_names.LABELS)
    ]
    if options.label_column == "auto" and kind != "generation" and len(candidates) > 1:
        table.notes.append(
            f"Warning: of {some(candidates)}, {label!r} is taken for the label. To be sure, set "
            "label_column."
        )
    if client == "auto":
        others = [name for name in free if name != label and table.clients is None]
        client = column_names.obvious(origin, column_names.CLIENTS, others, "Set client_column.")
        is_sure = client is None or column_names.key(client) in column_names.CLIENTS[0]
        if not is_sure and pc.count_distinct(table.columns[str(client)]).as_py() == table.rows:
            client = None
    return label, client


def _left_out(table: Table, options: ReadOptions, used: set[str | None]) -> dict[str, str]:
    found = dict.fromkeys(
        options.listed("drop_columns", table.origin, list(table.columns)), "dropped"
    )
    for name in table.columns.keys() - used - found.keys():
        if column_names.is_id(name) or column_names.key(name) in (
            *column_names.CLIENTS[0],
            "userid",
        ):
            found[name] = "left out, as ids"
    return found


def _clients(table: Table, column: str | None) -> NDArray[Any] | None:
    if column is None or (name := column_names.match(column, table.columns)) is None:
        return table.clients
    ids = Cells(table, "point").ids(name)
    if (blank := ids == "").any():
        raise table.fault(blank.argmax(), name, "the client is blank.")
    table.notes += twins(name, pc.unique(table.columns[name]).cast("string").to_pylist())
    return ids


def _summary(origin: str, about: dict[str, str]) -> str:
    by_role: dict[str, list[str]] = {}
    for name, how in about.items():
        by_role.setdefault(how.partition(":")[0], []).append(name)
    pieces = [f"{role} ({some(names)})" for role, names in by_role.items()]
    return f"Read from {origin}: {'; '.join(pieces)}."


def _matrix(origin: str, features: list[NDArray[Any]]) -> tuple[NDArray[Any], tuple[int, ...]]:
    """Return numbers and one-hot categories side by side, and the places of the numbers."""
    rows = len(features[0])
    widths = [1 if each.dtype.kind == "f" else int(each.max()) + 1 for each in features]
    require_size(f"{origin}, as {sum(widths):,} features,", 4 * rows * sum(widths))
    x, numeric = np.zeros((rows, sum(widths)), np.float32), []
    for start in np.cumsum([0, *widths[:-1]]).tolist():
        values = features.pop(0)
        if values.dtype.kind == "f":
            x[:, start] = values
            numeric.append(start)
        elif values[0] >= 0:
            x[np.arange(rows), start + values] = 1
    if not x.shape[1]:
        raise InputError(f"{origin} has no column to learn from: all are empty or row numbers.")
    return x, tuple(numeric)
