"""Splits and clients, from the names of files, folders and arrays, and from columns."""

import gzip
import io
import json
from pathlib import Path

import numpy as np
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet
import pytest

from fedreg.data import checked_open
from fedreg.data.shards import whole_split
from tests.data.reading import (
    advised,
    answered,
    firsts,
    read,
    refusal,
    shapes,
    table,
    warnings,
    write,
)


def saved(name, values):
    """Write the rows in the format that the name gives."""
    text, x, y = table(values), [[v] for v in values], [v % 2 for v in values]
    path, arrow = write(name, text), pyarrow.csv.read_csv(io.BytesIO(text.encode()))
    if name.endswith(".parquet"):
        pyarrow.parquet.write_table(arrow, path)
    elif name.endswith(".arrow"):
        pyarrow.feather.write_feather(arrow, path)
    elif name.endswith(".npz"):
        np.savez(path, x=np.array(x, float), y=y)
    elif name.endswith(".jsonl"):
        write(name, "\n".join(map(json.dumps, arrow.to_pylist())))
    elif name.endswith(".svm"):
        write(name, "".join(f"{v % 2} 1:{v}\n" for v in values))
    elif name.endswith(".gz"):
        write(name, gzip.compress(text.encode()))


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("train-00000-of-00001.parquet", "test-00000-of-00001.parquet"),
        ("data/train-00000-of-00001-5f0c.parquet", "data/test-00000-of-00001-77ab.parquet"),
        ("train/data-00000-of-00001.arrow", "test/data-00000-of-00001.arrow"),
        ("NB15_training-set.csv", "NB15_testing-set.csv"),
        ("KDDTrain+.txt", "KDDTest+.txt"),
        ("TRAIN.CSV", "Test.csv"),
        ("trainset.csv.gz", "testset.csv.gz"),
        ("fraudtrain.csv", "fraudtest.csv"),
        ("datatraining.txt", "datatest.txt"),
        ("x_trn.csv", "x_tst.csv"),
        ("train.csv", "Holdout.csv"),
        ("train.csv", "held-out.csv"),
        ("train.csv", "evaluation.csv"),
        ("default/train/0000.parquet", "default/test/0000.parquet"),
        ("train-000000000000.csv", "test-000000000000.csv"),
        ("adult.data", "adult.test"),
        ("pen.tra", "pen.tes"),
        ("train.npz", "test.npz"),
        ("train.jsonl", "validation.jsonl"),
        ("a_train.svm", "a_test.svm"),
        ("Training/part-00000-c1.csv", "Testing/part-00000-d2.csv"),
        ("split=train/part-00000.parquet", "split=test/part-00000.parquet"),
        ("train_test/train.csv", "train_test/test.csv"),
    ],
)
def test_the_usual_names_give_the_splits_and_no_clients(train, test):
    saved(f"d/{train}", [1, 2, 3])
    saved(f"d/{test}", [4, 5])
    write("d/README.md", "About the data")
    dataset = read("d")
    assert (firsts(dataset.train), firsts(dataset.test)) == ([1, 2, 3], [4, 5])
    assert "README.md" in " ".join(dataset.notes)
    assert not warnings(dataset)


@pytest.mark.parametrize("suffix", ["csv", "parquet", "npz", "svm"])
@pytest.mark.parametrize("layout", ["{s}/{c}", "{c}/{s}", "{c}_{s}", "{s}-{c}", "all/{c}/{s}/rows"])
def test_a_name_may_give_the_client_and_the_split(layout, suffix):
    held = {"train": {"StMary": [1, 2], "b": [3]}, "test": {"StMary": [4], "b": [5]}}
    for split, clients in held.items():
        for client, values in clients.items():
            saved(f"d/{layout.format(s=split, c=client)}.{suffix}", values)
    dataset = read("d")
    assert {"train": firsts(dataset.train), "test": firsts(dataset.test)} == held


@pytest.mark.parametrize("name", ["contest", "latest", "dev_1", "Trainer"])
def test_a_name_that_only_resembles_a_split_is_a_clients(name):
    saved(f"d/{name}.csv", [1])
    saved("d/z.csv", [2])
    assert (firsts(read("d").train), read("d").test) == ({name: [1], "z": [2]}, None)
    assert whole_split(name) is None


def test_a_doubtful_test_file_is_never_trained_on_unless_that_is_asked_for():
    for number, name in enumerate(["a", "b", "test_lab"]):
        saved(f"d/{name}.csv", [number])
    assert firsts(read("d").train) == {"a": [0], "b": [1]}
    told = advised(warnings(read("d")), "split_names")
    assert firsts(read("d", **told).train) == {"a": [0], "b": [1], "test_lab": [2]}


@pytest.mark.parametrize("layout", ["{}/train", "clients/{}", "{}/data", "train/{}"])
def test_one_test_file_may_serve_clients_in_folders(layout):
    for number, name in enumerate([layout.format("a"), layout.format("b"), "test"]):
        saved(f"d/{name}.csv", [number])
    assert (firsts(read("d").train), firsts(read("d").test)) == ({"a": [0], "b": [1]}, [2])
    assert not warnings(read("d"))


@pytest.mark.parametrize("name", ["train", "a/train", "x_train", "train_station"])
def test_a_file_beside_one_with_the_word_train_is_asked_about(name):
    saved(f"d/{name}.csv", [1, 2])
    saved(str(Path("d", name).with_name("unseen.csv")), [3])
    doubt, answers = answered("d")
    assert "unseen.csv gives no split" in doubt
    assert len(answers["split_names=false"].train) == 3
    assert not warnings(answers["split_names=false"])


def test_a_test_file_in_the_datas_folder_is_not_trained_on():
    for number, name in enumerate("abc"):
        saved(f"d/{name}.csv", [number])
    dataset = read("d", test_data="d/../d/c.csv")
    assert (firsts(dataset.train), len(dataset.test)) == ({"a": [0], "b": [1]}, 1)
    assert "unused" not in " ".join(dataset.notes)
    saved("e/train/a.csv", [1, 2])
    saved("e/test/a.csv", [3])
    assert firsts(read("e", test_data="e/train").train) == [1, 2]


def test_numbered_files_are_shards_only_in_a_shards_form():
    for number in range(2):
        saved(f"hub/default/train/000{number}.parquet", [number])
        saved(f"d/client-{number + 1}-of-2.csv", [number])
    assert firsts(read("hub").train) == [0, 1]
    answers = answered("hub/default")[1]
    assert [*answers] == ["partition=dirichlet", "client_column=none"]
    assert firsts(answers["client_column=none"].train) == {"0000": [0], "0001": [1]}
    assert firsts(read("d").train) == {"client-1-of-2": [0], "client-2-of-2": [1]}


def test_a_file_with_all_the_other_files_rows_is_refused():
    for name, values in {"a": [1, 2], "b": [3], "c": [3, 1, 5]}.items():
        saved(f"d/{name}.csv", values)
    assert len(read("d").train) == 6
    saved("d/c.csv", [3, 1, 2])
    assert "c.csv has the rows of all the other files" in refusal("d")


def test_shards_are_joined_and_whatever_is_passed_over_is_named():
    for number in range(2):
        saved(f"d/train-0000{number}-of-00003.csv", [2 * number, 2 * number + 1])
    saved("d/val.csv", [6])
    saved("d/test.csv", [7])
    write("d/sample_submission.csv", "id,label\n1,0\n")
    write("d/old/train.csv", "junk")
    dataset = read("d")
    assert (firsts(dataset.train), firsts(dataset.test)) == ([0, 1, 2, 3], [7])
    assert "Unused in d: old, sample_submission.csv" in warnings(dataset)
    assert "one of 3 shards, but only 2" in warnings(dataset)
    assert "validation rows in d/val.csv are unused" in " ".join(dataset.notes)
    other = read("d", test_data="d/val.csv")
    assert firsts(other.test) == [6]
    assert "test rows in d/test.csv are unused" in " ".join(other.notes)


def test_a_client_column_outranks_the_files_names():
    write("d/jan.csv", "client,site,a,label\np,u,1,0\nq,u,2,1\n")
    write("d/feb.csv", "client,site,a,label\np,v,3,1\n")
    found = answered("d", drop_columns="site")[1]
    assert firsts(found["client_column=client"].train) == {"p": [3, 1], "q": [2]}
    assert set(found["client_column=none"].train.clients) == {"jan", "feb"}
    write("d/feb.csv", "client,site,a,label\np,v,3,1\np,u,4,1\n")
    assert [*answered("d", drop_columns="client")[1]] == [
        "client_column=site",
        "client_column=none",
    ]
    assert set(read("d", client_column="site").train.clients) == {"u", "v"}


def test_a_packed_copy_is_no_second_client_but_two_formats_of_one_name_are_refused():
    for name in ("a.csv", "a.csv.gz", "b.csv.gz"):
        saved(f"d/{name}", [1, 2])
    assert firsts(read("d").train) == {"a": [1, 2], "b": [1, 2]}
    saved("d/a.parquet", [1, 2])
    assert "a.csv and a.parquet" in refusal("d")


def test_each_npz_file_is_a_client_with_its_own_splits():
    Path("d").mkdir()
    for name, n in (("a", 1), ("b", 4)):
        np.savez(f"d/{name}", x_train=[[n], [n + 1]], y_train=[0, 1], x_test=[[-n]], y_test=[0])
    write("d/config.json", '{"alpha": 0.5}')
    dataset = read("d")
    assert firsts(dataset.train) == {"a": [1, 2], "b": [4, 5]}
    assert firsts(dataset.test) == {"a": [-1], "b": [-4]}
    np.savez("d/c", x_train=[[1, 2]], y_train=[0])
    assert "c.npz: a row has the shape (2,), but a row of d/a.npz (1,)" in refusal("d")


@pytest.mark.parametrize(
    "spelling", ["{s}_images {s}_labels", "{s}X {s}Y", "X_{s} Y_{s}", "{s}_data {s}_target"]
)
def test_arrays_names_follow_the_same_rule(spelling):
    arrays = {}
    for split, values in {"train": [1.0, 2, 3], "val": [4.0], "test": [5.0, 6]}.items():
        x, y = spelling.format(s=split).split()
        arrays |= {x: np.reshape(values, (-1, 1, 1)), y: np.reshape(values, (-1, 1)) % 2}
    np.savez("m.npz", **arrays)
    for dataset in (read("m.npz"), read(arrays)):
        assert (firsts(dataset.train), firsts(dataset.test)) == ([1, 2, 3], [5, 6])
        assert "unused" in " ".join(dataset.notes).lower()


@pytest.mark.parametrize(
    ("name", "train", "test"),
    [
        ("split", "train", "test"),
        ("Usage", "Training", "TEST"),
        ("Usage", "Training", "PublicTest"),
        ("fold", "train", "holdout"),
        ("phase", "train", "valid"),
        ("is_test", "0", "1"),
        ("isTrain", "True", "False"),
    ],
)
def test_a_column_may_give_the_split(name, train, test):
    lines = [f"{n},{test if n % 5 == 1 else train},{n % 7},{n % 2}" for n in range(30)]
    write("t.csv", "\n".join([f"n,{name},a,label", *lines]))
    dataset = read("t.csv")
    assert firsts(dataset.test) == [n % 7 for n in range(1, 30, 5)]
    assert (len(dataset.train), dataset.spec.input_shape) == (24, (1,))
    assert read("t.csv", split_column="none").test is None
    assert firsts(read("t.csv", split_column=name.upper()).test) == firsts(dataset.test)


@pytest.mark.parametrize(
    ("name", "held"), [("is_valid", 1), ("test", 1), ("train", 0), ("is_training_image", 0)]
)
def test_a_flag_that_may_be_the_split_is_asked_about(name, held):
    write("t.csv", f"a,{name},label\n1,{1 - held},0\n2,{held},1\n3,{1 - held},1\n")
    dataset, as_feature = answered("t.csv")[1].values()
    assert (firsts(dataset.train), firsts(dataset.test)) == ([1, 3], [2])
    assert as_feature.spec.input_shape == (2,)


def test_a_doubtful_split_column_is_asked_about_and_a_train_is_a_way_to_travel():
    write("t.csv", "split,a,label\ntrain,1,0\ntest,2,1\nspare,3,1\n")
    message = refusal("t.csv")
    assert "line 4, column 'split': 'spare'" in message
    assert len(read("t.csv", **advised(message, "split_column")).train) == 3
    write("t.csv", "by,split,label\ntrain,0,0\nbus,1,1\n")
    assert shapes(answered("t.csv")[1]) == {"drop_columns=split": (2,), "keep_columns=split": (3,)}


@pytest.mark.parametrize(
    ("tested", "shown"),
    [
        (["low.", "high."], "'high.' where the training rows have 'high'"),
        (["Low", "high"], "'Low' where the training rows have 'low'"),
        (["L", "H"], "have 'H', 'L', and the training rows 'high', 'low'"),
    ],
)
def test_test_labels_in_another_spelling_are_refused(tested, shown):
    train, test = {"a": [1, 2], "label": ["low", "high"]}, {"a": [1, 2], "label": tested}
    assert shown in refusal(train, test_data=test, spellings="distinct")


def test_a_folder_past_the_limit_is_refused_before_it_is_read(monkeypatch):
    for name in "ab":
        saved(f"d/{name}.csv", range(9))
    monkeypatch.setattr(checked_open, "MOST_BYTES", 60)
    assert refusal("d").startswith("d takes")


def test_a_file_for_each_class_is_no_client_unless_that_is_meant():
    write("d/even.csv", table(range(0, 12, 2)))
    write("d/odd.csv", table(range(1, 12, 2)))
    assert list(answered("d")[1]) == ["partition=dirichlet", "client_column=none"]


@pytest.mark.parametrize("word", ["TRA\u0130N", "val\u0131d"])
def test_a_turkish_i_makes_no_split_and_no_crash(word):
    write(f"d/{word}.csv", table([1, 2]))
    write("d/other.csv", table([3, 4]))
    assert firsts(read("d").train) == {word: [1, 2], "other": [3, 4]}
