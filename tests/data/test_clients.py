import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedreg
from fedreg.data.splits import with_test_data
from tests.toys import examples, federated, small_npz, task_of

ROWS = examples(np.arange(1000), np.arange(1000) % 10)


def split(task, seed=0):
    return federated(task, with_test_data(task, task.dataset), seed)


def held(clients, column="x"):
    values = clients.columns[column][clients.rows].ravel()
    return [part.tolist() for part in np.split(values, clients.offsets[1:-1])]


@given(
    st.sampled_from(["iid", "dirichlet", "capped-dirichlet", "shards"]),
    st.sampled_from([0.001, 0.1, 1, 100]),
    st.integers(1, 100),
    st.integers(0, 10),
    st.integers(0, 99),
)
def test_every_row_is_used_once_and_no_client_is_too_small(partition, alpha, clients, least, seed):
    options = {"partition": partition, "clients": clients, "min_client_size": least}
    options |= {"alpha": alpha} if "dirichlet" in partition else {}
    data = split(task_of(ROWS, classes=10, **options), seed)
    shares = held(data.train)
    assert sorted(row for share in shares for row in share) == list(range(1000))
    assert (len(shares) + data.empty, all(shares)) == (clients, True)
    assert min(map(len, shares)) >= (least if "dirichlet" in partition else 1000 // clients)


@pytest.mark.parametrize("alpha", [0.001, 0.1, 100])
def test_the_tightest_minimum_is_met_and_one_more_is_an_error(alpha):
    options = {"clients": 100, "alpha": alpha}
    assert set(
        map(len, held(split(task_of(ROWS, classes=10, min_client_size=10, **options)).train))
    ) == {10}
    with pytest.raises(fedreg.InputError, match="needs 1,100 training rows, but there are 1,000"):
        split(task_of(ROWS, classes=10, min_client_size=11, **options))


@pytest.mark.parametrize("alpha", [0.1, 1, 100])
def test_label_shares_have_the_dirichlet_distributions_concentration(alpha):
    # With k clients, a class's squared shares sum to (alpha + 1) / (k alpha + 1) on average.
    # Drawing n rows from those shares adds (1 - that) / n.
    task, sums = task_of(ROWS, classes=10, clients=10, alpha=alpha, min_client_size=0), []
    for seed in range(40):
        counts = [
            np.bincount(np.int64(y), minlength=10) for y in held(split(task, seed).train, "y")
        ]
        sums.append(((np.array(counts) / 100) ** 2).sum(axis=0))
    exact = (alpha + 1) / (10 * alpha + 1)
    assert np.mean(sums) == pytest.approx(exact + (1 - exact) / 100, rel=0.06)


@given(st.integers(1, 5), st.sampled_from([10, 20]), st.integers(0, 99))
def test_a_shard_is_a_stretch_of_the_sorted_labels(each, clients, seed):
    rows = examples(np.arange(1200), np.arange(1200) % 10)
    task = task_of(rows, classes=10, partition="shards", clients=clients, shards_per_client=each)
    for labels in held(split(task, seed).train, "y"):
        assert len(labels) == 1200 // clients
        assert all(count % (1200 // clients // each) == 0 for count in np.bincount(labels))
        assert len(set(labels)) <= each


@given(st.sampled_from([0.01, 0.5]), st.integers(0, 99))
def test_a_capped_client_takes_no_class_once_it_has_its_share(alpha, seed):
    options = {"partition": "capped-dirichlet", "alpha": alpha, "min_client_size": 0}
    for labels in held(split(task_of(ROWS, classes=10, clients=10, **options), seed).train, "y"):
        assert sum(label < max(labels) for label in labels) < 100


def test_the_held_out_rows_follow_split_seed_and_the_partition_follows_the_runs_seed():
    task = task_of(ROWS, classes=10, holdout="rows")
    first, second = split(task, 0), split(task, 1)
    other = split(task_of(ROWS, classes=10, holdout="rows", split_seed=1))
    assert held(first.test) == held(second.test) != held(other.test)
    assert held(first.train) != held(second.train)
    assert sorted(row for share in held(first.train) + held(first.test) for row in share) == list(
        range(1000)
    )
    assert "a fifth of the rows (200 rows" in first.summary["notes"][0]


def test_a_fifth_of_each_clients_rows_or_of_the_clients_is_held_out():
    rows = examples(np.arange(61), clients=np.repeat(list("abcde"), [1, 5, 10, 20, 25]))
    by_rows, by_clients = (split(task_of(rows, holdout=how)) for how in ("rows", "clients"))
    assert list(map(len, held(by_rows.train))) == [1, 4, 8, 16, 20]
    assert list(map(len, held(by_rows.test))) == [1, 2, 4, 5]
    assert len(by_clients.test) == 1
    assert sorted([*by_clients.train.ids, *by_clients.test.ids]) == list("abcde")


def test_ids_are_text_and_never_features_and_rows_keep_their_order():
    file = small_npz(x_train=[1, 2, 3], y_train=["a", "b", "a"], client_train=["7", "007", "7"])
    train = split(fedreg.task("classification", data=file, holdout="none")).train
    assert dict(zip(train.ids, held(train), strict=True)) == {"007": [2], "7": [1, 3]}


def test_the_datas_own_clients_are_never_replaced_or_thinned_in_silence():
    rows = examples(np.arange(5), clients=[0, 1, 1, 2, 2])
    with pytest.raises(fedreg.InputError, match="names its own clients"):
        split(task_of(rows, clients=2))
    assert "split afresh" in split(task_of(rows, clients=2, partition="iid")).summary["notes"][0]
    thinned = split(task_of(rows, min_client_size=2))
    assert held(thinned.train) == [[1, 2], [3, 4]]
    assert "Left out: 1 training row" in thinned.summary["notes"][0]
