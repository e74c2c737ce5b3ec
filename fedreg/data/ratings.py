"""Ratings in a text table: with a header, or in one of MovieLens's layouts without."""

import array
import collections
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedreg.data import delimited
from fedreg.errors import InputError
from fedreg.protocol import Dataset, DataSpec, Examples

HEADINGS = {
    "user": ("user", "userid", "client", "clientid", "customer", "customerid"),
    "item": ("item", "itemid", "movie", "movieid", "product", "productid"),
    "rating": ("rating", "ratings", "score", "stars"),
}
TOTALS = ("total", "totals", "grandtotal", "sum", "mean", "average")
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_Row = tuple[int, list[str]]


class _Table(NamedTuple):
    """Ids as positions in a list of the distinct ones."""

    users: list[str]
    items: list[str]
    user: NDArray[Any]
    item: NDArray[Any]
    rating: NDArray[Any]


def read_ratings(
    path: str | os.PathLike[str], test_path: str | os.PathLike[str] | None = None
) -> Dataset:
    """Read the columns user, item and rating. Users are clients; items are numbered in order."""
    notes: list[str] = []
    tables = [_read(Path(each), notes) for each in (path, test_path) if each is not None]
    items = sorted({item for table in tables for item in table.items})
    if all(re.fullmatch(r"[+-]?\d{1,99}", item) for item in items):
        items.sort(key=int)
    elif all(map(_NUMBER.fullmatch, items)):
        items.sort(key=_number)
    numbers = {item: number for number, item in enumerate(items)}

    def examples(table: _Table) -> Examples:
        item = np.array([numbers[each] for each in table.items], np.int32)[table.item]
        return Examples({"item": item, "y": table.rating}, np.array(table.users)[table.user])

    if unrated := len(items) - len(tables[0].items):
        notes.append(f"Warning: {unrated:,} item(s) of the test data have no training rating.")
    train, *test = map(examples, tables)
    spec = DataSpec((), items=len(items))
    return Dataset(spec, train, test[0] if test else None, tuple(dict.fromkeys(notes)))


def _read(path: Path, notes: list[str]) -> _Table:
    places, header, rows = _layout(path, delimited.rows(path), notes)
    users: dict[str, int] = collections.defaultdict(itertools.count().__next__)
    items: dict[str, int] = collections.defaultdict(itertools.count().__next__)
    known: dict[str, float] = {}
    user, item, rating = array.array("q"), array.array("q"), array.array("f")
    width, last = len(header), max(places)
    for line, cells in rows:
        # A decimal comma between commas would otherwise shift a cell, or lose half a number.
        if len(cells) <= last or any(cells[width:]):
            raise InputError(
                f"{path}, line {line}: {len(cells)} cell(s), but {width} are expected."
            )
        who, what, text = picked = cells[places[0]], cells[places[1]], cells[places[2]]
        if not all(picked):
            raise InputError(
                f"{path}, line {line}: the {list(HEADINGS)[picked.index('')]} is blank."
            )
        if text not in known:
            known = known if len(known) < 1000 else {}
            known[text] = _rating(text, f"{path}, line {line}")
        user.append(users[who])
        item.append(items[what])
        rating.append(known[text])
    if not rating:
        raise InputError(f"{path} has a header, but no ratings.")
    for column, ids, numbers in (("user", users, user), ("item", items, item)):
        final = next(reversed(ids))
        if delimited.key(final) in TOTALS and numbers.index(len(ids) - 1) == len(numbers) - 1:
            raise InputError(f"{path}, line {line}: {final!r} looks like a summary row. Delete it.")
        if len(longest := max(ids, key=len)) > 200:
            raise InputError(f"{path}: the {column} {longest[:30]!r}... is too long to be an id.")
    table = _Table(list(users), list(items), np.array(user), np.array(item), np.array(rating))
    if repeats := len(rating) - len(np.unique(table.user * len(items) + table.item)):
        notes.append(f"Warning: {repeats:,} row(s) of {path} repeat a user and item. All are used.")
    return table


def _layout(
    path: Path, rows: Iterator[_Row], notes: list[str]
) -> tuple[Sequence[int], Sequence[str], Iterator[_Row]]:
    """Return the places of user, item and rating, the first row, and the rows of data."""
    head = list(itertools.islice(rows, delimited.HEAD))
    if not head:
        raise InputError(f"{path} is empty.")
    for index, (line, cells) in enumerate(head):
        keys = [delimited.key(cell) for cell in cells]
        found = [[i for i, k in enumerate(keys) if k in names] for names in HEADINGS.values()]
        if all(found):
            for name, places in zip(HEADINGS, found, strict=True):
                if len(places) > 1:
                    both = " and ".join(repr(cells[place]) for place in places)
                    raise InputError(f"{path}: {both} could each be the {name}. Rename one.")
            if index:
                notes.append(f"The header of {path} is line {line}; what is above it is unused.")
            return [places[0] for places in found], cells, itertools.chain(head[index + 1 :], rows)
    line, cells = head[0]
    cells = cells if cells[-1] else cells[:-1]
    if len(cells) in (3, 4) and all(map(_NUMBER.fullmatch, cells)):
        notes.append(f"{path} has no header: its first columns are read as user, item and rating.")
        return (0, 1, 2), cells, itertools.chain(head, rows)
    raise InputError(
        f"{path} needs a header with the columns user, item and rating, but line {line} has: "
        f"{', '.join(cells)[:200]}"
    )


def _number(text: str) -> float:
    return float(text.replace(",", "."))


def _rating(text: str, where: str) -> float:
    text = text.replace("\N{MINUS SIGN}", "-")
    if re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", text):
        raise InputError(
            f"{where}: the comma in {text!r} could mark thousands or decimals. Use a point."
        )
    if not _NUMBER.fullmatch(text) or abs(_number(text)) > 1e18:
        raise InputError(f"{where}: the rating {text[:40]!r} is not a usable number.")
    return _number(text)
