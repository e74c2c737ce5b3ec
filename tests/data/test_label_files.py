"""Labels in a file of their own, or in the files' names."""

import pytest

from fedreg.data.new_rows.reading import read_rows
from fedreg.data.new_rows.rows import inputs_of
from tests.data.reading import answered, firsts, read, refusal, table, warnings, write


def labels(dataset, examples=None):
    return [dataset.class_names[y] for y in (examples or dataset.train).columns["y"]]


def test_the_layout_of_human_activity_recognition():
    for split, subjects in {"train": "1133", "test": "22"}.items():
        rows = "".join(f"  {n}.0e+000 -{n}.5e+000\r\n" for n in range(len(subjects)))
        write(f"d/{split}/X_{split}.txt", rows)
        write(f"d/{split}/y_{split}.txt", "5\n1\n" * (len(subjects) // 2))
        write(f"d/{split}/subject_{split}.txt", "\n".join(subjects))
        for axis in "xyz":
            write(f"d/{split}/Inertial Signals/body_acc_{axis}_{split}.txt", " 1.0 2.0 3.0\n" * 9)
    write("d/features.txt", "1 mean\n2 std\n")
    write("d/activity_labels.txt", "1 WALKING\n5 STANDING\n")
    write("d/README.txt", "About")
    dataset = read("d")
    assert (firsts(dataset.train), firsts(dataset.test)) == (
        {"1": [0, 1], "3": [2, 3]},
        {"2": [0, 1]},
    )
    assert (labels(dataset), dataset.spec.input_shape) == (["5", "1", "5", "1"], (2,))
    assert firsts(read("d/train", test_data="d/test").test) == {"2": [0, 1]}
    assert labels(read("d", header="false", label_column="last")) == labels(dataset)
    for path in ("d/test/X_test.txt", "d/test"):
        rows = read_rows(path, inputs_of("classification", dataset), {})
        assert rows.columns["x"].tolist() == [[0, -0.5], [1, -1.5]]
    assert rows.clients.tolist() == ["2", "2"]


@pytest.mark.parametrize(
    ("x", "y"),
    [
        ("X_train.csv", "y_train.csv"),
        ("Xtrain.csv", "ytrain.txt"),
        ("features.csv", "labels.csv"),
        ("data.csv", "targets.csv"),
        ("train.csv", "trainLabels.csv"),
        ("train_values.csv", "train_labels.csv"),
        ("wine_train.data", "wine_train.labels"),
        ("features/all.csv", "labels/all.csv"),
    ],
)
def test_the_usual_names_make_a_pair(x, y):
    write(f"d/{x}", "a,b\n1,2\n3,4\n5,6\n")
    write(f"d/{y}", "kind\nsea bass\ncod\ncod\n")
    dataset = read("d")
    assert (firsts(dataset.train), labels(dataset)) == ([1, 3, 5], ["sea bass", "cod", "cod"])
    assert not warnings(dataset)


@pytest.mark.parametrize(
    ("x", "y"),
    [
        ("1,2\n3,4\n5,6", "0\n1\n1"),
        ("a,b\n1,2\n3,4\n5,6", "0\n1\n1"),
        ("0,1\n1,2\n3,4\n5,6", "0\n0\n1\n1"),
        (",a\n9,1\n4,3\n7,5", ",0\n9,0\n4,1\n7,1"),
        ("id,a\np,1\nq,3\nr,5", "ID,ill\nr,1\ns,0\np,0\nq,1"),
        ("id,a\np,1\nq,3\nr,5", "who,ill\nr,1\np,0\nq,1"),
        ("a,label\n1,0\n3,1\n5,1", "label\n0\n1\n1"),
    ],
)
def test_rows_are_matched_by_an_id_or_else_by_their_order(x, y):
    write("d/X.csv", x)
    write("d/y.csv", y)
    dataset = read("d")
    assert (firsts(dataset.train), labels(dataset)) == ([1, 3, 5], ["0", "1", "1"])


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ("1\n0\n1\n1", "has 3 rows, but d/y.csv has 4"),
        ("ill\nyes\nno", "has 3 rows, but d/y.csv has 2"),
        ("id,ill\np,0\nq,1", "line 4, column 'id': d/y.csv has no row for 'r'"),
        ("id,ill\nq,0\nq,1\np,1", "values of 'id' repeat"),
    ],
)
def test_labels_that_dont_fit_the_rows_are_refused(y, message):
    write("d/X.csv", "id,a\np,1\nq,3\nr,5")
    write("d/y.csv", y)
    assert message in refusal("d")


def test_other_row_numbers_are_asked_about():
    write("d/X.csv", ",a\n0,1\n1,3\n2,5")
    write("d/y.csv", ",ill\n2,0\n0,1\n1,1")
    (dataset,) = answered("d")[1].values()
    assert labels(dataset) == ["0", "1", "1"]


def test_a_second_target_is_no_feature():
    write("d/X.csv", "id,a\np,1\nq,3\n")
    write("d/y.csv", "id,flu,cold\np,0,1\nq,1,0\n")
    found = answered("d")[1]
    assert {answer: (labels(d), d.spec.input_shape) for answer, d in found.items()} == {
        "label_column=flu": (["0", "1"], (1,)),
        "label_column=cold": (["1", "0"], (1,)),
    }


@pytest.mark.parametrize("layout", ["{c}/{r}_{s}", "{c}_{r}_{s}", "{s}/{r}_{c}"])
def test_each_client_may_have_a_pair_and_the_test_rows_none(layout):
    for number, client in enumerate(["user_1", "user_2"]):
        write(f"d/{layout.format(c=client, r='X', s='train')}.csv", f"{number},2\n7,4\n")
        write(f"d/{layout.format(c=client, r='y', s='train')}.csv", "0\n1\n")
        write(f"d/{layout.format(c=client, r='X', s='test')}.csv", "5,6\n")
    dataset = read("d")
    assert (firsts(dataset.train), dataset.test) == ({"user_1": [0, 7], "user_2": [1, 7]}, None)


def test_clients_may_be_called_x_and_y_and_a_list_may_name_the_classes():
    write("d/site_x.csv", table([1, 2]))
    write("d/site_y.csv", table([3]))
    assert firsts(read("d").train) == {"site_x": [1, 2], "site_y": [3]}
    write("e/data.csv", table([1, 2]))
    write("e/labels.txt", "cat\ndog\n")
    assert labels(read("e")) == ["1", "0"]


def test_a_tables_name_may_give_its_class_and_its_client():
    for number, name in enumerate(["1.benign", "1.mirai.ack", "2.benign", "2.mirai.ack"]):
        write(f"d/{name}.csv", f"a,b\n{number},0\n")
    write("d/device_info.csv", "number,name\n1,bell\n")
    doubt, found = answered("d")
    assert "label_column=NAME" in doubt
    dataset = found["file_names=CLIENT.CLASS"]
    assert firsts(dataset.train) == {"1": [0, 1], "2": [2, 3]}
    assert labels(dataset) == ["benign", "mirai.ack"] * 2
    assert "device_info.csv" in warnings(dataset)
    assert found["file_names=*.CLASS"].train.clients is None
    assert "needs the word CLASS or CLIENT" in refusal("d", file_names="class")
    assert "don't fit file_names=CLASS-#" in refusal("d", file_names="CLASS-#")


def test_a_clients_classes_may_lie_at_several_depths():
    for number, name in enumerate(["bell/benign", "bell/mirai/ack", "cam/benign"]):
        write(f"d/{name}.csv", f"a\n{number}\n")
    dataset = read("d", file_names="CLIENT/CLASS")
    assert "file_names=CLIENT/CLASS" in refusal("d")
    assert firsts(dataset.train) == {"bell": [0, 1], "cam": [2]}
    assert labels(dataset) == ["benign", "mirai/ack", "benign"]


def test_each_class_may_have_a_table_in_each_split():
    for number, name in enumerate(["train/run", "train/walk", "test/walk"]):
        write(f"d/{name}.csv", f"x,y,z\n{number},0,1\n")
    (dataset,) = answered("d")[1].values()
    assert (labels(dataset), labels(dataset, dataset.test)) == (["run", "walk"], ["walk"])
    assert (dataset.train.clients, dataset.spec.input_shape) == (None, (3,))
