"""Holding out rows, so that no test row is in effect a training row.

Rows are grouped first: by subject, or else by time, or else with their copies. A group stays on one
side. Any test row that is still a training subject's, or a training row's copy, is then left out.
"""

import zlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg.data.copies import are_by_chance, has_equal_rows, hashes
from fedreg.errors import InputError, Question
from fedreg.protocol import Dataset, Examples, Task, random_ranks
from fedreg.streams import Purpose, Streams


def with_rows_to_score(
    task: Task, dataset: Dataset, between: Callable[[Dataset], Dataset]
) -> Dataset:
    """Return `dataset` with the rows to score on as its test data.

    It passes through `between` when its test rows are apart, but any validation rows not yet.
    """
    has_copies = not (task.keep_copies or task.is_public) and has_equal_rows(dataset)
    is_chance = has_copies and are_by_chance(dataset)
    # In a private run, the other clients' rows must have no say in which of a client's train.
    is_apart = bool(task.unpooled) and dataset.train.clients is not None
    groups_copies = has_copies and (is_apart or not is_chance)
    if dataset.test is None and task.holdout != "none":
        dataset = _hold_out(task, dataset, "testing", 0, groups_copies)
    dataset = between(dataset)
    if task.score_on == "validation":
        dataset = _hold_out(task, dataset, "validation, from the training part", 1, groups_copies)
    return _without_leaks(dataset, has_copies and not is_chance) if dataset.test else dataset


def _hold_out(task: Task, dataset: Dataset, purpose: str, stream: int, has_copies: bool) -> Dataset:
    train, streams = dataset.train, Streams(task.split_seed)
    ids, owners = None, np.zeros(len(train), np.int64)
    if train.clients is not None:
        ids, owners = np.unique(train.clients, return_inverse=True)
    is_own = ids is not None and (
        dataset.scaling != "pooled" or bool(task.unpooled and not task.is_public)
    )
    if task.holdout == "clients":
        if ids is None:
            raise InputError("holdout=clients needs data that names each row's client.")
        is_held = streams.at(Purpose.HOLDOUT, stream).permutation(len(ids)) < _fifth(len(ids))
        if task.unpooled and not task.is_public:
            is_held = np.array([_own(streams, stream, id).random() < 0.2 for id in ids.tolist()])
        held, what, more = is_held[owners], "a fifth of the clients", ""
    else:
        times = train.times if task.holdout == "auto" else None
        groups, firsts, unit = _groups(train, owners, times, has_copies, bool(task.unpooled))
        owners = owners[firsts]
        sizes = np.bincount(owners, minlength=1 if ids is None else len(ids))
        if times is not None:
            latest = np.full(len(owners), -np.inf)
            np.fmax.at(latest, groups, times)
            ranks = _ranks(np.lexsort((-latest, owners)), sizes)
        elif ids is not None and is_own:
            orders = [
                _own(streams, stream, id).permutation(n)
                for id, n in zip(ids.tolist(), sizes, strict=True)
            ]
            ranks = np.empty(len(owners), np.int64)
            ranks[np.argsort(owners, kind="stable")] = np.concatenate(orders)
        else:
            ranks = random_ranks(owners, streams.at(Purpose.HOLDOUT, stream))
        held = (ranks < _fifth(sizes)[owners])[groups]
        if train.groups is not None and not held.any():
            raise Question(
                "No client has three subjects, so none can hold one out.",
                {
                    "whole clients should be held out": "holdout=clients",
                    "a subject may be both trained and tested on": "group_column=none",
                },
            )
        if times is not None and not held.any():
            doubt = "No client has three different times, so none can hold out its latest."
            raise Question(doubt, {"the rows may be held out at random": "holdout=rows"})
        whose = "the" if ids is None else "each client's"
        what = f"{'a' if times is None else 'the latest'} fifth of {whose} {unit}"
        more = " Copies of a row stay together." if has_copies and unit == "rows" else ""
        if ids is not None and (small := (_fifth(sizes) == 0).sum()):
            more += f" {small:,} of the {len(sizes):,} clients are too small to give any."
    note = (
        f"Held out for {purpose}: {what} ({held.sum():,} rows, split_seed={task.split_seed}).{more}"
    )
    notes = (*dataset.notes, note)
    return replace(dataset, train=train.take(~held), test=train.take(held), notes=notes)


def _groups(
    rows: Examples,
    owners: NDArray[Any],
    times: NDArray[Any] | None,
    has_copies: bool,
    is_apart: bool,
) -> tuple[Any, Any, str]:
    """Return each row's group, each group's first row, and what the groups are.

    They are numbered in the order of their first rows. If `is_apart`, none spans two clients.
    """
    if rows.groups is not None:
        keys, unit = rows.groups, "subjects"
    elif times is not None:
        keys, unit, is_apart = times, "times", True
    elif has_copies:
        keys, unit = hashes(rows), "rows"
    else:
        return slice(None), slice(None), "rows"
    if is_apart:
        keys = np.unique(keys, return_inverse=True)[1] + owners * len(keys)
    _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
    order = np.argsort(firsts)
    return _ranks(order, np.array([len(order)]))[groups], firsts[order], unit


def _ranks(order: NDArray[Any], sizes: NDArray[Any]) -> NDArray[Any]:
    """Number the items 0, 1, 2... in an order, starting again after each of some stretches."""
    ranks = np.empty(len(order), np.int64)
    ranks[order] = np.arange(len(order)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return ranks


def _own(streams: Streams, stream: int, id: Any) -> np.random.Generator:
    """Return a generator that follows from a client's id, whoever else there is."""
    return streams.at(Purpose.OWN_HOLDOUT, stream, zlib.crc32(ascii(id).encode()))


def _fifth(count: Any) -> Any:
    return (count + 2) // 5  # To the nearest whole number, which is never all of them.


def _without_leaks(dataset: Dataset, has_copies: bool) -> Dataset:
    train, test, notes = dataset.train, dataset.test, list(dataset.notes)
    assert test is not None
    leaks = {}
    if train.groups is not None and test.groups is not None:
        leaks["of training subjects", "group_column=none"] = np.isin(test.groups, train.groups)
    if has_copies:
        found = np.isin(hashes(test), hashes(train))
        leaks["copies of training rows", "keep_copies=true"] = found
    is_leak = np.zeros(len(test), bool)
    for (what, setting), found in leaks.items():
        if count := int((found & ~is_leak).sum()):
            notes.append(f"Not scored: {count:,} of the {len(test):,} test rows, which are {what}.")
        if (is_leak := is_leak | found).all():
            doubt = f"All the test rows are {what}, so a score would show only what is remembered."
            raise Question(doubt, {"they should be scored all the same": setting})
    return (
        replace(dataset, test=test.take(~is_leak), notes=tuple(notes)) if is_leak.any() else dataset
    )
