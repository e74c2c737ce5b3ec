"""From labels as a file has them to those that a model trains on."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fedreg.errors import InputError, Question
from fedreg.notes import warning
from fedreg.printing import some
from fedreg.protocol import Dataset, DataSpec, Examples, TaskKind

MOST_CLASSES = 10_000
LARGEST_TARGET = 1e15
"""The square of a larger one, summed over a client, could overflow float32."""


def labelled_dataset(
    origin: str, splits: list[Examples], kind: TaskKind, notes: list[str], classes: list[str] | None
) -> Dataset:
    """Return the data set of the training rows and any test rows.

    Its classes are numbered from 0: those that occur, or `classes`.
    """
    labels = [split.columns["y"] for split in splits if "y" in split.columns and len(split)]
    names: Any = ()
    if kind == "regression":
        if max(np.abs(y).max() for y in labels) > LARGEST_TARGET:
            raise InputError(f"{origin}: a label is beyond {LARGEST_TARGET:g}. Scale them down.")
    elif labels:
        names = _given(origin, labels, classes) if classes else _classes(origin, labels, notes)
        if len(labels) > 1 and kind == "classification":
            _refuse_other_spellings(origin, *labels)
        splits = [_numbered(split, names) for split in splits]
    train, test = splits[0], splits[1] if len(splits) > 1 else None
    spec = DataSpec(train.columns["x"].shape[1:], len(names))
    return Dataset(spec, train, test, tuple(notes), class_names=tuple(map(str, names)))


def _numbered(split: Examples, names: Any) -> Examples:
    labels = np.searchsorted(names, split.columns["y"].astype(names.dtype)).astype(np.int32)
    return replace(split, columns={**split.columns, "y": labels})


def class_names_of(dataset: Dataset) -> list[str]:
    """Return the classes' names, or their numbers if the task doesn't name each."""
    is_named = len(dataset.class_names) == dataset.spec.classes
    return list(map(str, dataset.class_names if is_named else range(dataset.spec.classes)))


def _classes(origin: str, splits: Sequence[Any], notes: list[str]) -> Any:
    names, is_number = np.unique(np.concatenate(splits)), splits[0].dtype.kind == "i"
    hint = " To predict a number, use -t regression." if is_number and len(names) > 1 else ""
    if not 2 <= len(names) <= MOST_CLASSES:
        raise InputError(
            f"{origin}: the labels take {len(names):,} different values, but classification needs "
            f"2 to {MOST_CLASSES:,}.{hint}"
        )
    if len(names) > max(20, len(splits[0]) / 10):
        notes.append(warning(f"{len(names):,} classes in only {len(splits[0]):,} rows.{hint}"))
    if len(unseen := np.setdiff1d(names, splits[0])):
        notes.append(warning(f"test labels that no training row has: {some(unseen)}."))
    if not is_number or not np.array_equal(names, np.arange(len(names))):
        notes.append(f"The labels are numbered in sorted order: {some(names)}.")
    return names


def _given(origin: str, splits: Sequence[Any], classes: Sequence[str]) -> Any:
    found = np.unique(np.concatenate(splits))
    is_number = found.dtype.kind == "i" and all(re.fullmatch(r"-?\d{1,18}", c) for c in classes)
    names = np.unique([int(each) for each in classes] if is_number else classes)
    if others := sorted({*map(str, found.tolist())} - {*map(str, names.tolist())}):
        raise Question(
            f"{origin} has the label {others[0]!r}, but the classes are {some(names)}. They "
            "come from class_names. A private run needs that, or a rare label would show in it.",
            {"these are known apart from the rows": f"class_names={'+'.join(map(str, found))}"},
        )
    return names


def _refuse_other_spellings(origin: str, train: Any, test: Any) -> None:
    """No model can be right on a test label that is a training label in another spelling."""
    unseen, untested = np.setdiff1d(test, train).tolist(), np.setdiff1d(train, test).tolist()
    plain = {bare(str(each)): each for each in untested}
    twins = [(new, plain.get(bare(str(new)))) for new in unseen]
    for new, old in twins:
        if old is not None:
            raise InputError(
                f"{origin}: the test rows have the label {new!r} where the training rows have "
                f"{old!r}. Spell it alike in both."
            )
    if len(unseen) == len(np.unique(test)):
        raise InputError(
            f"{origin}: no test label is a training label. The test rows have "
            f"{some(list(map(repr, unseen)))}, and the training rows "
            f"{some(list(map(repr, untested)))}. Spell them alike. If the test rows have no real "
            "labels, name rows that do with --test-data."
        )


def bare(name: str) -> str:
    """Return a class's or a category's name without what differs between its spellings."""
    return unicodedata.normalize("NFKC", name).casefold().strip(" .'\"") or name
