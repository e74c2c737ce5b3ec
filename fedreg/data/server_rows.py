"""The server's own rows, which are never among those that are scored."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg.data.copies import are_by_chance, hashes
from fedreg.data.new_rows.reading import read_rows
from fedreg.data.new_rows.rows import as_trained, inputs_of
from fedreg.errors import InputError
from fedreg.protocol import Dataset, Examples, Task
from fedreg.streams import Purpose, Streams


def with_server_file(task: Task, dataset: Dataset) -> Dataset:
    """Return a data set, as it was read, with the rows of any file that `server_data` names."""
    if task.server_data is None:
        return dataset
    if task.kind == "ratings":
        raise InputError("server_data does nothing for ratings, which are all of some client's.")
    if isinstance(task.server_data, int):
        return dataset
    if dataset.spec.has_token_labels or (dataset.spec.vocab_size and not dataset.encoding):
        return replace(dataset, server=_as_test_data(task, dataset))
    inputs = inputs_of(task.kind, dataset)
    rows = read_rows(task.server_data, inputs, {})
    if rows.is_one_split:
        raise InputError(
            f"{rows.origin} has several splits. Save the server's rows apart, as x and y."
        )
    known, columns = rows.known(), dict(rows.columns)
    if "labels" in known and "y" in dataset.train.columns:
        if len(known["labels"]) != len(rows):
            raise InputError(f"{rows.origin} must have one label for each of its rows.")
        columns["y"] = as_trained(rows.origin, known["labels"], inputs)
    server = Examples(columns, groups=known.get("subjects")).take(~rows.skipped)
    kind = "with" if "y" in columns else "without"
    note = f"Read for the server: {len(server):,} rows, {kind} labels."
    return replace(dataset, server=server, notes=(*dataset.notes, *rows.notes, note))


def with_server_rows(task: Task, dataset: Dataset) -> Dataset:
    """Set a number of training rows aside, if the task says so. Its test rows must be apart."""
    if not isinstance(count := task.server_data, int):
        return dataset
    train = dataset.train
    free = np.flatnonzero(~_is_tested(train, dataset, True))
    if count > min(len(free), len(train) - 1):
        raise InputError(
            f"server_data={count:,} would leave the clients nothing: there are {len(free):,} "
            "training rows."
        )
    is_taken = np.zeros(len(train), bool)
    is_taken[Streams(task.split_seed).at(Purpose.SERVER_ROWS).permutation(free)[:count]] = True
    note = f"Set aside for the server: {count:,} training rows (split_seed={task.split_seed})."
    server, notes = replace(train.take(is_taken), clients=None), (*dataset.notes, note)
    return replace(dataset, train=train.take(~is_taken), server=server, notes=notes)


def has_clients_rows(task: Task, dataset: Dataset) -> bool:
    """Return whether the server's file has copies of training rows, which then have no privacy."""
    if dataset.server is None or isinstance(task.server_data, int):
        return False
    found = np.isin(hashes(dataset.server), hashes(dataset.train))
    return bool(found.any()) and not are_by_chance(dataset)


def apart_from_test_rows(task: Task, dataset: Dataset) -> Dataset:
    """Return a data set whose server has no test row, and no row of a test row's subject."""
    if (server := dataset.server) is None:
        return dataset
    if not (is_leak := _is_tested(server, dataset, isinstance(task.server_data, int))).any():
        return dataset
    what = "test rows, or of their subjects"
    if is_leak.all():
        raise InputError(f"All the rows of server_data are {what}. Give other rows, or a number.")
    note = f"Not used: {is_leak.sum():,} of the server's {len(server):,} rows, which are {what}."
    return replace(dataset, server=server.take(~is_leak), notes=(*dataset.notes, note))


def _is_tested(rows: Examples, dataset: Dataset, is_training: bool) -> NDArray[Any]:
    if not (test := dataset.test):
        return np.zeros(len(rows), bool)
    found = np.isin(hashes(rows), hashes(test))
    # Where few rows are possible, a training row that equals a test row needn't be its copy.
    if is_training and found.any() and are_by_chance(dataset):
        found[:] = False
    if rows.groups is not None and test.groups is not None:
        found |= np.isin(rows.groups, test.groups)
    return found


def _as_test_data(task: Task, dataset: Dataset) -> Examples:
    """Only the task's own reader knows its tokenizer, and how it cuts a long text into rows."""
    given: Any = task.server_data
    other = replace(task, test_data=given).read()
    is_alike = other.spec == dataset.spec and other.class_names == dataset.class_names
    if not other.test or not is_alike:
        raise InputError(
            f"server_data={given} gives other classes or another length of rows than the task's "
            "own data does. Set sequence_length and class_names."
        )
    return Examples(other.test.columns)
