"""From tables to examples: their labels, their clients and their features side by side."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg.data import column_names
from fedreg.data.labels import labelled_dataset
from fedreg.data.read_options import ReadOptions
from fedreg.data.tables import encoder, leaks
from fedreg.data.tables.cells import Cells
from fedreg.data.tables.fitting import Fitter, one_spelling
from fedreg.data.tables.roles import groups_in, require_no_class_files, roles_of, times_in
from fedreg.data.tables.table import Table, joined
from fedreg.errors import InputError, Question
from fedreg.printing import some
from fedreg.protocol import Dataset, TaskKind

_WIDTH = "the number of features (save the rows as a table)"
_WITHOUT_TEST_FILE = " To hold out test rows instead, give only the training data to --data."


def dataset_of_tables(splits: list[Table], kind: TaskKind, options: ReadOptions) -> Dataset:
    """Return the examples in a training and any test table, which are emptied to save memory."""
    train, test = splits[0], splits[1] if len(splits) > 1 else None
    origin, names = train.origin, list(train.columns)
    roles = roles_of(train, kind, options, test is not None)
    about, label, client = dict.fromkeys(names, "") | roles.others, roles.label, roles.client
    clients = [clients_in(each, client, options) for each in splits]
    groups, times = groups_in(splits, roles.group), [times_in(train, roles.time), None]
    if client and options.client_column == "auto":
        _require_one_meaning(train, client, clients[0])
    if not client and clients[0] is not None and len(train.sources) > 1:
        if label and kind == "classification":
            require_no_class_files(train, label, options)
        train.notes.append(
            f"The names in {origin} give the clients: {some(np.unique(clients[0]))}."
        )
    if test and (extra := test.columns.keys() - column_names.matched(names, test.columns).values()):
        test.notes.append(f"Unused columns of {test.origin}: {some(sorted(extra))}.")
    train.columns = {n: each for n, each in train.columns.items() if not about[n] or n == label}
    if not train.columns.keys() - {label}:
        raise InputError(
            f"{origin} has no column to learn from, only: {some(names)}. If one names images, "
            "give it as image_column."
        )
    table, trained = joined(origin, splits, _WITHOUT_TEST_FILE), train.rows
    for each in splits:
        each.columns.clear()

    fitter = Fitter(table, options, names, roles.time)
    columns = {"y": fitter.labels(label, kind)} if label else {}
    is_open = test is None and getattr(options, "holdout", "auto") == "auto" and not roles.group
    if is_open and label and column_names.key(client or "") in column_names.SUBJECTS:
        assert client and clients[0] is not None
        leaks.require_varied_labels(origin, client, clients[0], columns["y"])
    read = fitter.features([name for name in table.columns if name != label])
    about |= {name: how for name, (_, how) in read.items()}
    if roles.time and roles.time in read:
        about[roles.time] = f"the time, and {about[roles.time]}"
    notes = [_summary(origin, about), *table.notes]
    pieces = [each for each, _ in map(read.pop, list(read)) if each is not None]
    if not pieces:
        raise InputError(f"{origin} has no column to learn from: all are empty or row numbers.")
    columns["x"] = encoder.matrix(origin, fitter.columns, pieces)
    if not fitter.is_complete.all():
        notes.append(f"Left out: {(~fitter.is_complete).sum():,} row(s) with a missing value.")
    if not fitter.is_complete[:trained].any():
        raise InputError(f"Every row of {origin} has a missing value.")
    given, classes = table.class_names.get(label or "", ()), options.public_classes
    if given and options.is_unpooled and not options.class_names:  # The file's schema lists them.
        classes = list(map(str, range(len(given))))
    examples = fitter.examples(columns, trained, clients, groups, times)
    dataset = labelled_dataset(origin, examples, kind, notes, classes)
    if given and dataset.class_names and set(dataset.class_names) <= {*map(str, range(len(given)))}:
        dataset = replace(dataset, class_names=tuple(given[int(n)] for n in dataset.class_names))
    texts = [each["name"] for each in fitter.columns if "categories" in each]
    categories = f"the categories of {some(texts)} (set unpooled=true)"
    encoding = fitter.encoding(names, label, client)
    if roles.group:
        encoding["group"] = roles.group
    pooled = (categories,) * bool(texts) + (_WIDTH,) * bool(table.sparse)
    numeric = encoder.numeric_places(fitter.columns)
    return replace(dataset, standardize=numeric, about=about, pooled=pooled, encoding=encoding)


def clients_in(
    table: Table, column: str | None, options: ReadOptions | None = None
) -> NDArray[Any] | None:
    """Return each row's client. With `options`, two spellings of one are seen to."""
    if column is None or (name := column_names.match(column, table.columns)) is None:
        return table.clients
    ids, places = Cells(table, "point").distinct_ids(name)
    if (ids == "").any():
        raise table.fault((ids == "")[places].argmax(), name, "the client is blank.")
    return (one_spelling(table, name, ids, options) if options else ids).take(places)


def _require_one_meaning(table: Table, column: str, ids: Any) -> None:
    """Ask about an id that is in several files, since each file may count its own from 1."""
    if table.clients is None or len(table.sources) < 2:
        return
    files: dict[str, str] = {}
    for id, file in dict.fromkeys(zip(ids.tolist(), table.clients.tolist(), strict=True)):
        if files.setdefault(id, file) != file:
            raise Question(
                f"{table.origin}: the column {column!r} has {id!r} in both {files[id]} and {file}.",
                {
                    "that is one client": f"client_column={column_names.spelt(column)}",
                    "the files are the clients": "client_column=none",
                },
            )


def _summary(origin: str, about: dict[str, str]) -> str:
    by_role: dict[str, list[str]] = {}
    for name, how in about.items():
        by_role.setdefault(how.partition(":")[0], []).append(name)
    pieces = [f"{role} ({some(names)})" for role, names in by_role.items()]
    return f"Read from {origin}: {'; '.join(pieces)}."
