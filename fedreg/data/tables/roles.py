"""Which of a table's columns is the label, the client, the subject or the time, and which are ids.

A role is taken for certain from a column's name and values, or else it is asked for.
"""

import contextlib
import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fedreg.data import column_names
from fedreg.data.column_names import (
    CLIENTS,
    LABELS,
    LESIONS,
    PERHAPS_TIMES,
    SUBJECTS,
    TIMES,
    key,
    spelt,
)
from fedreg.data.read_options import ReadOptions, adding
from fedreg.data.tables.images import holds_images
from fedreg.data.tables.table import Table, distinct, is_numeric, text_of
from fedreg.errors import InputError, Question
from fedreg.printing import some
from fedreg.protocol import TaskKind

IDS = "left out, as ids"


class Roles(NamedTuple):
    """The columns that have a role. A time that is a number is a feature too."""

    label: str | None
    client: str | None
    group: str | None
    time: str | None
    others: dict[str, str]
    """What each column that is no feature is taken for."""


def roles_of(table: Table, kind: TaskKind, options: ReadOptions, is_split: bool = False) -> Roles:
    """Return the roles. If the rows are already `is_split`, nothing is asked about their times."""
    origin, names = table.origin, list(table.columns)
    dropped = options.listed("drop_columns", origin, names)
    wanted = options.listed("keep_columns", origin, names)
    kept = {*wanted, *options.listed("text_columns", origin, names)}
    roles = dict.fromkeys(dropped, "dropped")

    def named(role: str) -> str | None:
        given = getattr(options, f"{role}_column")
        if given in ("auto", None):
            return None
        parts = given.split("+") if role == "time" and given not in names else [given]
        return "+".join(column_names.named(origin, f"{role}_column", p, names) for p in parts)

    client, group, time = map(named, ("client", "group", "time"))
    for name, role in ((table.split_column, "the split"), (client, "the client")):
        roles |= {name: role} if name else {}
    free = [name for name in names if name not in (*roles, group, time)]
    if label := _label(table, free, kind, options):
        roles[label] = "the label"
    if options.client_column == "auto":
        client = _client(table, [name for name in free if name not in (label, *wanted)])
        roles |= {client: "the client"} if client else {}
    # Leaving a column out of the features doesn't undo what it says of the rows.
    free = [
        n
        for n in names
        if roles.get(n, "dropped") == "dropped" and not pa.types.is_nested(table.columns[n].type)
    ]
    if options.group_column == "auto":
        subjects = [n for n in free if key(n) in SUBJECTS and n != time and _repeats(table, n)]
        lesions = [n for n in free if key(n) in LESIONS and not options.mentions(n)]
        subjects += [n for n in lesions if _repeats(table, n)]
        group = column_names.obvious(origin, [SUBJECTS, LESIONS], subjects, "group")
    if options.time_column == "auto":
        is_needed = not is_split and getattr(options, "holdout", "auto") == "auto"
        time = _time(table, [n for n in free if n != group], client, is_needed, {*kept, *dropped})
    for name in (name for name in free if name not in roles and name not in kept):
        if name == group:
            roles[name] = "the subject"
        elif name == time:
            if _as_numbers(table, name) is None:
                roles[name] = "the time"
        elif column_names.is_index(name) or key(name) in CLIENTS[0]:
            roles[name] = IDS
        elif column_names.is_id(name):
            if key(name) not in SUBJECTS:
                _require_plain_ids(table, name, group, options)
            roles[name] = IDS
    return Roles(label, client, group, time, roles)


def groups_in(tables: Sequence[Table], name: str | None) -> list[NDArray[Any] | None]:
    """Return each table's subjects, as numbers that they share. A blank one is like no other."""
    headings = [name and column_names.match(name, each.columns) for each in tables]
    texts = [t.text(h) for t, h in zip(tables, headings, strict=True) if h]
    if not texts:
        return [None] * len(tables)
    values, places = distinct(
        pa.chunked_array([c for each in texts for c in each.chunks], pa.string())
    )
    # By their texts alone, so that a file that is read later has the same numbers.
    codes = np.array([int.from_bytes(hashlib.sha256(v.encode()).digest()[:7]) for v in values])
    numbers = codes[places]
    if "" in values:
        numbers = np.where(places == values.index(""), -1 - np.arange(len(places)), numbers)
    pieces = iter(np.split(numbers, np.cumsum(list(map(len, texts)))))
    return [next(pieces) if heading else None for heading in headings]


def times_in(table: Table, name: str | None) -> NDArray[Any] | None:
    """Return a column of numbers or of ISO dates as numbers, in which a blank is NaN."""
    if name is None:
        return None
    if (times := as_times(table, name)) is None:
        raise InputError(
            f"time_column={name}, but it holds neither numbers nor dates like 2024-12-31."
        )
    return times


def _as_numbers(table: Table, name: str) -> NDArray[Any] | None:
    if is_numeric((column := table.columns[name]).type):
        return np.asarray(column.cast(pa.float64(), safe=False))
    with contextlib.suppress(pa.ArrowInvalid):
        text = _with_nulls(table, name)
        text[:100].cast(pa.float64())  # A cast that fails is slow.
        return np.asarray(text.cast(pa.float64()))
    return None


def _with_nulls(table: Table, name: str) -> Any:
    text = table.text(name)
    return pc.if_else(pc.equal(text, ""), None, text)


def as_times(table: Table, name: str) -> NDArray[Any] | None:
    """Return the times, if they can be read. A name such as `year+month` joins several columns."""
    if name not in table.columns:
        ranks = np.zeros(table.rows, np.int64)
        for part in name.split("+"):
            if (times := as_times(table, part)) is None:
                return None
            own = np.unique(times, return_inverse=True)[1]
            ranks = np.unique(ranks * table.rows + own, return_inverse=True)[1]
        return ranks.astype(np.float64)
    if (numbers := _as_numbers(table, name)) is not None:
        return numbers
    text = _with_nulls(table, name)
    for zone in (None, "UTC"):
        with contextlib.suppress(pa.ArrowInvalid):
            moments = pc.replace_substring(text, "/", "-").cast(pa.timestamp("ns", zone))
            return np.asarray(moments.cast(pa.int64()).cast(pa.float64(), safe=False))
    return None


def label_in(table: Table, options: ReadOptions) -> str | None:
    """Return the column that would be the label, before the other roles are settled."""
    free = [n for n in table.columns if n != table.split_column]
    free = [n for n in free if options.is_header([n]) or not options.mentions(n)]
    return _likeliest_label(table, free, getattr(options, "kind", "generation"), options)


def _likeliest_label(
    table: Table, free: list[str], kind: TaskKind, options: ReadOptions
) -> str | None:
    is_auto = options.label_column == "auto"
    if is_auto and table.label in free:
        return table.label
    is_optional = kind == "generation" or options.has_free_text
    if is_auto and (is_optional or {"x", "z"} <= set(map(key, free))):
        free = [name for name in free if key(name) != "y"]  # It is a coordinate.
    label = options.label_of(table.origin, free)
    if label or not is_auto or is_optional or not any(map(holds_images, table.columns.values())):
        return label
    # Beside images, a column is of no use but as the label.
    others = [
        name
        for name in free
        if not pa.types.is_nested(table.columns[name].type)
        and not (column_names.is_id(name) or column_names.is_index(name))
        and not column_names.has_role(name)
        and len(pc.unique(table.columns[name])) > 1
    ]
    if name := column_names.obvious(table.origin, column_names.DIAGNOSES, others, "label"):
        return name
    if (
        len(others) == 1
        and others != ["folder"]
        and (kind == "regression" or _repeats(table, *others))
    ):
        return others[0]
    if others:
        raise column_names.which(
            f"{table.origin}: which column is the label?", "label", others[:12]
        )
    return None


def _label(table: Table, free: list[str], kind: TaskKind, options: ReadOptions) -> str | None:
    origin, keys = table.origin, set(map(key, free))
    label = _likeliest_label(table, free, kind, options)
    is_auto = options.label_column == "auto" and not table.label
    if is_auto and {"x", "z"} <= keys:
        free = [name for name in free if key(name) != "y"]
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
        likeliest = dict.fromkeys([str(label), *candidates[-7:]])
        raise column_names.which(f"{origin}: which column is the label?", "label", likeliest)
    return label


def _client(table: Table, free: list[str]) -> str | None:
    """A column that is surely the client's outranks the files' names."""
    files = 0 if table.clients is None else len(np.unique(table.clients))
    sure = column_names.obvious(table.origin, CLIENTS[:1], free, "client")
    if sure and (files < 2 or _repeats(table, sure)):
        return sure
    likely = [n for n in free if key(n) in CLIENTS[1] and _repeats(table, n) and _is_ids(table, n)]
    if files < 2:
        return column_names.obvious(table.origin, CLIENTS, likely, "client")
    assert table.clients is not None
    for name in (name for name in likely if key(name) not in SUBJECTS):
        ids, owners = _numbered(table, name), np.unique(table.clients, return_inverse=True)[1]
        if not files == ids.max() + 1 == _pairs(ids, owners):
            doubt = f"{table.origin}: what gives the clients?"
            raise column_names.which(doubt, "client", [name], none="it is the files' names")
    return None


def require_no_class_files(table: Table, label: str, options: ReadOptions) -> None:
    """Ask about files that each hold one class, since those are seldom meant as clients."""
    is_open = options.client_column == getattr(options, "partition", "auto") == "auto"
    if not is_open or table.clients is None or pa.types.is_nested(table.columns[label].type):
        return
    classes = _numbered(table, label)
    files, owners = np.unique(table.clients, return_inverse=True)
    is_one_each = 1 < len(files) == classes.max() + 1 == _pairs(classes, owners)
    if is_one_each and table.rows >= 5 * len(files):  # A few rows may be alike by chance.
        raise Question(
            f"{table.origin} has a file for each class: {some(files)}.",
            {
                "they are parts of one table": "partition=dirichlet",
                "each is a client's": "client_column=none",
            },
        )


def _time(
    table: Table, free: list[str], client: str | None, asks: bool, told: set[str]
) -> str | None:
    origin, answer = table.origin, "the rows may be held out at random"
    dates = [name for name in free if key(name) in TIMES[0]]
    if not asks:
        return next((name for name in dates if as_times(table, name) is not None), None)
    if name := column_names.obvious(origin, TIMES, dates, "time"):
        if as_times(table, name) is not None:
            return name
        raise Question(
            f"{origin}: {name!r} seems to be each row's time. To have the latest rows held out, "
            "write it as a number, or like 2024-12-31.",
            {answer: "time_column=none"},
        )
    likely = [name for name in free if key(name) in PERHAPS_TIMES and name not in told]
    units = [name for unit in column_names.CALENDAR for name in likely if key(name) == unit]
    for name in ["+".join(units)] * (len(units) > 1) + likely:
        times, owners = as_times(table, name), _numbered(table, client) if client else table.source
        if times is not None and len(np.unique(times[:: 1 + len(times) // 1000])) >= 10:
            order = np.argsort(owners, kind="stable")
            steps = np.diff(times[order])[np.diff(owners[order]) == 0]
            if (steps >= 0).all() or (steps <= 0).all():
                doubt = f"{origin} is in the order of {name!r}. Is that each row's time?"
                yes = f"time_column={spelt(name) if name in table.columns else name}"
                raise Question(doubt, {"it is": yes, answer: "time_column=none"})
    return None


def _require_plain_ids(table: Table, name: str, group: str | None, options: ReadOptions) -> None:
    """Ask about ids that repeat, unless each stays within one subject. A file may count its own."""
    ids = _numbered(table, name)
    if not ids.max() or _pairs(ids, table.source) == table.rows:
        return
    if group and _pairs(ids, _numbered(table, group)) == ids.max() + 1:
        return
    answers = {"its rows must stay on one side of the split": f"group_column={spelt(name)}"}
    if not options.has_free_text:
        answers["it is a category"] = adding(options, "text_columns", name)
        answers["it means nothing"] = adding(options, "drop_columns", name)
    elif options.group_column == "auto":
        answers["they needn't"] = "group_column=none"
    else:
        return
    raise Question(
        f"{table.origin}: {name!r} is named like an id, but has only {ids.max() + 1:,} values in "
        f"{table.rows:,} rows.",
        answers,
    )


def _repeats(table: Table, name: str) -> bool:
    column = table.columns[name]
    return not pa.types.is_nested(column.type) and len(pc.unique(column)) < table.rows


def _is_ids(table: Table, name: str) -> bool:
    """A column such as center may as well hold measurements."""
    cells = text_of(table, name, table.columns[name][:100])
    return not pc.any(pc.match_substring_regex(cells, r"^-?\d*\.\d*[1-9]\d*$")).as_py()


def _numbered(table: Table, name: str) -> NDArray[Any]:
    return distinct(table.text(name))[1]


def _pairs(one: NDArray[Any], other: NDArray[Any]) -> int:
    """Return the number of different pairs in two columns of small numbers."""
    return len(pc.unique(pa.array(one.astype(np.int64) * (int(other.max()) + 1) + other)))
