"""Which of a table's columns is the label, which the client, and which are ids."""

from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from fedreg.data import column_names
from fedreg.data.column_names import CLIENTS, LABELS, key
from fedreg.data.labels import some
from fedreg.data.read_options import ReadOptions, adding
from fedreg.data.tables.table import Table
from fedreg.errors import InputError
from fedreg.protocol import TaskKind

IDS, ROW_NUMBERS = "left out, as ids", "left out, as row numbers"


def roles_of(table: Table, kind: TaskKind, options: ReadOptions) -> dict[str, str]:
    """Return what each column that is no feature is taken for."""
    origin, names = table.origin, list(table.columns)
    roles = dict.fromkeys(options.listed("drop_columns", origin, names), "dropped")
    kept = {*options.listed("keep_columns", origin, names)}
    kept |= {*options.listed("text_columns", origin, names)}
    if table.split_column:
        roles[table.split_column] = "the split"
    if options.client_column not in ("auto", None):
        client = column_names.named(origin, "client_column", str(options.client_column), names)
        roles[client] = "the client"
    if label := _label(table, [name for name in names if name not in roles], kind, options):
        roles[label] = "the label"
    if options.client_column == "auto":
        wanted = options.listed("keep_columns", origin, names)
        free = [name for name in names if name not in roles and name not in wanted]
        if found := _client(table, free):
            roles[found] = "the client"
    for name in names:
        is_id = column_names.is_id(name) or key(name) in (*CLIENTS[0], "userid")
        if is_id and name not in kept:
            roles.setdefault(name, IDS)
    return roles


def _label(table: Table, free: list[str], kind: TaskKind, options: ReadOptions) -> str | None:
    origin, keys, is_auto = table.origin, set(map(key, free)), options.label_column == "auto"
    if is_auto and (kind == "generation" or {"x", "z"} <= keys):
        free = [name for name in free if key(name) != "y"]  # It is a coordinate.
    label = options.label_of(origin, free)
    if label is None and kind != "generation":
        raise InputError(
            f"{origin}: which column is the label? Name it with --set label_column=NAME"
            f"{', or add -t ratings' if 'rating' in keys else ''}. It has: "
            f"{', '.join(table.columns)[:400]}"
        )
    candidates = [name for name in free if any(key(name) in tier for tier in LABELS)]
    if "x" in keys and len(free) > 2 and key(label or "") == "y":
        candidates = free
    if is_auto and kind != "generation" and len(candidates) > 1:
        table.notes.append(
            f"Warning: of {some(candidates)}, {label!r} is taken for the label. To be sure, set "
            "label_column."
        )
    return label


def _client(table: Table, free: list[str]) -> str | None:
    """A column that is surely the client's outranks the files' names, and any other doesn't."""
    files = 0 if table.clients is None else len(np.unique(table.clients))
    tiers = CLIENTS[:1] if files > 1 else CLIENTS
    client = column_names.obvious(table.origin, tiers, free, "Set client_column.")
    if client is None:
        if likely := [name for name in free if key(name) in CLIENTS[1]]:
            table.notes.append(
                f"Warning: the files are the clients, not the column {likely[0]!r}. If it is, set "
                "client_column."
            )
        return None
    is_sure = key(client) in CLIENTS[0] and not files
    if not is_sure and pc.count_distinct(table.columns[client]).as_py() == table.rows:
        return None
    return client


def id_role(table: Table, name: str, values: NDArray[Any], options: ReadOptions) -> str | None:
    """Return `IDS` or `ROW_NUMBERS` if that is what a column of numbers seems to be."""
    if len(values) < 20 or (values[:20] % 1 != 0).any():
        return None
    steps = np.diff(values)
    follows = (np.diff(table.source) == 0) & (np.diff(table.position) > 0)
    is_counted = (steps == np.diff(table.position))[follows].all() or (steps == 1)[follows].all()
    if follows.sum() >= 19 and is_counted and values[0] - table.position[0] in (0, 1):
        return ROW_NUMBERS
    is_rising = follows.any() and (steps > 0)[follows].all()
    if not (is_rising or column_names.may_be_id(name)):
        return None
    if (values % 1 != 0).any() or len(np.unique(values)) < len(values):
        return None
    if column_names.may_be_id(name):
        return IDS
    table.notes.append(
        f"Warning: {name!r} rises in every row. If it is an id, set "
        f"{adding(options, 'drop_columns', name)}."
    )
    return None
