"""LEAF, TFF's SQLite, IDX sets, and arrays from Python."""

import contextlib
import gzip
import json
import lzma
import sqlite3
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedreg
from fedreg.data import read_idx
from fedreg.data.formats.tff_sqlite import parse_example
from fedreg_standard.tasks import emnist
from tests.helpers import rows


def read(data, kind="classification", **options):
    return fedreg.task(kind, data=data, **options).read()


def leaf(path, **users):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    data = {name: {"x": x, "y": y} for name, (x, y) in users.items()}
    stored = {"users": list(users), "num_samples": [99] * len(users), "user_data": data}
    Path(path).write_text(json.dumps(stored))


def test_leafs_files_are_merged_whatever_num_samples_says():
    leaf("d/train/0.json", a=([[1, 2], [3, 4]], [0, 1.0]), none=([], []))
    leaf("d/train/1.json", b=([[5, 6]], [1]), a=([[7, 8]], [0]))
    leaf("d/test/0.json", b=([[9, 9]], [0]))
    dataset = read("d", input_shape="1x2")
    assert rows(dataset.train) == (list("aaba"), [[[n, n + 1]] for n in (1, 3, 5, 7)], [0, 1, 1, 0])
    assert rows(dataset.test) == (["b"], [[[9, 9]]], [0])


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        ([[1], [2]], [0], "of one length"),
        ([[1], [2, 3]], [0, 1], "several shapes"),
        (["To be"], ["o"], "must hold numbers"),
        ([[None]], [0], "no null"),
        ([[1, 2]], [0], "another shape"),
    ],
)
def test_a_bad_leaf_user_is_named(x, y, message):
    leaf("d.json", a=([[1]], [1]), b=(x, y))
    with pytest.raises(fedreg.InputError, match=f"d.json.*'b'.*{message}"):
        read("d.json")


anything = st.recursive(
    st.none() | st.integers(0, 2) | st.text("ab", max_size=1),
    lambda each: st.lists(each, max_size=3),
)


@given(anything, anything)
def test_any_leaf_user_is_read_whole_or_refused(x, y):
    leaf("d.json", a=([[0], [0]], [0, 1]), b=(x, y))
    try:
        _, xs, ys = rows(read("d.json").train)
    except fedreg.InputError as error:
        assert "d.json" in str(error)
    else:
        assert (xs[2:], len(ys)) == (x, 2 + len(y))


def example(**features):
    """Serialize with TensorFlow's own classes."""
    train, found = pytest.importorskip("tensorflow").train, {}
    for name, values in features.items():
        kind = {bytes: "bytes_list", float: "float_list", int: "int64_list"}[type(values[0])]
        found[name] = {kind: {"value": values}}
    return train.Example(features={"feature": found}).SerializeToString()


def database(path, examples):
    with contextlib.closing(sqlite3.connect(path)) as file, file:
        file.execute("CREATE TABLE examples (split_name, client_id, serialized_example_proto)")
        file.executemany("INSERT INTO examples VALUES (?, ?, ?)", examples)
    return Path(path)


kinds = st.binary(), st.floats(width=32, allow_nan=False), st.integers(-(2**63), 2**63 - 1)
features = st.dictionaries(st.text("abé"), st.one_of([st.lists(k, min_size=1) for k in kinds]))


@given(features)
def test_what_tensorflow_serializes_is_parsed_back(values):
    assert {k: v.tolist() for k, v in parse_example(example(**values)).items()} == values


@given(st.integers(0, 40), st.integers(0, 255))
def test_a_damaged_example_is_parsed_or_refused_but_never_crashes(at, octet):
    blob = bytearray(example(a=[1.0, 2.0], b=[300, -1], c=[b"text"]))
    with pytest.raises(ValueError, match="cut short"):
        parse_example(bytes(blob[: at + 1]))
    whole = {name: value.tolist() for name, value in parse_example(bytes(blob)).items()}
    is_damaged, blob[at] = blob[at] != octet, octet
    try:
        found = {name: value.tolist() for name, value in parse_example(bytes(blob)).items()}
    except ValueError:
        assert is_damaged
    else:
        assert len(found) <= 3 if is_damaged else found == whole


def test_a_databases_splits_keep_their_own_clients_and_other_features_are_unused():
    def row(split, client, level, label):
        return split, client, example(image=[level, 255], label=[label], coarse_label=[0])

    file = database(
        "d.db", [row("train", "0", 1, 1), row("test", "0", 2, 0), row("train", "00", 3, 0)]
    )
    Path("d.sqlite.lzma").write_bytes(lzma.compress(file.read_bytes(), lzma.FORMAT_ALONE))
    for dataset in (read(file), read("d.sqlite.lzma")):
        assert rows(dataset.train) == (["0", "00"], [[1, 255], [3, 255]], [1, 0])
        assert rows(dataset.test) == (["0"], [[2, 255]], [0])
        assert dataset.train.columns["x"].dtype == np.uint8
        assert "unused (coarse_label)" in dataset.notes[0]


def test_a_database_of_single_values_is_a_table():
    found = [
        ("N/A", "c", example(a=[n], b=[text], y=[text])) for n, text in ((5.0, b"p"), (7.0, b"q"))
    ]
    assert rows(read(database("d.db", found)).train) == (["c", "c"], [[5, 1, 0], [7, 0, 1]], [0, 1])


@pytest.mark.parametrize(
    ("split", "second", "message"),
    [
        ("a_train", lambda: b"\x0a\x09", "example 2, of the client 'k'.*cut short"),
        ("a_train", lambda: example(x=[1.0], y=[1]), "example 2.*'x' has another type or length"),
        ("b_train", lambda: example(x=[1.0], y=[1]), "Set subset to one of: a, b"),
    ],
)
def test_a_bad_database_names_the_example(split, second, message):
    first = "a_train", "c", example(x=[1.0, 2.0], y=[0])
    with pytest.raises(fedreg.InputError, match=f"d.db.*{message}"):
        read(database("d.db", [first, (split, "k", second())]))


def test_emnist_is_downloaded_once_and_its_background_is_0(server, monkeypatch):
    pixels = [0.25] + [1.0] * 783
    splits = {"digits_only_train": 9, "digits_only_test": 9, "all_train": 61, "all_test": 61}
    found = [(s, "w", example(pixels=pixels, label=[y])) for s, n in splits.items() for y in (0, n)]
    server.publish("e.sqlite.lzma", lzma.compress(database("e.db", found).read_bytes()))
    monkeypatch.setattr(emnist, "URL", f"{server.url}/e.sqlite.lzma")
    monkeypatch.setattr(emnist, "TFF_COPY", "absent")
    dataset = fedreg.task("emnist").read()
    assert (dataset.spec.input_shape, dataset.spec.classes) == ((28, 28), 2)
    assert dataset.test.columns["x"][0].ravel().tolist() == [0.75] + [0] * 783
    assert "has 1 writers, but EMNIST has 3,383" in dataset.notes[0]
    server.publish("e.sqlite.lzma", b"changed")
    assert fedreg.task("emnist-gan", subset="all").read().class_names == ("0", "61")


def idx(values):
    header = bytes([0, 0, 8, values.ndim]) + np.array(values.shape, ">u4").tobytes()
    return header + values.astype(np.uint8).tobytes()


@given(st.lists(st.integers(0, 4), min_size=1, max_size=4), st.sampled_from([bytes, gzip.compress]))
def test_an_idx_file_is_read_back(shape, pack):
    values = np.arange(np.prod(shape)).reshape(shape)
    Path("file").write_bytes(pack(idx(values)))
    np.testing.assert_array_equal(read_idx("file"), values)


def test_idx_files_are_paired_by_their_names():
    Path("m").mkdir()
    for split, level in (("train", 200), ("t10k", 100)):
        Path(f"m/{split}-images-idx3-ubyte.gz").write_bytes(
            gzip.compress(idx(np.full((2, 1, 1), level)))
        )
        Path(f"m/{split}-labels.idx1-ubyte").write_bytes(idx(np.array([1, 0])))
    assert rows(read("m").test) == (None, [[[100]]] * 2, [1, 0])
    alone = read("m/train-images-idx3-ubyte.gz")
    assert (rows(alone.train), alone.test) == ((None, [[[200]]] * 2, [1, 0]), None)


def test_arrays_from_python_are_named_by_their_content():
    arrays = {"x_train": np.zeros((2000, 1)), "y_train": np.array(["a", "b"] * 1000, object)}
    before = fedreg.task("classification", data=arrays)
    arrays["x_train"][1000] = 1
    assert str(before.data) != str(fedreg.task("classification", data=arrays).data)
    assert rows(before.read().train) == (None, [[0]] * 2000, [0, 1] * 1000)
    ratings = read({"user": [7, 8], "item": [20.0, 3.0], "rating": [1, 2]}, "ratings").train
    assert (ratings.clients.tolist(), ratings.columns["item"].tolist()) == (["7", "8"], [1, 0])
    with pytest.raises(fedreg.InputError, match="a dict of arrays"):
        read((arrays["x_train"], arrays["y_train"]))
