"""The federated data set: shared columns, and the rows that each client holds."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fedreg.data import partitions
from fedreg.data.encoding import Scaling
from fedreg.data.scaling import Scale
from fedreg.errors import InputError
from fedreg.protocol import Dataset, DataSpec, Examples, Task
from fedreg.streams import Purpose, Streams

DEFAULT_CLIENTS = 10
DEFAULT_ALPHA = 0.5
LABEL_RANGES = 10
"""When test rows are dealt, labels that are numbers count as so many classes of equal size."""
BLOCK = 512
"""Test rows without clients are cut into blocks of this size, so that lanes can share them."""


Tested: TypeAlias = Literal["training clients", "other clients", "rows"]
"""Whose the test rows are. Mere `rows` may be in groups whose ids mean nothing in training."""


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

    def rows_by_id(self) -> Iterator[tuple[str, NDArray[Any]]]:
        """Yield each client's id and rows. A mere block has its number."""
        for index, rows in enumerate(np.split(self.rows, self.offsets[1:-1])):
            yield str(index if self.ids is None else self.ids[index]), rows


@dataclass(frozen=True)
class FederatedData:
    """What one run trains and is scored on. `summary` is its record in the results."""

    spec: DataSpec
    train: Clients
    test: Clients | None
    summary: Mapping[str, Any]
    tested: Tested = "training clients"
    scaling: Scaling | None = None
    """How the features were scaled, if that was done client by client."""
    federation: NDArray[Any] | None = None
    """The sizes of the clients, if their rows have been pooled in one."""
    empty: int = 0
    """How many clients a partition has left without rows. They are not among `train`."""

    @property
    def population(self) -> int:
        """The number of clients that a cohort is drawn from, or would be if they weren't pooled."""
        return len(self.train if self.federation is None else self.federation)


def federate(
    task: Task,
    dataset: Dataset,
    seed: int,
    mode: str = "federated",
    needs_test_clients: bool = False,
    deals: bool = False,
) -> FederatedData:
    """Give the rows of `dataset`, whose test data is already apart, to clients.

    If it `deals`, the training clients get the test rows, unless the data says whose those are.
    """
    notes = list(dataset.notes)
    how: dict[str, Any]
    if task.partition != "shards" and task.shards_per_client != type(task).shards_per_client:
        raise InputError("shards_per_client needs partition=shards.")
    if task.partition == "auto" and dataset.train.clients is not None:
        train, how = _own_clients(task, dataset.train, notes), {"partition": "own"}
    else:
        train, how = _partitioned(task, dataset, seed, notes)
    if empty := len(train) - len(train := _with_rows(train)):
        notes.append("A client that the partition leaves without rows takes no part.")
    test = None
    if dataset.test is None or not len(dataset.test):
        notes.append("Warning: there are no test rows, so there is no score.")
    elif dataset.test.clients is not None:
        test = _named(dataset.test, 0)
    elif not needs_test_clients:
        test = _blocks(dataset.test)
    elif how["partition"] == "own":
        raise InputError(
            "This evaluation scores client by client: name the test rows' clients too."
        )
    else:
        # As many as makes them the size of a training client.
        count = max(1, round(len(train) * len(dataset.test) / len(dataset.train)))
        rng = Streams(task.split_seed).at(Purpose.TEST_PARTITION)
        test = _split(dataset.test, how, count, 0, rng)
    scaling = None
    if dataset.scaling != "pooled" and dataset.standardize:
        train, test, scaling = _scaled_alone(dataset, train, test, how["partition"] == "own", notes)
    tested: Tested = "rows"
    if test is not None and test.ids is not None and how["partition"] == "own":
        tested = "training clients" if np.isin(test.ids, train.ids).any() else "other clients"  # type: ignore[arg-type]
    elif test is not None and deals:
        test, tested = _dealt(test, train, dataset.spec.classes, seed), "training clients"
        notes.append(
            "The test rows are dealt to the clients, in their training shares of the labels."
        )
    federation = np.diff(train.offsets) if mode == "central" else None
    if mode != "federated":
        train = _alone(train, mode, notes)
    summary = {
        **how,
        "clients": len(train),
        "train_examples": len(train.rows),
        "test_examples": 0 if test is None else len(test.rows),
        "test_clients": len(test) if test is not None and test.ids is not None else None,
        "classes": dataset.spec.classes,
        "notes": notes,
    }
    return FederatedData(dataset.spec, train, test, summary, tested, scaling, federation, empty)


def _scaled_alone(
    dataset: Dataset, train: Clients, test: Clients | None, is_own: bool, notes: list[str]
) -> tuple[Clients, Clients | None, Scaling]:
    """Scale each client by its own training rows, so that no other client changes its update."""
    places, rescales = dataset.standardize or (), dataset.scaling == "client"

    def own_scales(clients: Clients) -> dict[str, Scale]:
        x = clients.columns["x"]
        return {id: Scale.of(x, rows, places, rescales) for id, rows in clients.rows_by_id()}

    def scaled(clients: Clients, scale_of: Callable[[str], Scale]) -> Clients:
        x = clients.columns["x"].astype(np.float32)
        for id, rows in clients.rows_by_id():
            scale_of(id).apply(x, rows)
        return replace(clients, columns={**clients.columns, "x": x})

    known = scales = own_scales(train)
    pooled = Scale.of(train.columns["x"], train.rows, places, rescales)
    names_clients = dataset.test is not None and dataset.test.clients is not None
    if names_clients and test is not None:
        known = own_scales(test) | scales if is_own else scales | own_scales(test)
        test = scaled(test, known.__getitem__)
    elif test is not None:
        test = scaled(test, lambda id: pooled)
        if rescales:
            notes.append("The test rows name no client, so all training rows give their scale.")
    scaling: Scaling = {
        "places": list(map(int, places)),
        "unseen": [],
        "default": None if rescales and names_clients else pooled.to_json(),
        "clients": {id: scale.to_json() for id, scale in known.items()},
    }
    return scaled(train, scales.__getitem__), test, scaling


def _own_clients(task: Task, examples: Examples, notes: list[str]) -> Clients:
    if task.clients is not None or task.alpha is not None:
        raise InputError(
            "The data names its own clients, so clients and alpha don't apply. To pool the rows "
            "and split them afresh, also set partition to iid, dirichlet or shards."
        )
    clients = _named(examples, task.min_client_size)
    if not len(clients):
        raise InputError(
            f"No client has min_client_size={task.min_client_size} rows left for training, after "
            "any are held out."
        )
    if lost := len(examples) - len(clients.rows):
        notes.append(
            f"Left out: {lost:,} training row(s) of clients below min_client_size. Any "
            "test rows of theirs still count."
        )
    return clients


def _partitioned(
    task: Task, dataset: Dataset, seed: int, notes: list[str]
) -> tuple[Clients, dict[str, Any]]:
    examples, count = dataset.train, task.clients or DEFAULT_CLIENTS
    if count * task.min_client_size > len(examples):
        raise InputError(
            f"clients={count} with min_client_size={task.min_client_size} needs "
            f"{count * task.min_client_size:,} training rows, but there are {len(examples):,}."
        )
    how = _rule(task, examples, dataset.spec, count)
    if examples.clients is not None:
        notes.append("The data's own training clients were pooled and split afresh.")
    rng = Streams(seed).at(Purpose.PARTITION)
    return _split(examples, how, count, task.min_client_size, rng), how


def _rule(task: Task, examples: Examples, spec: DataSpec, count: int) -> dict[str, Any]:
    labels = None if spec.has_token_labels else examples.columns.get("y")
    has_classes = labels is not None and labels.dtype.kind in "iu"
    if task.partition in ("iid", "shards") and task.alpha != type(task).alpha:
        raise InputError(f"alpha does nothing with partition={task.partition}.")
    if task.partition == "iid" or (task.partition == "auto" and not has_classes and not task.alpha):
        return {"partition": "iid"}
    if task.partition != "shards":
        if not has_classes:
            raise InputError("A Dirichlet partition needs class labels, which this data lacks.")
        name = "dirichlet" if task.partition == "auto" else task.partition
        return {"partition": name, "alpha": task.alpha or DEFAULT_ALPHA}
    if labels is None:
        raise InputError("partition=shards needs labels, which this data lacks.")
    if count * task.shards_per_client > len(examples):
        raise InputError(
            f"clients={count} with shards_per_client={task.shards_per_client} needs more than the "
            f"{len(examples):,} training rows."
        )
    return {"partition": "shards", "shards_per_client": task.shards_per_client}


def _split(
    examples: Examples, how: Mapping[str, Any], count: int, min_size: int, rng: np.random.Generator
) -> Clients:
    if how["partition"] == "iid":
        owners = partitions.iid(len(examples), count, rng)
    elif how["partition"] == "shards":
        each = min(how["shards_per_client"], len(examples) // count)
        owners = partitions.shards(examples.columns["y"], count, each, rng)
    else:
        labels, is_capped = examples.columns["y"], how["partition"] == "capped-dirichlet"
        owners = partitions.dirichlet(labels, count, how["alpha"], min_size, rng, is_capped)
    return _grouped(examples, owners, np.arange(count), 0)


def _dealt(test: Clients, train: Clients, classes: int, seed: int) -> Clients:
    assert train.ids is not None
    labels: NDArray[Any] = np.zeros(len(test.rows))
    trained: NDArray[Any] = np.zeros(len(train.rows))
    if "y" in train.columns and train.columns["y"].ndim == 1:
        labels, trained = test.columns["y"], train.columns["y"][train.rows]
    if not classes:
        edges = np.quantile(trained, np.arange(1, LABEL_RANGES) / LABEL_RANGES)
        labels, trained = np.searchsorted(edges, labels), np.searchsorted(edges, trained)
    owners = np.repeat(np.arange(len(train)), np.diff(train.offsets))
    dealt = partitions.following(labels, trained, owners, Streams(seed).at(Purpose.TEST_DEAL))
    return _grouped(Examples(test.columns), dealt, train.ids, 1)


def _with_rows(clients: Clients) -> Clients:
    assert clients.ids is not None
    has_rows = np.diff(clients.offsets) > 0
    return replace(clients, offsets=np.unique(clients.offsets), ids=clients.ids[has_rows])


def _alone(clients: Clients, mode: str, notes: list[str]) -> Clients:
    """Return the one client of a baseline: all of them pooled, or the first."""
    assert clients.ids is not None
    if mode == "central":
        rows, id = np.sort(clients.rows), "central"
        notes.append(
            f"One client holds all {len(rows):,} training rows, and in a round sees "
            "as many examples as a cohort would."
        )
    else:
        rows, id = clients.rows[: clients.offsets[1]], str(clients.ids[0])
        notes.append(f"The client {id!r} trains alone.")
    return Clients(clients.columns, rows, np.array([0, len(rows)]), np.array([id]))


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
