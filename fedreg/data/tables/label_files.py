"""Joining a table of features with a table of its labels, or of its subjects."""

from dataclasses import replace
from typing import Any

import pyarrow.compute as pc

from fedreg.data import column_names
from fedreg.data.column_names import LABELS, key
from fedreg.data.read_options import ReadOptions, adding
from fedreg.data.tables.split_column import SPLIT_HEADINGS
from fedreg.data.tables.table import Table, text_of
from fedreg.errors import InputError, Question

LABEL = "label"


def with_columns_of(table: Table, other: Table, role: str, options: ReadOptions) -> Table:
    """Return `table` with what `other` says of its rows. `role` is `label`, or such as `subject`.

    The rows are matched by an id that both have, or else by their order.
    """
    columns = _aligned(table, other, options)
    if len(columns) > 1:
        columns = {n: c for n, c in columns.items() if not column_names.is_index(n)}
    if len(columns) == 1:
        ((name, column),) = columns.items()
        is_named = options.mentions(name) or (role == LABEL and not name.isdigit())
        columns = {name if is_named and other.sources[0].is_headed else role: column}
    elif not other.sources[0].is_headed:
        columns = {f"{role}_{name}": column for name, column in columns.items()}
    label = _label(other.origin, list(columns), options) if role == LABEL else table.label
    # Any other column may be one more thing to predict, which must not become a feature.
    kept = [name for name in columns if name != label and _describes_rows(name, options)]
    kept += [label] if label and role == LABEL else []
    for name in kept:
        if name in table.columns and not table.text(name).equals(
            text_of(other, name, columns[name])
        ):
            raise InputError(
                f"{table.origin} and {other.origin} differ in the column {name!r}. Rename one."
            )
    notes = [*table.notes, *other.notes]
    notes.append(f"{other.origin} gives {table.origin} the column(s): {', '.join(kept) or 'none'}.")
    added = {name: columns[name] for name in kept}
    return replace(table, columns=table.columns | added, label=label, notes=notes)


def _label(origin: str, names: list[str], options: ReadOptions) -> str | None:
    if options.label_column is None:
        return None
    free = [name for name in names if options.is_header([name])] or [
        name for name in names if not (column_names.is_id(name) or _describes_rows(name, options))
    ]
    if options.label_column == "last" or len(names) == 1:
        return names[-1]
    if len(free) != 1:
        raise column_names.which(
            f"{origin}: which column is the label?", LABEL, (free or names)[:8]
        )
    return free[0]


def _describes_rows(name: str, options: ReadOptions) -> bool:
    is_label = any(key(name) in tier for tier in LABELS)
    is_obvious = column_names.has_role(name) or key(name) in SPLIT_HEADINGS
    return options.mentions(name) or (is_obvious and not is_label)


def _aligned(table: Table, other: Table, options: ReadOptions) -> dict[str, Any]:
    """Return the columns of `other`, in the order of `table`'s rows and without those it shares."""
    shared = _shared(table, other) if len(other.columns) > 1 else {}
    columns = {name: column for name, column in other.columns.items() if name not in shared}
    if all(table.text(ours).equals(other.text(theirs)) for theirs, ours in shared.items()):
        if table.rows != other.rows:
            raise InputError(
                f"{table.origin} has {table.rows:,} rows, but {other.origin} has {other.rows:,}. "
                "Give each row one line in both, or give both a column of ids."
            )
        return columns or other.columns
    if ids := {theirs: ours for theirs, ours in shared.items() if not column_names.is_index(ours)}:
        ours, theirs = (
            pc.binary_join_element_wise(*(each.text(name) for name in names), "\t")
            for each, names in ((table, ids.values()), (other, ids))
        )
        rows, name = pc.index_in(ours, value_set=theirs), next(iter(ids.values()))
        if pc.count_distinct(theirs).as_py() < other.rows:
            raise InputError(
                f"{other.origin} can't be matched with {table.origin}: the values of {name!r} "
                "repeat, and are in another order."
            )
        if rows.null_count:
            row = pc.index(pc.is_null(rows), True).as_py()
            raise table.fault(row, name, f"{other.origin} has no row for {ours[row].as_py()!r}.")
        return {name: column.take(rows) for name, column in columns.items()}
    name = next(iter(shared.values()))
    if not options.mentions(name):
        raise Question(
            f"{table.origin} and {other.origin} number their rows differently. If those numbers "
            "are ids, name their column id in both.",
            {"the rows are in the same order": adding(options, "drop_columns", name)},
        )
    return _aligned(table, replace(other, columns=columns), options)


def _shared(table: Table, other: Table) -> dict[str, str]:
    """Return the columns of `other` that `table` has too, by name or as the same set of ids."""
    found = {}
    if table.sources[0].is_headed and other.sources[0].is_headed:
        names = [name for name in other.columns if not name.isdigit()]
        names = [name for name in names if not any(key(name) in tier for tier in LABELS)]
        found = column_names.matched(names, table.columns)
    theirs, ours = next(iter(other.columns)), next(iter(table.columns))
    if not found and pc.count_distinct(ids := other.text(theirs)).as_py() == other.rows:
        return {theirs: ours} if ids.sort().equals(table.text(ours).sort()) else {}
    return found
