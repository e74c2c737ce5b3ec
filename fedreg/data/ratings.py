"""Ratings in a table: with a header, or in one of MovieLens's layouts without."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fedreg.data import column_names
from fedreg.data.encoding import READ_AGAIN
from fedreg.data.labels import LARGEST_TARGET
from fedreg.data.read_options import ReadOptions
from fedreg.data.shards import Shard
from fedreg.data.tables import numerals
from fedreg.errors import InputError
from fedreg.notes import warning
from fedreg.protocol import Dataset, DataSpec, Examples
from fedreg.protocol.option_types import Arrays

HEADINGS = (
    ("user", "userid", "client", "clientid", "customer", "customerid"),
    ("item", "itemid", "movie", "movieid", "product", "productid"),
    ("rating", "ratings", "score", "stars"),
)
UNHEADED = ("user", "item", "rating", "time")
ITEMS = "the list of items (unless that list is public)"


def read_ratings(
    path: str | os.PathLike[str] | Arrays,
    test_path: str | os.PathLike[str] | Arrays | None = None,
    *,
    decimal: str = "auto",
    header: str = "auto",
    separator: str = "auto",
    encoding: str | None = None,
    summary_row: str = "error",
    sheet: str | None = None,
) -> Dataset:
    """Read the columns user, item and rating. Users are clients; items are numbered in order."""
    notes: list[str] = []
    sources = [p if isinstance(p, Arrays) else Path(p) for p in (path, test_path) if p is not None]
    options = _Options(
        decimal=decimal,  # type: ignore[arg-type]
        header=header,  # type: ignore[arg-type]
        separator=separator,
        encoding=encoding,
        summary_row=summary_row,  # type: ignore[arg-type]
        sheet=sheet,
        fill_down=None,
    )
    tables = [_read(each, options, notes) for each in sources]
    ids, places = np.unique(np.concatenate([item for _, item, _ in tables]), return_inverse=True)
    order = _order(ids.tolist())
    numbers = np.argsort(order).astype(np.int32)[places]
    splits = []
    for source, (user, _, rating) in zip(sources, tables, strict=True):
        item, numbers = numbers[: len(user)], numbers[len(user) :]
        splits.append(Examples({"item": item, "y": rating}, user))
        pairs = np.unique(user, return_inverse=True)[1] * len(ids) + item
        if repeats := len(pairs) - len(np.unique(pairs)):
            notes.append(f"{repeats:,} row(s) of {source} repeat a user and item. All are used.")
    train, *test = splits
    if unrated := len(ids) - len(np.unique(train.columns["item"])):
        notes.append(warning(f"{unrated:,} item(s) of the test data have no training rating."))
    spec = DataSpec((), items=len(ids))
    dataset = Dataset(spec, train, test[0] if test else None, tuple(dict.fromkeys(notes)))
    known = {name: getattr(options, name) for name in READ_AGAIN}
    return replace(
        dataset, pooled=(ITEMS,), encoding={"items": ids[order].tolist(), "options": known}
    )


def _order(ids: list[str]) -> list[int]:
    keys: list[Any] = ids
    if all(re.fullmatch(r"[+-]?[0-9]+", each) for each in ids):
        keys = list(map(int, ids))
    elif all(map(numerals.is_number, ids)):
        keys = [next(iter(numerals.readings(each).values())) for each in ids]
    return sorted(range(len(ids)), key=keys.__getitem__)


class _Options(ReadOptions):
    def is_header(self, cells: Sequence[str]) -> bool:
        keys = set(map(column_names.key, cells))
        return not any(keys.isdisjoint(names) for names in HEADINGS)


def _read(source: Path | Arrays, options: ReadOptions, notes: list[str]) -> list[Any]:
    from fedreg.data.table_files import load_table  # pyarrow is slow to import.
    from fedreg.data.tables.cells import Cells

    table = load_table(Shard(str(source), source), options, UNHEADED)
    if not options.is_header(list(table.columns)):
        raise InputError(
            f"{source} needs a header with the columns user, item and rating, but has: "
            f"{', '.join(table.columns)[:200]}. If it has just these, in this order, and no "
            "header, set header=false."
        )
    names = [str(column_names.obvious(table.origin, [n], table.columns)) for n in HEADINGS]
    cells = Cells(table, options.decimal, expects_thousands=False)
    user, item, rating = cells.ids(names[0]), cells.ids(names[1]), cells.numbers(names[2])
    assert rating is not None
    faults = user == "", item == "", ~(np.abs(rating) <= LARGEST_TARGET)
    for name, bad in zip(names, faults, strict=True):
        if bad.any():
            cell = table.columns[name][int(bad.argmax())].as_py()
            problem = "the cell is blank." if cell in ("", None) else f"{cell!r} is no rating."
            raise table.fault(bad.argmax(), name, problem)
    notes += table.notes
    return [user, item, rating.astype(np.float32)]
