"""The federated data set: shared columns, and the rows that each client holds."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg.data import partition
from fedreg.errors import InputError
from fedreg.protocol import Dataset, DataSpec, Examples, Task
from fedreg.streams import Purpose, Streams

DEFAULT_CLIENTS = 10
DEFAULT_ALPHA = 0.5
BLOCK = 512
"""Test rows without clients are cut into blocks of this size, so that lanes can share them."""


@dataclass(frozen=True)
class Clients:
    """Client `i` is called `ids[i]`, and holds the rows `rows[offsets[i]:offsets[i + 1]]`."""

    columns: Mapping[str, NDArray[Any]]
    rows: NDArray[Any]
    offsets: NDArray[Any]
    ids: NDArray[Any] | None
    """None if these are mere blocks of rows."""

    def __len__(self) -> int:
        return len(self.offsets) - 1


@dataclass(frozen=True)
class FederatedData:
    """What one run trains and is scored on. `summary` is its record in the results."""

    spec: DataSpec
    train: Clients
    test: Clients | None
    summary: Mapping[str, Any]


def federate(task: Task, dataset: Dataset, seed: int) -> FederatedData:
    """Give the rows of `dataset`, whose test data is already apart, to clients."""
    notes = list(dataset.notes)
    how: dict[str, Any]
    if task.partition == "auto" and dataset.train.clients is not None:
        train, how = _own_clients(task, dataset.train, notes), {"partition": "own"}
    else:
        train, how = _partitioned(task, dataset.train, seed, notes)
    test = None
    if dataset.test is not None and len(dataset.test):
        test = _blocks(dataset.test) if dataset.test.clients is None else _named(dataset.test, 0)
    else:
        notes.append("Warning: there are no test rows, so there is no score.")
    summary = {
        **how,
        "clients": len(train),
        "train_examples": len(train.rows),
        "test_examples": 0 if test is None else len(test.rows),
        "classes": dataset.spec.classes,
        "notes": notes,
    }
    return FederatedData(dataset.spec, train, test, summary)


def _own_clients(task: Task, examples: Examples, notes: list[str]) -> Clients:
    if task.clients is not None or task.alpha is not None:
        raise InputError(
            "The data names its own clients, so clients and alpha don't apply. To pool the rows "
            "and split them afresh, also set partition=iid or partition=dirichlet."
        )
    clients = _named(examples, task.min_client_size)
    if not len(clients):
        raise InputError(f"No client has min_client_size={task.min_client_size} training rows.")
    if lost := len(examples) - len(clients.rows):
        notes.append(f"Left out: {lost:,} row(s) of clients below min_client_size.")
    return clients


def _partitioned(
    task: Task, examples: Examples, seed: int, notes: list[str]
) -> tuple[Clients, dict[str, Any]]:
    count = task.clients or DEFAULT_CLIENTS
    if count * task.min_client_size > len(examples):
        raise InputError(
            f"clients={count} with min_client_size={task.min_client_size} needs "
            f"{count * task.min_client_size:,} training rows, but there are {len(examples):,}."
        )
    rng = Streams(seed).at(Purpose.PARTITION)
    how: dict[str, Any]
    if task.partition == "iid":
        owners, how = partition.iid(len(examples), count, rng), {"partition": "iid"}
    else:
        alpha = task.alpha or DEFAULT_ALPHA
        owners = partition.dirichlet(examples.columns["y"], count, alpha, task.min_client_size, rng)
        how = {"partition": "dirichlet", "alpha": alpha}
    if examples.clients is not None:
        notes.append("The data's own training clients were pooled and split afresh.")
    return _grouped(examples, owners, np.arange(count), 0), how


def _named(examples: Examples, min_size: int) -> Clients:
    assert examples.clients is not None
    ids, owners = np.unique(examples.clients, return_inverse=True)
    return _grouped(examples, owners, ids, min_size)


def _grouped(examples: Examples, owners: NDArray[Any], ids: NDArray[Any], min_size: int) -> Clients:
    sizes = np.bincount(owners, minlength=len(ids))
    kept = sizes >= min_size
    rows = np.argsort(owners, kind="stable").astype(np.int32)
    offsets = np.concatenate([[0], np.cumsum(sizes[kept])])
    return Clients(examples.columns, rows[kept[owners[rows]]], offsets, ids[kept].astype(str))


def _blocks(examples: Examples) -> Clients:
    offsets = np.append(np.arange(0, len(examples), BLOCK), len(examples))
    return Clients(examples.columns, np.arange(len(examples), dtype=np.int32), offsets, None)
