"""The column of a table that sets its test rows apart."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fedreg.data import column_names
from fedreg.data.read_options import COLUMN_LISTS, ReadOptions, adding
from fedreg.data.shards import TEST, TRAIN, VALIDATION, Shard, parse_split, whole_split
from fedreg.data.tables.table import Table, distinct
from fedreg.errors import InputError, Question
from fedreg.printing import some

SPLIT_HEADINGS = (
    "split",
    "splits",
    "set",
    "subset",
    "partition",
    "traintest",
    "datasplit",
    "usage",
)
_FLAGS = {**dict.fromkeys(["1", "true", "yes"], True), **dict.fromkeys(["0", "false", "no"], False)}


def split_by_column(table: Table, options: ReadOptions) -> list[Shard]:
    """Return the table, or its rows of each split if a column tells them."""
    name = options.split_column
    if name == "auto":
        name = _split_column(table, options)
    elif name and (table.origin.startswith(str(options.data)) or name in table.columns):
        name = column_names.named(table.origin, "split_column", name, table.columns)
    if name not in table.columns:
        return [Shard(table.origin, table)]
    assert name is not None
    cells, places, splits = _splits_in(table, name)
    if None in splits:
        raise table.fault(
            (places == splits.index(None)).argmax(),
            name,
            f"{cells[splits.index(None)][:40]!r} is none of train, validation and test. Correct "
            "it. If the column is a feature, set split_column=none.",
        )
    table.split_column, of_rows = name, np.array(splits)[places]
    if len(cells) > len(set(splits)):
        read = some([f"{cell} as {split}" for cell, split in zip(cells, splits, strict=True)])
        table.notes.append(f"The column {name!r} is read with {read}.")
    found = [split for split in (TRAIN, VALIDATION, TEST) if split in splits]
    return [Shard(table.origin, table.take(of_rows == split), split) for split in found]


def told_splits(table: Table, used: Sequence[str]) -> NDArray[Any] | None:
    """Return each row's split, if a column that has no other use tells it."""
    for name in table.columns.keys() - set(column_names.matched(used, table.columns).values()):
        if column_names.key(name) in SPLIT_HEADINGS or _is_sure_flag(name):
            _, places, splits = _splits_in(table, name)
            if any(splits):
                return np.take(np.array(splits, str), places)
    return None


def _split_column(table: Table, options: ReadOptions) -> str | None:
    given = [options.label_column, options.client_column]
    given += [
        name for option in COLUMN_LISTS for name in (getattr(options, option) or "").split("+")
    ]
    taken, found = {column_names.key(name) for name in given if name}, []
    for name, column in table.columns.items():
        is_heading = column_names.key(name) in SPLIT_HEADINGS or _flagged_split(name)
        is_word = column.type == pa.string() and whole_split(column[0].as_py() or "")
        if not (is_heading or is_word) or pa.types.is_nested(column.type):
            continue
        if column_names.key(name) in taken or options.is_header([name]):
            continue
        splits = set(_splits_in(table, name)[2])
        is_named = column_names.key(name) in SPLIT_HEADINGS
        is_whole = {TRAIN} < splits and None not in splits
        is_flag = not is_named and not is_word
        if is_whole and is_flag and not _is_sure_flag(name):
            doubt = f"{table.origin}: does {name!r} say which rows are for training?"
            raise column_names.which(doubt, "split", [name], none="it is a feature")
        if is_whole or (is_named and splits != {None}):
            found.append(name)
        elif column_names.key(name).endswith("split") and not options.has_free_text:
            raise Question(
                f"{table.origin}: {name!r} is named like a split, but isn't train and test.",
                {
                    "it is of no use": adding(options, "drop_columns", name),
                    "it is a feature": adding(options, "keep_columns", name),
                },
            )
    if len(found) > 1:
        raise InputError(
            f"{table.origin}: {found[0]!r} and {found[1]!r} could each give the split. Name one as "
            "split_column, and add the other to drop_columns."
        )
    return found[0] if found else None


def _flagged_split(heading: str) -> str | None:
    """Return the split that a column such as `is_test` marks."""
    split, rest = parse_split(heading)
    return split if re.split(r"[\W_]", rest.lower())[0] in ("", "is") else None


def _is_sure_flag(heading: str) -> bool:
    """A column `test` or `is_valid` of 0 and 1 may well be a feature, but `is_test` is not."""
    split, rest = parse_split(heading)
    return rest.lower() == "is" and split != VALIDATION


def _splits_in(table: Table, name: str) -> tuple[list[str], NDArray[Any], list[str | None]]:
    """Return a column's different cells, each row's place among them, and each one's split."""
    cells, places = distinct(table.text(name))
    words = [parse_split(cell)[0] for cell in cells]
    if TRAIN not in words:  # Then dev_1 is no split.
        words = list(map(whole_split, cells))
    if (marked := _flagged_split(name)) and not any(words):
        meanings = {True: marked, False: TEST if marked == TRAIN else TRAIN, None: None}
        return cells, places, [meanings[_FLAGS.get(cell.lower())] for cell in cells]
    return cells, places, words
