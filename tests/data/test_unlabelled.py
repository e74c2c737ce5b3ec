"""Test rows without labels."""

import json

import pyarrow as pa
import pyarrow.parquet
import pytest

from fedreg.data import file_task
from fedreg.data.shards import Shard
from tests.data.reading import answered, firsts, read, refusal, shapes, table, write

CLASSES = {"huggingface": json.dumps({"info": {"features": {"label": {"names": ["no", "yes"]}}}})}


@pytest.mark.parametrize("test", ["a\n7\n", "index,a\n0,7\n", "a,label\n7,\n", "a,label\n7,-1\n"])
def test_the_validation_rows_serve_or_else_some_are_held_out(test):
    write("d/train.csv", table([1, 2]))
    write("d/test.csv", test)
    write("d/sample_submission.csv", "id,label\n0,1\n")
    dataset = read("d")
    assert (firsts(dataset.train), dataset.test) == ([1, 2], None)
    assert "test rows in d/test.csv have no labels" in " ".join(dataset.notes)
    assert "label" in refusal("d/train.csv", test_data="d/test.csv")
    assert "label" in refusal("d", test_data="d/test.csv")
    write("d/dev.csv", table([3, 4]))
    assert firsts(read("d").test) == [3, 4]


def test_glue_has_files_with_and_without_headers():
    write("d/train.tsv", "g1\t1\t\tThey ran.\ng1\t0\t*\tRan they the.\n")
    write("d/dev.tsv", "g2\t1\t\tWe sat.\n")
    write("d/test.tsv", "index\tsentence\n0\tI go.\n1\tGo I.\n")
    dataset = read("d", "text", header="false", label_column="1", text_column="3")
    assert (dataset.train.columns["y"].tolist(), dataset.test.columns["y"].tolist()) == (
        [1, 0],
        [1],
    )


def test_labels_in_another_form_are_not_taken_for_none():
    write("d/train.csv", table([1, 2]))
    write("d/test.csv", "a,answer\n7,1\n")
    assert "test.csv lacks the column 'label'" in refusal("d")
    for name, label in {"a_train": 1, "b_train": -1, "a_test": -1}.items():
        write(f"e/{name}.csv", f"a,label\n{label},{label}\n")
    assert firsts(read("e").test) == {"a": [-1]}


def test_columns_that_only_the_training_file_has_are_asked_about():
    write("d/train.csv", "heat,casual,count\n1,5,9\n2,3,4\n")
    write("d/test.csv", "heat\n7\n")
    found = answered("d", "regression", label_column="count")[1]
    assert shapes(found) == {"drop_columns=casual": (1,), "keep_columns=casual": (2,)}


def test_a_column_may_set_apart_rows_without_labels():
    dataset = read(write("t.csv", "a,split,label\n1,train,0\n2,train,1\n3,val,1\n4,test,\n"))
    assert (firsts(dataset.train), firsts(dataset.test)) == ([1, 2], [3])


@pytest.mark.parametrize(("kind", "column"), [("classification", "a"), ("text", "text")])
def test_hugging_faces_splits_are_read_alike_from_files_and_from_memory(kind, column, monkeypatch):
    shards = []
    for split, labels in {"train": [0, 1, 1], "validation": [1, 0], "test": [-1]}.items():
        rows = pa.table({column: list("pqp"[: len(labels)]), "label": labels}, metadata=CLASSES)
        pyarrow.parquet.write_table(rows, write(f"d/{split}.parquet", ""))
        shards.append(Shard(f"the split {split}", rows, split))
    stored = read("d", kind)
    monkeypatch.setattr(file_task, "_files", lambda data, *_: shards if data else [])
    for dataset in (stored, read("d", kind)):
        assert dataset.train.columns["x"].tolist() == stored.train.columns["x"].tolist()
        assert (dataset.test.columns["y"].tolist(), dataset.class_names) == (
            [1, 0],
            stored.class_names,
        )


def test_the_one_column_that_the_test_rows_lack_is_the_label():
    write("d/train.csv", table([1, 2], "a,Survived"))
    write("d/test.csv", "a\n7\n")
    assert read("d").train.columns["y"].tolist() == [1, 0]
    write("d/train.csv", table([1, 2], "a,kfold"))
    assert "which column is the label" in refusal("d")
