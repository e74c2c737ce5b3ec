"""Asking about a feature that may give the label away, or that only tells the rows apart."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg.data import column_names
from fedreg.data.read_options import ReadOptions, adding
from fedreg.data.tables.table import Table
from fedreg.errors import Question

FEWEST_ROWS, SAMPLE_ROWS = 20, 20_000
SPELLS_OUT = 0.01
"""A column spells the label out if it leaves so small a share of a constant's errors."""


def is_row_number(table: Table, values: NDArray[Any]) -> bool:
    """Return whether a column counts its file's rows, from 0 or 1."""
    if not _is_whole(values):
        return False
    steps, follows = np.diff(values), _follows(table)
    is_counted = (steps == np.diff(table.position))[follows].all() or (steps == 1)[follows].all()
    return bool(
        follows.sum() >= FEWEST_ROWS - 1 and is_counted and values[0] - table.position[0] in (0, 1)
    )


def require_no_serial(table: Table, name: str, values: NDArray[Any], options: ReadOptions) -> None:
    """Ask about whole numbers that all differ, if they are in order or are named like ids."""
    if not _is_whole(values):
        return
    steps = np.diff(values)[_follows(table)]
    if len(steps) >= FEWEST_ROWS - 1 and ((steps > 0).all() or (steps < 0).all()):
        answers = {"it is each row's time": f"time_column={column_names.spelt(name)}"}
        doubt = f"{table.origin}: {name!r} {'rises' if steps[0] > 0 else 'falls'} in every row."
        raise Question(doubt, answers | _keep_or_drop(name, options, "it is a serial number"))
    if column_names.may_be_id(name) and len(np.unique(values)) == len(values):
        doubt = f"{table.origin}: {name!r} differs in every row."
        raise Question(doubt, _keep_or_drop(name, options, "it is an id"))


def require_no_label(
    origin: str, name: str, values: NDArray[Any], labels: NDArray[Any], options: ReadOptions
) -> None:
    """Ask about a column of numbers, or of categories' numbers, that alone gives the label."""
    every = 1 + len(values) // SAMPLE_ROWS
    values, labels = values[::every].astype(np.float64), labels[::every]
    is_known = ~np.isnan(values) if labels.dtype.kind != "f" else ~np.isnan(values + labels)
    values, labels = values[is_known], labels[is_known]
    if len(values) < FEWEST_ROWS or not np.ptp(values):
        return
    answers = _keep_or_drop(name, options, "it only spells the label out")
    if labels.dtype.kind == "f":
        is_leak = np.ptp(labels) and 1 - abs(np.corrcoef(values, labels)[0, 1]) < 1e-6
    elif not (is_whole := _is_whole(values)) and values.all():
        return
    else:
        classes = np.unique(labels, return_inverse=True)[1]
        is_leak = is_whole and _gives_classes(values, classes)
        if is_leak and 2 * (classes.max() + 1) < len(np.unique(values)) < len(values):
            subject = f"group_column={column_names.spelt(name)}"
            answers = {"it is each row's subject, such as a patient": subject} | answers
        is_leak = is_leak or _gives_classes(np.sign(np.abs(values)), classes)
    if is_leak:
        raise Question(f"{origin}: {name!r} alone gives the label in nearly every row.", answers)


def require_varied_labels(
    origin: str, name: str, clients: NDArray[Any], labels: NDArray[Any]
) -> None:
    """Ask about clients who are people with one label each. A model need only tell them apart."""
    every = 1 + len(labels) // SAMPLE_ROWS
    owners, classes = (np.unique(a[::every], return_inverse=True)[1] for a in (clients, labels))
    if _gives_classes(owners, classes):
        raise Question(
            f"{origin}: each client is one {name!r}, whose rows have one label.",
            {
                "the model is for new people": "holdout=clients",
                "it is for more rows of these people": "holdout=rows",
            },
        )


def _gives_classes(values: NDArray[Any], classes: NDArray[Any]) -> bool:
    """It does if each value has one class, or if each class has one stretch of distinct values."""
    count, errors = int(classes.max()) + 1, len(classes) - np.bincount(classes).max()
    distinct, places = np.unique(values, return_inverse=True)
    if errors < FEWEST_ROWS / 2:
        return False
    if len(distinct) == len(values):
        return bool(
            5 * count <= len(values)
            and np.count_nonzero(np.diff(classes[np.argsort(values)])) < count
        )
    cells, sizes = np.unique(places * count + classes, return_counts=True)
    right = np.zeros(len(distinct), int)
    np.maximum.at(right, cells // count, sizes)
    return bool(
        5 * len(distinct) <= len(values) and len(values) - right.sum() <= SPELLS_OUT * errors
    )


def _keep_or_drop(name: str, options: ReadOptions, case: str) -> dict[str, str]:
    return {
        case: adding(options, "drop_columns", name),
        "it is a true feature": adding(options, "keep_columns", name),
    }


def _is_whole(values: NDArray[Any]) -> bool:
    return (
        len(values) >= FEWEST_ROWS
        and not (values[:FEWEST_ROWS] % 1).any()
        and not (values % 1).any()
    )


def _follows(table: Table) -> NDArray[Any]:
    """Return whether each row but the first comes after the one before it, in one file."""
    return np.asarray((np.diff(table.source) == 0) & (np.diff(table.position) > 0))
