"""Test rows without labels, as competitions publish them. Nothing can be scored on those."""

import contextlib
import re
from collections.abc import Iterable, Sequence

import pyarrow as pa

from fedreg.data import column_names
from fedreg.data.read_options import ReadOptions, adding
from fedreg.data.tables.images import holds_images
from fedreg.data.tables.numerals import MISSING
from fedreg.data.tables.roles import label_in
from fedreg.data.tables.table import Table, distinct
from fedreg.errors import InputError, Question
from fedreg.printing import some


def are_unlabelled(
    tests: Iterable[Table], first: Table, trains: Iterable[Table], options: ReadOptions
) -> bool:
    """Return whether all of some tables lack the labels of `trains`, the `first` of which is read.

    They may lack the column, or have one mark in all of it, such as -1, that is no class.
    """
    label, marks = None, set[str]()
    with contextlib.suppress(InputError):  # It is raised again, when the roles are settled.
        label = label_in(first, options)
    if label is None:
        return False
    for test in tests:
        if (values := _labels(test, first, label, options)) is None:
            return False
        marks |= values
        if any(mark.lower() not in (*MISSING, "-1", "-1.0") for mark in marks):
            return False
    marks = {mark.removesuffix(".0") for mark in marks} - {""}
    if label in first.class_names:  # Hugging Face's classes count from 0.
        return True
    known = (_labels(each, first, label, options) or () for each in trains)
    return not marks or not any(v.removesuffix(".0") in marks for each in known for v in each)


def lacked(train: Table, test: Table) -> str | None:
    """Return the column that the test rows alone lack, if there is just one. It is the label."""
    shared = column_names.matched(train.columns, test.columns)
    names = [name for name in train.columns if name not in shared and not _is_id(name)]
    names = [name for name in names if not re.search("(?i)fold|split|sample.?weight", name)]
    return names[0] if len(names) == 1 and train.sources[0].is_headed else None


def _labels(table: Table, train: Table, label: str, options: ReadOptions) -> set[str] | None:
    """Return a table's different labels. If it seems to have them in another form, return None."""
    if not train.sources[0].is_headed and train.label is None:
        lacked = len(train.columns) - len(table.columns)
        if lacked == 1 or (lacked > 1 and table.sources[0].is_headed):
            return set()
    if name := column_names.match(label, table.columns):
        is_flat = not pa.types.is_nested(table.columns[name].type)
        return set(distinct(table.text(name))[0]) if is_flat else None
    shared = column_names.matched(train.columns, table.columns)
    if not shared or not all(map(_is_id, table.columns.keys() - shared.values())):
        return None
    lacked_names = [
        name
        for name in train.columns
        if name not in (label, *shared)
        and not (_is_id(name) or column_names.has_role(name) or options.mentions(name))
    ]
    if lacked_names and not (
        options.has_free_text or any(map(holds_images, train.columns.values()))
    ):
        raise Question(
            f"{table.origin} lacks the label, and also {some(lacked_names)}. So those may not be "
            "known when a prediction is made.",
            {
                "they should be left out": adding(options, "drop_columns", *lacked_names),
                "they are true features": adding(options, "keep_columns", *lacked_names),
            },
        )
    return set()


def _is_id(name: str) -> bool:
    return column_names.is_id(name) or column_names.is_index(name) or name.lower() == "idx"


def note_about(split: str, origins: Sequence[str]) -> str:
    """Return the note that some rows are passed over."""
    return (
        f"The {split} rows in {some(origins, longest=None, most=3)} have no labels, and are unused."
    )
