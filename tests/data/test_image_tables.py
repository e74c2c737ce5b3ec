"""Images whose labels are in a table, or in their names."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet
import pytest

from fedreg.data.new_rows.reading import read_rows
from fedreg.data.new_rows.rows import inputs_of
from tests.data.reading import answered, firsts, read, refusal, warnings, write
from tests.data.test_images import flat


def images(*paths):
    """Write images whose grey level is their place among the paths."""
    for level, path in enumerate(paths):
        write(f"d/{path}.png", flat(level))


def labels(dataset):
    return [dataset.class_names[y] for y in dataset.train.columns["y"]]


def predicted(path, dataset):
    return read_rows(path, inputs_of("classification", dataset), {}).columns["x"][:, 0, 0].tolist()


@pytest.mark.parametrize("name", ["HAM_metadata.csv", "HAM_metadata"])
def test_the_layout_of_ham10000(name):
    images("HAM_part_1/I_0", "HAM_part_1/I_1", "HAM_part_2/I_2")
    write("d/copy_part_1/I_0.png", flat(0))
    rows = "L1,I_2,nv,80,male\nL1,I_0,nv,80,male\nL2,I_1,mel,,female\n"
    write(f"d/{name}", f"lesion_id,image_id,dx,age,sex\n{rows}")
    if name.endswith(".csv"):
        write("d/hmnist_8_8_L.csv", "pixel0,label\n1,0\n2,1\n")
    dataset = read("d")
    assert (firsts(dataset.train), labels(dataset)) == ([2, 0, 1], ["nv", "nv", "mel"])
    first, second, third = dataset.train.groups
    assert first == second != third
    assert firsts(read("d", client_column="sex").train) == {"male": [2, 0], "female": [1]}
    assert predicted(f"d/{name}", dataset) == predicted("d", dataset) == [2, 0, 1]
    assert predicted("d/HAM_part_1", dataset) == [0, 1]


@pytest.mark.parametrize("folders", [("train", "test"), ("north", "south")])
def test_hugging_faces_image_folder(folders):
    images(*(f"{folder}/{name}" for folder in folders for name in "ab"))
    rows = [{"file_name": "b.png", "label": "cat"}, {"file_name": "a.png", "label": "dog"}]
    for folder in folders:
        write(f"d/{folder}/metadata.jsonl", "\n".join(map(json.dumps, rows)))
    dataset = read("d")
    assert (firsts(dataset.train), firsts(dataset.test)) == (
        ([1, 0], [3, 2]) if "train" in folders else ({"north": [1, 0], "south": [3, 2]}, None)
    )
    assert (labels(dataset)[:2], warnings(dataset)) == (["cat", "dog"], "")
    Path(f"d/{folders[0]}/a.png").unlink()
    assert "has no image 'a.png'" in refusal("d", image_column="file_name")


@pytest.mark.parametrize("folder", ["{}", "{}_images", "images/{}"])
def test_the_layout_of_a_competition(folder):
    train, test = folder.format("train"), folder.format("test")
    images(f"{train}/1", f"{train}/2", f"{train}/3", f"{test}/1", f"{test}/2")
    write("d/train.csv", "id,breed\n3,pug\n1,pug\n2,chow\n")
    write("d/sample_submission.csv", "id,breed\n1,pug\n2,pug\n")
    for _ in ("without test.csv", "with it"):
        dataset = read("d")
        assert (firsts(dataset.train), dataset.test) == ([2, 0, 1], None)
        assert labels(dataset) == ["pug", "pug", "chow"]
        write("d/test.csv", "id\n2\n1\n")
    assert predicted("d/test.csv", dataset) == [4, 3]
    assert firsts(read("d/train.csv", image_column="id").train) == [2, 0, 1]


def test_columns_give_the_split_and_tell_images_of_one_name_apart():
    images("cat/1", "dog/1", "cat/2", "masks/2")
    rows = "1.png,dog,train,p\n1.png,cat,train,q\n2.png,cat,test,q\n"
    write("d/all.csv", f"file,label,split,client\n{rows}")
    for dataset in (read("d"), read("d/all.csv")):
        assert (firsts(dataset.train), firsts(dataset.test)) == ({"p": [1], "q": [0]}, {"q": [2]})
    write("d/all.csv", "file,label\n1.png,a\n2.png,b\n")
    assert "it may mean" in refusal("d")


def test_the_folders_may_give_the_split_or_the_class():
    images("train/cat/a", "train/dog/b", "test/cat/c")
    write("d/about.csv", "path,width\nC:\\x\\train\\cat\\a.png,2\ntrain/dog/b.png,3\ncat/c.png,3\n")
    dataset = answered("d")[1]["label_column=folder"]
    assert (labels(dataset), firsts(dataset.test)) == (["cat", "dog"], [2])


def test_a_missing_image_is_named_and_never_replaced_by_another():
    images("x/a", "x/b", "x/c")
    write("d/labels.csv", "path,label\nx/a.png,0\nx/b.png,1\ny/c.png,1\n")
    assert "line 4, column 'path'" in refusal("d")
    dataset = read("d", missing="drop")
    assert firsts(dataset.train) == [0, 1]
    assert "1 image(s) without a row" in " ".join(dataset.notes)


def test_a_clients_table_with_a_fault_is_not_passed_over():
    images("a", "b", "c")
    write("d/north.csv", "file,label\na.png,0\nb.png,1\n")
    write("d/south.csv", "file,label\nc.png,0\ne.png,1,5\n")
    assert "south.csv, line 3" in refusal("d")


def test_two_columns_of_images_are_asked_about():
    images("a", "b", "c", "e")
    write("d/t.csv", "left,right,label\na,c,0\nb,e,1\n")
    found = {answer: firsts(each.train) for answer, each in answered("d")[1].items()}
    assert found == {"image_column=left": [0, 1], "image_column=right": [2, 3]}


def test_a_cell_of_hugging_faces_may_have_only_a_path():
    images("a", "b")
    cells = [{"bytes": None, "path": p} for p in ("b.png", str(Path("d/a.png").absolute()))]
    pyarrow.parquet.write_table(pa.table({"image": cells, "label": [0, 1]}), "d/t.parquet")
    assert firsts(read("d/t.parquet").train) == firsts(read("d").train) == [1, 0]
    Path("d/b.png").unlink()
    assert "row 1 (d/b.png) can't be read" in refusal("d/t.parquet")


@pytest.mark.parametrize("name", ["{}.{}", "train/{}_{}", "all/{} ({})", "train/train/{}{}"])
def test_an_images_name_may_give_its_class(name):
    images(*(name.format(kind, n) for kind in ("cat", "sea_dog") for n in (1, 2)))
    if "train" in name:
        write(f"d/{'test1/' * name.count('train')}1.png", flat(9))
    dataset = read("d")
    assert (labels(dataset), dataset.test) == (["cat", "cat", "sea_dog", "sea_dog"], None)


def test_names_with_more_than_a_class_are_asked_about():
    images(*(f"{who}_{kind}" for who in ("ann", "bob") for kind in ("glad", "sad")))
    dataset = answered("d")[1]["file_names=CLIENT_CLASS"]
    assert (firsts(dataset.train), dataset.class_names) == (
        {"ann": [0, 1], "bob": [2, 3]},
        ("glad", "sad"),
    )
    assert "y" not in read("d", "generation").train.columns


def test_test_images_without_classes_are_unused():
    images("train/cat/1", "train/dog/1", "val/dog/1", "test/1")
    dataset = read("d")
    assert (firsts(dataset.train), firsts(dataset.test)) == ([0, 1], [2])


def test_folders_give_the_test_rows_their_classes_too():
    images(*(f"{split}/{name}/1" for split in ("train", "test") for name in ("cat", "dog")))
    rows = [{"file_name": f"{name}/1.png", "label": 0} for name in ("cat", "dog")]
    for split in ("train", "test"):
        write(f"d/{split}/metadata.jsonl", "\n".join(map(json.dumps, rows)))
    dataset = read("d", label_column="folder")
    assert (firsts(dataset.test), dataset.test.columns["y"].tolist()) == ([2, 3], [0, 1])
