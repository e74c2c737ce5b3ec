"""Whose rows give a feature its scale, and labels that are far from 0."""

import numpy as np
import pytest

import fedreg
from fedreg.data.splits import with_test_data
from fedreg.protocol import Model
from tests import toys
from tests.data.reading import answered

TRAIN = {"client": list("ppqqq"), "a": [1, 3, 10, np.nan, 30], "y": [0, 1, 0, 1, 1]}
TEST = {"client": list("pqrr"), "a": [4, np.nan, 100, 200], "y": [0, 1, 0, 1]}


def federated(data, kind="classification", **options):
    task = fedreg.task(kind, data=data, missing="mean", **options)
    dataset = with_test_data(task, task.read())
    return dataset, toys.federated(task, dataset, 0)


@pytest.mark.parametrize(
    ("scaling", "train", "test"),
    [
        ("client", [-1, 1, -1, 0, 1], [2, 0, -1, 1]),
        ("none", [1, 3, 10, 20, 30], [4, 20, 100, 200]),
    ],
)
def test_a_client_is_scaled_and_filled_in_by_its_own_training_rows(scaling, train, test):
    dataset, data = federated(TRAIN, test_data=TEST, scaling=scaling)
    assert data.train.columns["x"].ravel().tolist() == train
    assert data.test.columns["x"].ravel().tolist() == test
    assert dataset.pooled == ()


@pytest.mark.parametrize("kind", ["classification", "regression"])
@pytest.mark.parametrize("scaling", ["pooled", "client", "none"])
def test_one_more_client_changes_the_others_only_under_pooled_scaling(scaling, kind):
    more = {k: [*v, new] for (k, v), new in zip(TRAIN.items(), ["z", 999, 0], strict=True)}
    (dataset, before), (_, after) = (
        federated(each, kind, scaling=scaling, holdout="none") for each in (TRAIN, more)
    )
    is_same = (before.train.columns["x"] == after.train.columns["x"][:5]).all()
    assert is_same == (scaling != "pooled") == (not dataset.pooled)
    if scaling != "pooled":
        assert (after.spec.label_mean, after.spec.label_scale) == (0, 1)


def test_categories_are_always_from_all_clients():
    dataset, _ = federated(TRAIN | {"town": list("uuvvw")}, scaling="client")
    assert dataset.pooled == ("the categories of town (set unpooled=true)",)


def test_large_arrays_are_standardized_or_left_alone_as_the_user_answers():
    found = answered({"x_train": [[60_000.0], [60_002.0]], "y_train": [0, 1]})[1]
    task = fedreg.task("classification", holdout="none")
    scaled = {
        k: with_test_data(task, v).train.columns["x"].ravel().tolist() for k, v in found.items()
    }
    assert scaled == {"scaling=pooled": [-1, 1], "scaling=none": [60_000, 60_002]}


@pytest.mark.parametrize("names", [("a", "y"), ("x_train", "y_train")])
def test_labels_far_from_0_keep_their_precision(names):
    near = np.arange(40) * 7 % 11 / 4
    found = [
        federated_labels({names[0]: np.arange(40) % 3, names[1]: near + offset})
        for offset in (0, 1.7e9)
    ]
    np.testing.assert_allclose(found[0], found[1], atol=1e-6)


def federated_labels(data):
    task = fedreg.task("regression", data=data)
    dataset = with_test_data(task, task.read())
    return dataset.test.columns["y"] - dataset.spec.label_mean


def test_a_model_of_ones_own_is_told_what_was_taken_off_far_labels():
    class Own(Model):
        def init(self, data, rng):
            return {"w": np.zeros((20, 1), np.float32)}

        def apply(self, ctx, weights, batch, training):
            return batch["x"] @ weights["w"], {}

        def notes(self, ctx):
            return [f"mean {ctx.data.label_offset + ctx.data.label_mean}"]

    def notes(start, model):
        data = {"x_train": np.eye(20), "y_train": start + np.arange(20.0) % 2 * 4}
        task = fedreg.task("regression", data=data, holdout="none", clients=2)
        return " ".join(fedreg.get("fedavg", "jax", model=model).build(task).notes)

    assert "mean 1700000002.0 Warning: 1700000002 was taken off" in notes(1.7e9, Own())
    assert "taken off" not in notes(1.7e9, "linear") + notes(1e4, Own())


@pytest.mark.parametrize("options", [{"scaling": "public"}, {"unpooled": "rows"}])
def test_a_public_scale_fills_in_no_clients_mean_and_the_note_says_so(options):
    dataset, data = federated(TRAIN, holdout="none", **options)
    assert data.train.columns["x"][3, 0] == 0
    assert "1 missing value(s) of 'a' take the public mean, or 0 if there is none." in dataset.notes
