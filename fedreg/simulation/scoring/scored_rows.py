"""Which of the test rows an evaluation scores, and what a constant prediction scores on them."""

import functools
import itertools
import zlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg.data.federated import Clients, FederatedData
from fedreg.engine.plan import Plan
from fedreg.protocol import Metric

CLIENTS_AT_ONCE = 64
"""A client's work holds its noise, which can be as large as a model."""


def _most_common_class(data: FederatedData) -> int | None:
    """Return the class of the most training rows, if there are classes. A tie goes to the first."""
    if not data.spec.classes or "y" not in data.train.columns:
        return None
    labels = data.train.columns["y"][data.train.rows]
    return int(np.bincount(labels[labels >= 0]).argmax())


def coverage(
    data: FederatedData,
    rows: NDArray[Any],
    sizes: NDArray[Any],
    counted: NDArray[Any] | None,
    metrics: Iterable[Metric],
) -> dict[str, float]:
    """Return the metrics that depend on the scored rows, and not on the weights.

    `sizes` has each client's number of those `rows`, and `counted` the number of examples behind
    its score, if the evaluation tells.
    """
    test, constant = data.test, _most_common_class(data)
    assert test is not None
    found: dict[str, float] = {}
    if (count := len(np.unique(rows))) < len(test.rows):
        found["scored_examples"], found["scored_clients"] = count, int(np.count_nonzero(sizes))
        found["scored_checksum"] = _checksum(np.sort(rows))
    if data.spec.has_token_labels:
        tokens = np.append(0, np.cumsum((test.columns["y"][rows] >= 0).sum(axis=1)))
        sizes = np.diff(tokens[np.append(0, np.cumsum(sizes))])
    if counted is not None and not np.array_equal(counted, sizes):
        # Its steps leave rows out or weigh them, and only they know which.
        found["scored_checksum"] = _checksum(np.concatenate([np.sort(rows), counted]))
    elif len(rows):
        if constant is not None:
            labels = test.columns["y"][rows]
            found["baseline_accuracy"] = float(np.mean(labels[labels >= 0] == constant))
        for metric in metrics:
            found |= metric.baselines(
                data.spec,
                lambda name: data.train.columns[name][data.train.rows],
                lambda name: test.columns[name][rows],
            )
    return found


def constant_scores(
    data: FederatedData, counts: NDArray[Any], owners: Sequence[int]
) -> dict[str, float]:
    """Return the scores of a constant prediction, on the test clients that `counts` picks.

    It is the commonest class or the mean label of a client's owner among the training clients, or
    of them all where that is below 0 or has no labels.
    """
    train, test = data.train, data.test
    assert test is not None
    if "y" not in train.columns or not counts.any():
        return {}

    def labels_of(clients: Clients, rows: NDArray[Any]) -> NDArray[Any]:
        labels: NDArray[Any] = clients.columns["y"][rows].ravel()
        return labels[labels >= 0] if data.spec.classes else labels.astype(np.float64)

    @functools.cache
    def constant(owner: int) -> Any:
        own = slice(None) if owner < 0 else slice(*train.offsets[owner : owner + 2])
        labels = labels_of(train, train.rows[own])
        if owner >= 0 and not len(labels):
            return constant(-1)
        return np.bincount(labels).argmax() if data.spec.classes else labels.mean()

    clients = itertools.compress(zip(test.rows_by_id(), owners, strict=True), counts)
    errors = np.concatenate([labels_of(test, rows) - constant(o) for (_, rows), o in clients])
    if data.spec.classes:
        return {"baseline_accuracy": float(np.mean(errors == 0))}
    return {"baseline_rmse": float(np.sqrt(np.mean(errors**2)))}


def of_plan(plan: Plan) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the rows that are scored, which are the last phase's, and how many each client has."""
    rows, sizes, members = [], [], list(range(len(plan.clients)))
    for start in members[::CLIENTS_AT_ONCE]:
        steps = plan.work(members[start : start + CLIENTS_AT_ONCE]).phases[-1]
        rows.append(steps.rows[np.arange(steps.rows.shape[1]) < steps.sizes[:, None]])
        sizes.append(np.diff(np.append(0, np.cumsum(steps.sizes))[steps.offsets]))
    return np.concatenate(rows), np.concatenate(sizes)


def _checksum(numbers: NDArray[Any]) -> int:
    return zlib.crc32(numbers.astype("<f8").tobytes())
