from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedreg import InputError
from fedreg.data import FileTask, checked_open
from tests.toys import small_npz

X, Y = np.arange(12.0).reshape(6, 2), np.array([0, 1, 2, 2, 1, 0])


def read(test_path=None, **arrays):
    return FileTask(
        data=small_npz(**{"x_train": X, "y_train": Y} | arrays), test_data=test_path
    ).read()


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"x_train": np.asfortranarray(X)},
        {"x_train": X.astype(">i2")},
        {"x_train": None, "X_train": X},
        {"y_train": Y.astype(float)},
        {"y_train": Y[:, None]},
        {"y_train": np.eye(3)[Y]},
        {"y_train": Y - 1},
        {"y_train": Y * 10**9},
        {"y_train": np.array(["ant", "bee", "cat"])[Y]},
        {"y_train": np.array([b"ant", b"bee", b"cat"])[Y]},
        {"feature_names": ["a", "b"]},
    ],
)
def test_the_ways_that_people_save_one_data_set_read_the_same(changes):
    dataset = read(**changes)
    x, y = dataset.train.columns.values()
    assert (x.tolist(), x.dtype, y.tolist(), y.dtype) == (
        X.tolist(),
        np.float32,
        Y.tolist(),
        np.int32,
    )
    assert (dataset.spec.input_shape, dataset.spec.classes) == ((2,), 3)


def test_only_the_classes_that_occur_are_numbered():
    dataset = read(y_train=Y * 2 + 1)
    assert dataset.train.columns["y"].tolist() == [0, 1, 2, 2, 1, 0]
    assert (dataset.spec.classes, dataset.class_names) == (3, ("1", "3", "5"))


def test_text_labels_are_numbered_over_training_and_test_rows_together():
    dataset = read(y_train=list("bbbccc"), x_test=X[:2], y_test=["c", "a"])
    assert dataset.train.columns["y"].tolist() == [1, 1, 1, 2, 2, 2]
    assert dataset.test.columns["y"].tolist() == [2, 0]
    assert "no training row has: a" in dataset.notes[0]


@pytest.mark.parametrize("split", ["train", "test"])
def test_a_file_of_test_data_may_use_either_names(split):
    np.savez("test.npz", **{f"x_{split}": X[:2], f"y_{split}": Y[:2]})
    assert read(Path("test.npz")).test.columns["y"].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y_train": None}, "has no y_train"),
        ({"x_train": None, "y_train": None, "arr_0": X}, "needs x_train and y_train.*arr_0"),
        ({"x_test": X}, "has no y_test"),
        ({"clinet_train": Y}, "Did you mean 'client_train'"),
        ({"client": Y}, "Did you mean 'client_train'"),
        ({"client_ids": Y}, "Did you mean 'client_train'"),
        ({"x_tset": X, "y_tset": Y}, "Did you mean 'x_test'"),
        ({"y_train": Y[:5]}, "6 rows, but y_train has 5"),
        ({"x_train": X[:0], "y_train": Y[:0]}, "no rows"),
        ({"x_train": np.where(X == 7, np.nan, X)}, r"x_train\[3, 1\] is nan"),
        ({"x_train": X * 1e300}, r"x_train\[0, 1\] is 1e\+300"),
        ({"x_train": X.astype(str)}, "real numbers"),
        ({"x_train": X.astype(object)}, "Python objects"),
        ({"y_train": Y + 0.5}, r"y_train\[0\] is 0.5"),
        ({"y_train": Y * 0}, "1 different"),
        ({"y_train": X}, "one value a row"),
        ({"client_train": [0, 1, np.nan, 1, 1, 1]}, r"client_train\[2\] is nan"),
        (
            {"x_test": X[:, :1], "y_test": Y},
            r"a row has the shape \(1,\), but a training row \(2,\)",
        ),
        ({"x_test": X.astype(np.uint8), "y_test": Y}, "scales would differ"),
        ({"x_test": X, "y_test": Y.astype(str)}, "text"),
    ],
)
def test_a_bad_array_is_named_with_the_cause(changes, message):
    with pytest.raises(InputError, match=f"small.npz.*{message}"):
        read(**changes)


def test_a_file_past_the_size_limit_is_refused_before_it_is_unpacked(monkeypatch):
    monkeypatch.setattr(checked_open, "MOST_BYTES", 100)
    monkeypatch.delattr(np.lib.format, "read_array")
    with pytest.raises(InputError, match="over the limit"):
        read()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_damaged_file_is_refused_or_read_right(save):
    save("whole.npz", x_train=X, y_train=Y)
    whole, damaged = Path("whole.npz").read_bytes(), Path("damaged.npz")

    @given(st.integers(0, len(whole) - 1), st.integers(0, 255))
    def check(at, flip):
        flipped = whole[:at] + bytes([whole[at] ^ flip]) + whole[at + 1 :]
        damaged.write_bytes(flipped if flip else whole[:at])
        try:
            columns = FileTask(data=damaged).read().train.columns
        except InputError as error:
            assert "damaged.npz" in str(error)
        else:
            assert (columns["x"].tolist(), columns["y"].tolist()) == (X.tolist(), Y.tolist())

    check()
