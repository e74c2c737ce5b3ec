"""Giving a data set's rows to clients."""

import itertools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg.data.datasets.transforms import FROZEN, Redraw
from fedreg.data.federated import Clients, FederatedData, Tested
from fedreg.data.unpooled_scaling import Split, unpooled_scale
from fedreg.engine.blame import blame
from fedreg.engine.program.validation import require_like
from fedreg.errors import InputError, Question
from fedreg.notes import warning
from fedreg.protocol import ArraySpec, Dataset, DataSpec, Examples, Partition, Shift, Task
from fedreg.protocol.options import options_of
from fedreg.streams import Purpose, Streams

DEFAULT_CLIENTS = 10
LABEL_RANGES = 10
"""When test rows are dealt, labels that are numbers count as so many classes of equal size."""
BLOCK = 512
"""Test rows without clients are cut into blocks of this size, so that lanes can share them."""


def federate(
    task: Task,
    partition: Partition,
    dataset: Dataset,
    seed: int,
    mode: str = "federated",
    needs_test_clients: bool = False,
    deals: bool = False,
    shift: Shift | None = None,
) -> FederatedData:
    """Give the rows of `dataset`, whose test data is already apart, to clients.

    If it `deals`, the training clients get the test rows, unless the data says whose those are.
    A `shift` needs that too.
    """
    notes = list(dataset.notes)
    how: dict[str, Any]
    partition = _following(task, partition)
    if task.partition == "auto" and dataset.train.clients is not None:
        train, how = _own_clients(task, dataset.train, notes), {"partition": "own"}
    else:
        train, how = _partitioned(task, partition, dataset, seed, notes)
    named = (dataset.train, dataset.test) if how["partition"] == "own" else ()
    known = [ids for ids in (train.ids, *(e.clients for e in named if e)) if ids is not None]
    if empty := len(train) - len(train := _with_rows(train)):
        notes.append("A client that the partition leaves without rows takes no part.")
    test = None
    if dataset.test is None or not len(dataset.test):
        notes.append(warning("there are no test rows, so there is no score."))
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
        test = _split(partition, dataset.spec, dataset.test, count, 0, rng)
    scaling, server = None, None
    if rows := dataset.server:
        everyone = np.arange(len(rows), dtype=np.int32)
        server = Clients(rows.columns, everyone, np.array([0, len(rows)]), np.array(["server"]))
    split = Split(train, test, server)
    if dataset.scaling != "pooled" and dataset.standardize:
        split, scaling = unpooled_scale(dataset, split, how["partition"] == "own", notes)
    train, test, server = split
    tested: Tested = "rows"
    if test is not None and test.ids is not None and how["partition"] == "own":
        tested = "training clients" if np.isin(test.ids, train.ids).any() else "other clients"  # type: ignore[arg-type]
    elif test is not None and (deals or (shift and not needs_test_clients)):
        test, tested = _dealt(test, train, dataset.spec.classes, seed), "training clients"
        notes.append(
            "The test rows are dealt to the clients, in their training shares of the labels."
        )
    if shift:
        train, test = shifted(shift, train, test, tested == "training clients", seed)
    federation = np.diff(train.offsets) if mode == "central" else None
    if mode != "federated":
        train = _alone(train, mode, notes)
    if dataset.transformed:
        assert dataset.train.places is not None
        if shift:
            raise Question(
                "A shift doesn't reach rows whose random transform is drawn afresh.", FROZEN
            )
        train = replace(train, redraw=Redraw(dataset.train.places, dataset.transformed))
    summary = {
        **how,
        "clients": len(train),
        "train_examples": len(train.rows),
        "test_examples": 0 if test is None else len(test.rows),
        "test_clients": len(test) if test is not None and test.ids is not None else None,
        "classes": dataset.spec.classes,
        "notes": notes,
    }
    summary |= {"server_examples": len(server.rows)} if server else {}
    return FederatedData(
        dataset.spec, train, test, summary, tested, scaling, federation, empty, server, known
    )


def shifted(
    shift: Shift, train: Clients, test: Clients | None, shares_ids: bool, seed: int
) -> tuple[Clients, Clients | None]:
    """Apply a shift. A test client that never trains gets that of a random training client."""
    places = {id: place for place, (id, _) in enumerate(train.rows_by_id())}
    drawn = itertools.cycle(Streams(seed).at(Purpose.SHIFT, 2).permutation(len(train)).tolist())

    def changed(clients: Clients, known: Mapping[str, int], stream: int) -> Clients:
        x = np.array(clients.columns["x"])
        for number, (id, rows) in enumerate(clients.rows_by_id()):
            place = known[id] if id in known else next(drawn)
            rng = Streams(seed).at(Purpose.SHIFT, stream, number)
            with blame(f"the shift {type(shift).__name__}", "apply"):
                new = np.asarray(shift.apply(x[rows], place, len(train), rng))
                require_like("the rows", ArraySpec((len(rows), *x.shape[1:]), x.dtype), new)
            x[rows] = new
        return replace(clients, columns={**clients.columns, "x": x})

    return changed(train, places, 0), test and changed(test, places if shares_ids else {}, 1)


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
    task: Task, partition: Partition, dataset: Dataset, seed: int, notes: list[str]
) -> tuple[Clients, dict[str, Any]]:
    examples, count = dataset.train, task.clients or DEFAULT_CLIENTS
    if count * task.min_client_size > len(examples):
        raise InputError(
            f"clients={count} with min_client_size={task.min_client_size} needs "
            f"{count * task.min_client_size:,} training rows, but there are {len(examples):,}."
        )
    if examples.clients is not None:
        notes.append("The data's own training clients were pooled and split afresh.")
    rng = Streams(seed).at(Purpose.PARTITION)
    clients = _split(partition, dataset.spec, examples, count, task.min_client_size, rng)
    return clients, {
        "partition": task.partition,
        **partition.describe(_rows(dataset.spec, examples)),
    }


def _following(task: Task, partition: Partition) -> Partition:
    """Return a partition with the task's values. Refuse a task's that it would pass over."""
    options = options_of(type(partition))
    for name in ("alpha", "shards_per_client"):
        if name not in options and getattr(task, name) != getattr(type(task), name):
            raise InputError(f"{name} does nothing with partition={task.partition}.")
    followers = [name for name, option in options.items() if option.follows and hasattr(task, name)]
    return replace(partition, **{name: getattr(task, name) for name in followers})


def _rows(spec: DataSpec, examples: Examples) -> Examples:
    """Return examples as a partition gets them. The labels of tokens are no label of a row."""
    columns = {k: v for k, v in examples.columns.items() if k != "y" or not spec.has_token_labels}
    return replace(examples, columns=columns)


def _split(
    partition: Partition,
    spec: DataSpec,
    examples: Examples,
    count: int,
    min_size: int,
    rng: np.random.Generator,
) -> Clients:
    with blame(f"the partition {type(partition).__name__}", "assign"):
        owners = np.asarray(partition.assign(_rows(spec, examples), count, min_size, rng))
        is_numbers = owners.shape == (len(examples),) and owners.dtype.kind in "iu"
        if not is_numbers or not 0 <= owners.min() <= owners.max() < count:
            raise ValueError(f"expected a client from 0 to {count - 1} for each row")
        if (smallest := np.bincount(owners, minlength=count).min()) < min_size:
            raise ValueError(f"a client has {smallest} rows, below min_client_size={min_size}")
    return _grouped(examples, owners.astype(np.int64), np.arange(count), 0)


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
    dealt = deal_like(labels, trained, owners, Streams(seed).at(Purpose.TEST_DEAL))
    return _grouped(Examples(test.columns), dealt, train.ids, 1)


def deal_like(
    labels: NDArray[Any], trained: NDArray[Any], owners: NDArray[Any], rng: np.random.Generator
) -> NDArray[Any]:
    """Deal out rows so that each class follows its shares among the `trained` labels' `owners`.

    A client's count of a class is its exact share, rounded up or down. A class that no training row
    has follows the clients' sizes.
    """
    dealt = np.empty(len(labels), np.int64)
    for label in np.unique(labels):
        rows = rng.permutation(np.flatnonzero(labels == label))
        holders = np.sort(owners[trained == label] if label in trained else owners)
        evenly = (np.arange(len(rows)) * len(holders) + rng.integers(len(holders))) // len(rows)
        dealt[rows] = holders[evenly]
    return dealt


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
