"""From tables to examples: their labels, their clients and their features side by side."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg.data import column_names
from fedreg.data.checked_open import require_size
from fedreg.data.encoding import READ_AGAIN, Encoding
from fedreg.data.labels import labelled_dataset, some
from fedreg.data.read_options import ReadOptions, adding
from fedreg.data.tables.cells import Cells
from fedreg.data.tables.encode import ColumnReader, twins
from fedreg.data.tables.roles import IDS, ROW_NUMBERS, roles_of
from fedreg.data.tables.table import Table, joined
from fedreg.errors import InputError
from fedreg.protocol import Dataset, Examples, TaskKind
from fedreg.protocol.options import plain

_WITHOUT_TEST_FILE = " To hold out test rows instead, give only the training data to --data."


def dataset_of_tables(
    train: Table, test: Table | None, kind: TaskKind, options: ReadOptions
) -> Dataset:
    """Return the examples in some tables, which are emptied on the way to save memory."""
    origin, names, splits = train.origin, list(train.columns), [train, *([test] if test else [])]
    about = dict.fromkeys(names, "") | roles_of(train, kind, options)
    named = {role: name for name, role in about.items()}
    label, client = named.get("the label"), named.get("the client")
    clients = [clients_in(each, client) for each in splits]
    if client and options.client_column == "auto":
        train.notes += _across_files(train, client, clients[0])
    if not client and clients[0] is not None and len(train.sources) > 1:
        train.notes.append(
            f"The names in {origin} give the clients: {some(np.unique(clients[0]))}."
        )
    if test and (extra := test.columns.keys() - column_names.matched(names, test.columns).values()):
        test.notes.append(f"Unused columns of {test.origin}: {some(sorted(extra))}.")
    train.columns = {n: each for n, each in train.columns.items() if not about[n] or n == label}
    if not train.columns.keys() - {label}:
        raise InputError(f"{origin} has no column to learn from, only: {some(names)}.")
    table, trained = joined(origin, splits, _WITHOUT_TEST_FILE), train.rows
    for each in splits:
        each.columns.clear()

    reader = ColumnReader(table, options, names)
    columns = {"y": reader.labels(label, kind)} if label else {}
    features = reader.features([name for name in table.columns if name != label])
    about |= {name: how for name, (_, how) in features.items()}
    notes = [_summary(origin, about), *_guessed(about, options), *table.notes]
    texts = [name for name, how in about.items() if how.startswith("text")]
    notes += _leaks(label, texts, options)
    columns["x"], numeric = _matrix(origin, [features.pop(name)[0] for name in list(features)])
    if not reader.kept.all():
        notes.append(f"Left out: {(~reader.kept).sum():,} row(s) with a missing value.")

    def examples(index: int) -> Examples:
        rows = slice(trained, None) if index else slice(trained)
        whole = Examples({name: each[rows] for name, each in columns.items()}, clients[index])
        return whole if reader.kept[rows].all() else whole.take(reader.kept[rows])

    if not reader.kept[:trained].any():
        raise InputError(f"Every row of {origin} has a missing value.")
    dataset = labelled_dataset(origin, examples(0), examples(1) if test else None, kind, notes)
    given = table.class_names.get(label or "", ())
    if given and dataset.class_names and set(dataset.class_names) <= {*map(str, range(len(given)))}:
        dataset = replace(dataset, class_names=tuple(given[int(n)] for n in dataset.class_names))
    categories = f"the categories of {some(texts)} (give them as numbers, or drop them)"
    encoding: Encoding = {
        "columns": reader.encoded,
        "headings": names,
        "label": label,
        "client": client,
        "separators": sorted({source.separator for source in table.sources}),
        "has_commas": reader.has_commas,
        "sparse": table.sparse,
        "options": {name: plain(getattr(options, name)) for name in READ_AGAIN},
    }
    pooled = (categories,) if texts else ()
    return replace(dataset, standardize=numeric, about=about, pooled=pooled, encoding=encoding)


def clients_in(table: Table, column: str | None) -> NDArray[Any] | None:
    if column is None or (name := column_names.match(column, table.columns)) is None:
        return table.clients
    ids, places = Cells(table, "point").distinct_ids(name)
    if (ids == "").any():
        raise table.fault((ids == "")[places].argmax(), name, "the client is blank.")
    table.notes += twins(name, ids.tolist())
    return ids.take(places)


def _across_files(table: Table, column: str, ids: Any) -> list[str]:
    """Return a warning if an id is in several files, since each file may count its own from 1."""
    if table.clients is None or len(table.sources) < 2:
        return []
    files: dict[str, str] = {}
    for id, file in dict.fromkeys(zip(ids.tolist(), table.clients.tolist(), strict=True)):
        if files.setdefault(id, file) != file:
            return [
                f"Warning: the column {column!r} gives the clients, so {id!r} in {files[id]} and "
                f"in {file} is one client. If the files are the clients, set client_column=none."
            ]
    return []


def _leaks(label: str | None, texts: list[str], options: ReadOptions) -> list[str]:
    """Return a warning about a feature such as label_text, which may give the answer away."""
    echoes = [column_names.key(label or "") + each for each in ("text", "name", "names", "str")]
    return [
        f"Warning: {name!r} is a feature. If it only spells out {label!r}, set "
        f"{adding(options, 'drop_columns', name)}."
        for name in texts
        if label and column_names.key(name) in echoes
    ]


def _summary(origin: str, about: dict[str, str]) -> str:
    by_role: dict[str, list[str]] = {}
    for name, how in about.items():
        by_role.setdefault(how.partition(":")[0], []).append(name)
    pieces = [f"{role} ({some(names)})" for role, names in by_role.items()]
    return f"Read from {origin}: {'; '.join(pieces)}."


def _guessed(about: dict[str, str], options: ReadOptions) -> list[str]:
    """Return a warning about the columns that are left out on a guess."""
    ids = [name for name, how in about.items() if how in (IDS, ROW_NUMBERS)]
    if not (ids := [name for name in ids if not name.startswith(("Unnamed: ", "__index_level_"))]):
        return []
    return [
        f"Warning: left out, since they look like ids or row numbers: {some(ids)}. To confirm "
        f"that, set {adding(options, 'drop_columns', *ids[:8])}. To learn from one, name it in "
        "keep_columns, or in text_columns if it is a category."
    ]


def _matrix(
    origin: str, features: list[NDArray[Any] | None]
) -> tuple[NDArray[Any], tuple[int, ...] | None]:
    """Return numbers and one-hot categories side by side, and the places of the numbers."""
    left = [each for each in reversed(features) if each is not None]
    features.clear()
    if not left:
        raise InputError(f"{origin} has no column to learn from: all are empty or row numbers.")
    if left[0].ndim > 2:
        return left[0], None
    rows = len(left[0])
    widths = [each.shape[1] if each.ndim == 2 else int(each.max()) + 1 for each in reversed(left)]
    require_size(f"{origin}, as {sum(widths):,} features,", 4 * rows * sum(widths))
    x, start = np.zeros((rows, sum(widths)), np.float32), 0
    numeric: list[int] = []
    for width in widths:
        values = left.pop()
        if values.ndim == 2:
            x[:, start : start + width] = values
            numeric += range(start, start + width)
        else:
            x[np.arange(rows), start + values.astype(int)] = 1
        start += width
    return x, tuple(numeric)
