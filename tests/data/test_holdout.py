"""No test row is in effect a training row."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

import fedreg
from fedreg.data.splits import with_test_data
from fedreg.errors import Question
from tests.data.reading import answered, firsts, read, shapes, write

RNG = np.random.default_rng(0)
X, LABELS = RNG.normal(size=(100, 4)).astype(np.float32), RNG.integers(2, size=100)
FEATURES = {"label": LABELS, **{f"f{n}": each for n, each in enumerate(X.T)}}


def split(data, kind="classification", **options):
    """Return the first feature of the training rows, and of the rows that are scored."""
    task = fedreg.task(kind, data=data, **options | ({} if kind == "text" else {"scaling": "none"}))
    dataset = with_test_data(task, task.read())
    return [each.columns["x"][:, 0].tolist() for each in (dataset.train, dataset.test)]


def with_first(first, **more):
    return {"first": np.asarray(first) + 0.5, **FEATURES, **more}


@pytest.mark.parametrize("score_on", ["test", "validation"])
@pytest.mark.parametrize("options", [{}, {"drop_columns": "patient_id"}, {"unpooled": True}])
def test_a_subjects_rows_stay_on_one_side(score_on, options):
    patients = np.arange(100) % 20
    table = with_first(patients, patient_id=patients, client=patients % 2)
    train, test = split(table, score_on=score_on, **options)
    assert (set(train) & set(test), len(test)) == (set(), 20)
    assert set.intersection(*map(set, split(table, group_column="none")))


def test_texts_have_subjects_too():
    texts = {"text": [f"w{n % 10} {n}" for n in range(100)], "label": LABELS}
    train, test = split(texts | {"speaker": np.arange(100) % 10}, "text")
    assert (set(train) & set(test), len(test)) == (set(), 20)


def test_given_test_rows_of_training_subjects_are_not_scored():
    table = with_first(range(100), patient=np.arange(100) // 2)
    train, test = ({k: v[rows] for k, v in table.items()} for rows in (slice(97), slice(97, 100)))
    assert split(train, test_data=test)[1] == [98.5, 99.5]


def test_clients_with_too_few_subjects_are_asked_about():
    table = with_first(range(100), patient_id=np.arange(100) % 10, client=np.arange(100) % 5)
    with pytest.raises(Question, match="No client has three subjects") as caught:
        split(table)
    for answer in caught.value.answers.values():
        assert len(split(table, **dict([answer.split("=")]))[1]) == 20


def test_copies_stay_on_one_side_and_given_ones_are_not_scored():
    thrice = {"x_train": np.tile(X, (3, 1)), "y_train": np.tile(LABELS, 3)}
    train, test = split(thrice)
    assert (set(train) & set(test), len(test)) == (set(), 60)
    given = {"x_train": X[:90], "y_train": LABELS[:90], "x_test": X[80:], "y_test": LABELS[80:]}
    assert split(given)[1] == X[90:, 0].tolist()
    same = given | {"x_test": X[:9], "y_test": LABELS[:9]}
    with pytest.raises(Question, match="add --set keep_copies=true"):
        split(same)
    assert len(split(same, keep_copies=True)[1]) == 9


def test_equal_rows_are_no_copies_in_a_table_of_few_possible_rows():
    table = {"a": RNG.integers(2, size=100), "b": RNG.choice([*"uvw"], 100), "label": LABELS}
    assert len(split(table)[1]) == 20
    assert len(split(table, test_data=table)[1]) == 100


DAYS = np.datetime64("2024-01-01") + np.arange(100)


@pytest.mark.parametrize(
    "times", [{"timestamp": np.arange(100) * 60}, {"Date": DAYS.astype(str)}, {"datetime": DAYS}]
)
def test_each_clients_latest_rows_are_held_out_whatever_their_order(times):
    table, order = (
        with_first(range(100), client=np.arange(100) // 50, **times),
        RNG.permutation(100),
    )
    table = {name: values[order] for name, values in table.items()}
    latest = [n + 0.5 for n in (*range(40, 50), *range(90, 100))]
    assert sorted(split(table)[1]) == latest
    assert sorted(split(table, score_on="validation")[1]) == [
        n + 0.5 for n in (*range(32, 40), *range(82, 90))
    ]
    assert sorted(split(table, holdout="rows")[1]) != latest


@pytest.mark.parametrize(
    ("column", "answers"),
    [
        ({"day": np.arange(100) // 4}, ["time_column=day", "time_column=none"]),
        (
            {"serial": 5001 + 2 * np.arange(100)},
            ["time_column=serial", "drop_columns=serial", "keep_columns=serial"],
        ),
        ({"date": [f"{1 + n % 9}/2/2024" for n in range(100)]}, ["time_column=none"]),
    ],
)
def test_what_may_be_a_time_is_asked_about(column, answers):
    found = answered(FEATURES | column)[1]
    assert list(found) == answers
    is_timed = [each.startswith("time") and not each.endswith("none") for each in answers]
    assert [each.train.times is not None for each in found.values()] == is_timed


@pytest.mark.parametrize(
    ("values", "kind", "width"),
    [
        (np.array(["benign", "malignant"])[LABELS], "classification", 2),
        (7 - 2 * LABELS, "classification", 1),
        (np.argsort(np.argsort(LABELS)) * 3, "classification", 1),
        (32 + 1.8 * LABELS, "regression", 1),
    ],
)
def test_a_column_that_gives_the_label_away_is_asked_about(values, kind, width):
    found = answered(FEATURES | {"extra": values}, kind)[1]
    assert shapes(found) == {"drop_columns=extra": (4,), "keep_columns=extra": (4 + width,)}


def test_an_id_that_repeats_is_asked_about():
    found = answered(FEATURES | {"treatment_id": np.arange(100) % 4})[1]
    assert [*shapes(found).values()] == [(4,), (8,), (4,)]
    first = found["group_column=treatment_id"].train.groups[:5].tolist()
    assert [first.index(each) for each in first] == [0, 1, 2, 3, 0]


@pytest.mark.parametrize("name", ["site", "center", "Centre", "subject", "institution", "device"])
def test_a_place_or_a_person_is_the_client_and_two_are_a_question(name):
    table = FEATURES | {name: np.arange(100) % 4}
    assert set(read(table).train.clients) == {*"0123"}
    found = answered(table | {"hospital": np.arange(100) % 5})[1]
    assert [len(set(each.train.clients)) for each in found.values()] == [4, 5]


def test_a_measurement_with_a_places_name_is_a_feature():
    assert read(FEATURES | {"center": X[:, 0].round(1)}).train.clients is None


def test_a_folder_with_one_table_is_read_as_that_table():
    write("download/orders.csv", "a,label\n1,0\n2,1\n")
    assert read("download").train.clients is None


def test_folders_such_as_year_2024_are_columns():
    table = {"year": [2023, 2024] * 2, "client": ["a b", "a b", "c", "c"], "v": [1, 2, 3, 4]}
    pyarrow.parquet.write_to_dataset(
        pa.table(table | {"label": [0, 1, 1, 0]}), "d", ["year", "client"]
    )
    train = read("d").train
    assert firsts(train) == {"a b": [1, 2], "c": [3, 4]}
    assert read("d").about["year"].endswith("2023 to 2024")


def test_json_lines_keep_long_ids_and_dates_as_they_are_written():
    ids, labels = [7, 2**64 + 1, 2**64 + 2], ["2024-01-01", "2024-01-02", "2024-01-01"]
    rows = (
        f'{{"client": {id}, "a": 1.5, "label": "{y}"}}\n' for id, y in zip(ids, labels, strict=True)
    )
    dataset = read(write("t.jsonl", "".join(rows)))
    assert dataset.train.clients.tolist() == list(map(str, ids))
    assert dataset.class_names == ("2024-01-01", "2024-01-02")


def test_a_column_whose_many_values_each_have_one_label_may_be_the_subject():
    mice = np.arange(100) % 20
    _, found = answered(FEATURES | {"mouse": 7 * mice, "label": LABELS[mice]})
    assert list(found) == ["group_column=mouse", "drop_columns=mouse", "keep_columns=mouse"]
    assert len(set(found["group_column=mouse"].train.groups)) == 20


def test_a_number_that_is_zero_for_just_one_class_is_asked_about():
    _, found = answered(FEATURES | {"refund": LABELS * (np.abs(X[:, 0]) + 1)})
    assert shapes(found) == {"drop_columns=refund": (4,), "keep_columns=refund": (5,)}


def test_people_who_are_clients_with_one_label_each_are_asked_about():
    people = np.arange(100) % 20
    table = with_first(people, participant=people) | {"label": LABELS[people]}
    assert list(answered(table)[1]) == ["holdout=clients", "holdout=rows"]
    train, test = split(table, holdout="clients")
    assert (set(train) & set(test), len(test)) == (set(), 20)


def test_a_time_may_be_spread_over_columns():
    days = np.arange(100)
    table = with_first(days, day=days % 30, month=days // 30 % 2, year=2020 + days // 60)
    assert list(answered(table)[1]) == ["time_column=year+month+day", "time_column=none"]
    assert split(table, time_column="year+month+day")[1] == list(days[80:] + 0.5)
    with pytest.raises(Question, match="three different times"):
        split(table, time_column="year")


def test_dates_that_cannot_be_ordered_are_not_offered_as_times():
    table = FEATURES | {"Date": [f"{1 + n // 28}/{1 + n % 28}/2024" for n in range(100)]}
    assert list(answered(table, time_column="none")[1]) == [
        "drop_columns=Date",
        "keep_columns=Date",
    ]
