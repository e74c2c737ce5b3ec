"""LIBSVM, JSON Lines, and the formats that are refused by name."""

import bz2
import json
import pickle
import textwrap
import zipfile
from pathlib import Path

import numpy as np
import pytest
import scipy.io

from fedreg.data import checked_open
from tests.data.reading import firsts, read, refusal, write
from tests.helpers import rows

X, Y = np.arange(8.0).reshape(4, 2), np.array([0, 1, 1, 0])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a9a", "-1 1:0.5 3:1\n+1 2:2\n"),
        ("t.txt", "# Made by hand\r\n-1 0:0.5 2:1 \r\n1 1:2e0\r\n"),
        ("t.csv", "-1 qid:1 1:0.5 3:1\n1 qid:1 2:2"),
        ("t.svm", "-1 1:0.5 3:1\r+1 2:2\r"),
        ("t.bz2", bz2.compress(b"-1\t1:.5\t3:1\n1\t2:2\n")),
    ],
)
def test_libsvm_is_known_by_its_content(name, text):
    assert rows(read(write(name, text)).train) == (None, [[0.5, 0, 1], [0, 2, 0]], [0, 1])


def test_libsvm_files_share_their_features_though_one_lacks_the_last_or_the_first():
    write("d/w1a", "1 0:1 3:4\n2 1:2\n")
    write("d/w1a.t", "1 1:5\n")
    for dataset in (read("d"), read("d/w1a", test_data="d/w1a.t")):
        assert rows(dataset.train)[1] == [[1, 0, 0, 4], [0, 2, 0, 0]]
        assert rows(dataset.test)[1] == [[0, 5, 0, 0]]


def test_a_bad_libsvm_file_names_the_cause(monkeypatch):
    assert "row 2 has 2 labels" in refusal(write("t.svm", "1 1:1\n1,2 1:1\n"))
    assert "t.svm can't be read as a LIBSVM file" in refusal(write("t.svm", "1 1:1\n2 1:x\n"))
    monkeypatch.setattr(checked_open, "MOST_BYTES", 1000)
    assert "as 999,999 features" in refusal(write("t.svm", "1 1:1\n2 999999:1\n"))


@pytest.mark.parametrize("name", ["t.jsonl", "t.json", "t.txt"])
def test_json_lines_may_have_their_keys_in_any_order_and_gaps(name):
    write(name, '{"a": 1, "label": "p"}\n{"label": "q", "a": 2.5}\n\n{"label": "q"}\n')
    assert "row 3, column 'a': the cell is blank" in refusal(name)
    assert firsts(read(name, missing="drop").train) == [1, 2.5]


def test_json_lines_may_have_pythons_words_for_numbers_that_arent_finite():
    values = [1.0, float("nan"), float("-inf"), 2.0]
    lines = [json.dumps({"a": a, "label": ['a "NaN', "b"][n % 2]}) for n, a in enumerate(values)]
    dataset = read(write("t.jsonl", "\n".join(lines)), missing="drop")
    assert (firsts(dataset.train), dataset.class_names) == ([1, 2], ('a "NaN', "b"))


def test_a_line_that_is_no_json_is_named():
    assert "t.jsonl, line 3 is no whole" in refusal(write("t.jsonl", '{"a": 1}\n\n{"a": 2, "la'))


def hdf5(path):
    with pytest.importorskip("h5py").File(path, "w") as file:
        file["x"], file["y"] = X, Y


def npy(path):
    np.save(path, X)
    np.save("y.npy", Y)


def multi_label(path):
    np.savez(
        path,
        train_images=X,
        train_labels=np.c_[Y, Y, 0 * Y],
        test_images=X,
        test_labels=np.c_[Y, Y, Y],
    )


@pytest.mark.parametrize(
    ("name", "save", "what"),
    [
        ("d.h5", hdf5, "an HDF5 file"),
        ("d.mat", lambda path: scipy.io.savemat(path, {"x": X, "y": Y}), "a MATLAB"),
        ("it's.npy", npy, "a .npy file"),
        ("data_batch_1", lambda path: write(path, pickle.dumps({"x": X, "y": Y})), "a pickle"),
        ("d.npz", multi_label, "multi-label"),
    ],
)
def test_the_lines_in_a_refusal_make_an_npz_that_is_read(name, save, what):
    save(name)
    sentence, _, lines = refusal(name).partition("\n")
    assert what in sentence
    exec(textwrap.dedent(lines), {})
    assert rows(read("data.npz").train) == (None, X.tolist(), Y.tolist())


@pytest.mark.parametrize(
    ("name", "content", "what"),
    [
        ("d.xlsx", b"PK\3\4", "can't be read as a workbook"),
        ("d.csv", b"\xd0\xcf\x11\xe0", "can't be read as a workbook"),
        ("d.parquet", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("d.npz", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("d.json", '[{"a": 1}]', "a JSON array"),
        ("d.csv", "<!DOCTYPE html><html>", "a web page"),
        ("d.txt", "% Iris\n@RELATION iris\n", "ARFF"),
        ("d.pt", b"PK\3\4", "PyTorch"),
        ("d.png", b"\x89PNG", "one image"),
    ],
)
def test_any_other_format_is_refused_by_its_name(name, content, what):
    assert what in refusal(write(name, content))


def test_a_folder_of_another_format_is_refused_by_its_name_too():
    Path("d").mkdir()
    np.save("d/x_train.npy", X)
    assert "a .npy file" in refusal("d")
    with zipfile.ZipFile("d.zip", "w") as archive:
        archive.write("d/x_train.npy")
    assert "a zip archive" in refusal("d.zip")
