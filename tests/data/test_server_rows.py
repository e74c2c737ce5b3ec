"""The server's rows, and the shifts of the clients' features."""

import numpy as np
import pytest
from PIL import Image

import fedreg
from fedreg.simulation.loaded_task import load_task
from fedreg_standard.shifts import AddNoise, Rotate
from tests.data.reading import write
from tests.toys import examples, federated, small_npz, task_of

HEADER = "patient_id,size,colour,label\n"


def lines(numbers):
    return "".join(f"p{n // 2},{n}.5,{'rgb'[n % 3]},{('no', 'yes')[n % 2]}\n" for n in numbers)


def loaded(name="classification", **options):
    return load_task(fedreg.task(name, **options), "the task").dataset


def of_table(server, **options):
    write("train.csv", HEADER + lines(range(40)))
    write("test.csv", HEADER + lines(range(40, 50)))
    write("server.csv", server)
    return loaded(data="train.csv", test_data="test.csv", server_data="server.csv", **options)


def test_a_number_of_rows_is_set_aside_after_the_test_rows():
    whole, dataset = loaded(data=small_npz()), loaded(data=small_npz(), server_data=10)
    np.testing.assert_array_equal(dataset.test.columns["x"], whole.test.columns["x"])
    parts = [{*each.columns["x"][:, 0]} for each in (dataset.server, dataset.train, whole.train)]
    assert (len(parts[0]), len(parts[1]), parts[0] | parts[1]) == (10, 38, parts[2])
    tuning = loaded(data=small_npz(), server_data=10, score_on="validation")
    assert {*tuning.server.columns["x"][:, 0]} == parts[0]
    with pytest.raises(fedreg.InputError, match="server_data=48 would leave the clients nothing"):
        loaded(data=small_npz(), server_data=48)


def test_a_file_is_encoded_and_scaled_as_the_training_rows_are():
    dataset = of_table("Label,colour,size\nyes,r,3.5\nno,g,4.5\n")
    np.testing.assert_array_equal(dataset.server.columns["x"], dataset.train.columns["x"][3:5])
    assert dataset.server.columns["y"].tolist() == [1, 0]
    for unlabelled in ("size,colour\n3.5,r\n", "size,colour,label\n3.5,r,\n"):
        assert list(of_table(unlabelled).server.columns) == ["x"]
    with pytest.raises(fedreg.InputError, match=r"line 3, column 'label'.* every row, or none"):
        of_table("size,colour,label\n3.5,r,no\n4.5,r,\n")
    with pytest.raises(fedreg.InputError, match="the label 'maybe', but the classes are no, yes"):
        of_table("size,colour,label\n3.5,r,maybe\n")


def test_no_test_row_and_no_test_subject_stays_on_the_server():
    dataset = of_table(HEADER + lines([60, 61]) + "new,41.5,b,yes\np22,99.5,r,no\n")
    assert len(dataset.server) == 2
    assert "Not used: 2 of the server's 4 rows" in " ".join(dataset.notes)
    with pytest.raises(fedreg.InputError, match="All the rows of server_data are test rows"):
        of_table(HEADER + lines(range(40, 50)))


def test_images_take_their_labels_from_their_folders_if_they_have_any(tmp_path):
    for n, folder in enumerate(["data/cat", "data/dog"] * 5 + ["own/dog", "own/cat", "loose"]):
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4), (9 * n, 0, 0)).save(tmp_path / folder / f"{n}.png")
    assert loaded(data=tmp_path / "data", server_data=tmp_path / "own").server.columns[
        "y"
    ].tolist() == [0, 1]
    assert list(loaded(data=tmp_path / "data", server_data=tmp_path / "loose").server.columns) == [
        "x"
    ]


def test_a_client_has_one_shift_in_its_training_and_its_test_rows():
    image = np.array([[1, 2], [3, 4]])
    rows = examples(np.tile(image, (40, 1, 1)))
    task = task_of(rows, rows, partition="iid", clients=5)
    data = federated(task, task.dataset, 0, shift=Rotate())
    for split in (data.train, data.test):
        corners = [{*split.columns["x"][own, 0, 0]} for _, own in split.rows_by_id()]
        assert corners == [{1}, {2}, {4}, {3}, {1}]
    data = federated(task, task.dataset, 0, shift=AddNoise(shift_deviation=1))
    deviations = [
        np.std(data.train.columns["x"][own] - image) for _, own in data.train.rows_by_id()
    ]
    assert deviations == pytest.approx([0.2, 0.4, 0.6, 0.8, 1], rel=0.35)


@pytest.mark.parametrize("is_own", [False, True])
def test_a_shift_spans_the_training_clients_whoever_the_test_rows_are_of(is_own):
    train = examples(np.zeros((80, 500)), clients=np.arange(80) % 4)
    test = examples(np.zeros((80, 500)), clients=10 + np.arange(80) % 8)
    task = task_of(train, test, **{} if is_own else {"partition": "iid", "clients": 4})
    data = federated(task, task.dataset, 0, shift=AddNoise(shift_deviation=1))
    for split in (data.train, data.test):
        found = sorted(np.std(split.columns["x"][own]) for _, own in split.rows_by_id())
        assert found == pytest.approx(np.repeat([0.25, 0.5, 0.75, 1], len(split) // 4), rel=0.05)


def test_a_files_row_that_equals_a_test_row_is_left_out_even_if_few_rows_are_possible():
    x = np.random.default_rng(0).integers(2, size=(200, 6)).astype(float)
    np.savez("data.npz", x_train=x[:180], y_train=x[:180, 0], x_test=x[180:], y_test=x[180:, 0])
    np.savez("server.npz", x=x, y=x[:, 0])
    dataset = loaded(data="data.npz", server_data="server.npz")
    served, tested = ({*map(tuple, each.columns["x"])} for each in (dataset.server, dataset.test))
    assert served == {*map(tuple, x)} - tested
    with pytest.raises(fedreg.InputError, match="has several splits"):
        loaded(data="data.npz", server_data="data.npz")


def test_a_column_that_is_constant_on_the_server_still_varies_among_the_clients():
    dataset = of_table("size,colour\n3.5,r\n3.5,g\n", scaling="public")
    x = federated(fedreg.task("classification", clients=2), dataset, 0).train.columns["x"]
    assert sorted(x[:, 0]) == [n - 3 for n in range(40)]


def test_copies_of_training_rows_on_the_server_are_named_as_pooled():
    copies = ["server's copies" in " ".join(of_table(HEADER + lines([n])).pooled) for n in (3, 60)]
    assert copies == [True, False]
