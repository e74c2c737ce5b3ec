"""Dealing test rows to the training clients."""

import numpy as np
import pytest

from tests.toys import examples, federated, task_of


def counts(clients, ids, classes):
    held = dict(clients.rows_by_id())
    labels = (clients.columns["y"][held.get(id, [])] for id in ids)
    return np.array([np.bincount(each, minlength=classes) for each in labels])


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("names", [None, [0, 1] * 100], ids=["unnamed", "named like others"])
def test_each_row_goes_once_and_each_class_follows_its_training_shares(seed, names):
    rng = np.random.default_rng(seed)
    train = examples(np.zeros(900), rng.integers(3, size=900))
    test = examples(np.zeros(200), rng.integers(4, size=200), names)  # No training row has class 3.
    task = task_of(train, test, classes=4, clients=7, alpha=0.2)
    data = federated(task, task.read(), seed, deals=True)
    assert sorted(data.test.rows) == list(range(200))
    trained, dealt = (counts(each, data.train.ids, 4) for each in (data.train, data.test))
    trained[:, 3] = trained.sum(axis=1)
    assert np.abs(dealt - dealt.sum(axis=0) * trained / trained.sum(axis=0)).max() < 1


def test_the_datas_own_test_clients_stay():
    task = task_of(examples([0, 0], [0, 1], [*"ab"]), examples([0, 0], [1, 0], [*"ab"]))
    test = federated(task, task.read(), 0, deals=True).test
    assert {id: rows.tolist() for id, rows in test.rows_by_id()} == {"a": [0], "b": [1]}


def test_numbers_follow_their_ranges():
    y = np.arange(100, dtype=np.float32)
    train = type(examples([0]))({"x": y[:, None], "y": y}, y // 50)
    task = task_of(train, type(train)(train.columns), classes=0)
    test = federated(task, task.read(), 0, deals=True).test
    assert [rows.tolist() for _, rows in test.rows_by_id()] == [[*range(50)], [*range(50, 100)]]
