"""Holding out test data, where a task has none."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg.data.partition import random_ranks
from fedreg.errors import InputError
from fedreg.protocol import Dataset, Examples, Task
from fedreg.streams import Purpose, Streams


def with_test_data(task: Task, dataset: Dataset) -> Dataset:
    """Return `dataset`, with a fifth held out as the task says if it has no test data."""
    train = dataset.train
    if dataset.test is not None:
        notes = []
        if task.holdout != "rows" or task.split_seed:
            notes.append("Warning: holdout and split_seed are unused, since test data is given.")
        if all(np.array_equal(dataset.test.columns[k], v) for k, v in train.columns.items()):
            notes.append("Warning: the test data is the training data, so scores are optimistic.")
        return replace(dataset, notes=(*dataset.notes, *notes))
    if task.holdout == "none":
        return dataset
    rng = Streams(task.split_seed).at(Purpose.HOLDOUT)
    owners = np.zeros(len(train), np.int64)
    if train.clients is not None:
        owners = np.unique(train.clients, return_inverse=True)[1]
    sizes = np.bincount(owners)
    if task.holdout == "rows":
        held = random_ranks(owners, rng) < _fifth(sizes)[owners]
        what = "the rows" if train.clients is None else "each client's rows"
    elif train.clients is None:
        raise InputError("holdout=clients needs data that names each row's client.")
    else:
        held = (rng.permutation(len(sizes)) < _fifth(len(sizes)))[owners]
        what = "the clients"
    count = f"{held.sum():,} rows, split_seed={task.split_seed}"
    note = f"Held out for testing: a fifth of {what} ({count})."
    return Dataset(dataset.spec, _take(train, ~held), _take(train, held), (*dataset.notes, note))


def _fifth(count: Any) -> Any:
    return (count + 2) // 5  # To the nearest whole number, which is never all of them.


def _take(examples: Examples, rows: NDArray[Any]) -> Examples:
    clients = None if examples.clients is None else examples.clients[rows]
    return Examples({name: column[rows] for name, column in examples.columns.items()}, clients)
