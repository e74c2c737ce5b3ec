"""What an epsilon doesn't cover is named, and the advice that comes with it restores the bound."""

from pathlib import Path

import numpy as np
import pytest

import fedreg
from fedreg.protocol import Dataset, DataSpec, Examples, Task
from fedreg_standard.models.factorization import MatrixFactorization
from tests.toys import run, saved_runs

pytest.importorskip("pyarrow")  # TFF's environment reads no tables.
pytestmark = pytest.mark.usefixtures("numpy_backend")

WARNING = "Warning: epsilon doesn't cover what was computed from all clients' data: "
CLIP = 0.01
PRIVATE = {"aggregator": "dp", "clip": CLIP, "noise_multiplier": 0, "clients_per_round": "all"}
ROWS = [f"c{n // 4},{n % 2 + n / 100},{'ab'[n % 2]},{n % 2}" for n in range(48)]
OUTLIER = "z,999,a,0"


def written(name, header, rows):
    Path(name).write_text("\n".join([header, *rows]))
    return name


def table(rows=ROWS, kind="classification", **options):
    header = "client,dose,ward,label"
    defaults = {
        "data": written(f"{len(rows)}.csv", header, rows),
        "test_data": written("test.csv", header, ["t,0.7,a,0", "t,0.9,b,1"]),
        "drop_columns": "ward",
    }
    return fedreg.task(kind, **defaults | options)


def private(task, backend="numpy", **options):
    return fedreg.get("fedavg", backend, **PRIVATE | {"model": "linear"} | options).build(task)


def disclosed(process):
    return "".join(each.removeprefix(WARNING) for each in process.notes if WARNING in each)


def clipped_sum(process):
    """Without noise, a round adds the sum over the number of clients to the weights."""
    before, after = process.initialize().weights, run(process)[0].weights
    moved = [np.ravel(after[name] - before[name]) for name in before]
    return np.concatenate(moved) * len(process.client_ids)


def moved_by(row, **options):
    """Return how far one more client moves the clipped sum, in units of `clip`."""
    without, added = (private(table(rows, **options)) for rows in (ROWS, [*ROWS, row]))
    return np.linalg.norm(clipped_sum(added) - clipped_sum(without)) / CLIP


@pytest.mark.parametrize("kind", ["classification", "regression"])
@pytest.mark.parametrize("scaling", ["client", "none"])
def test_without_pooled_scaling_one_client_moves_the_sum_by_at_most_clip(scaling, kind):
    outlier = OUTLIER if kind == "classification" else "z,999,a,999"
    assert moved_by(outlier, kind=kind, scaling=scaling) == pytest.approx(1, abs=0.01)
    assert disclosed(private(table(kind=kind, scaling=scaling))) == ""


@pytest.mark.parametrize("scaling", ["client", "none"])
@pytest.mark.parametrize("client", ["a", "z"])
def test_the_bound_holds_for_held_out_rows_too(scaling, client):
    rows = [f"c{n // 5},{n * 7 % 11},a,{n * 5 % 7 - 3}" for n in range(200)]
    options = {"kind": "regression", "scaling": scaling, "test_data": None}
    without, added = (private(table(r, **options)) for r in (rows, [f"{client},999,a,9", *rows]))
    assert np.linalg.norm(clipped_sum(added) - clipped_sum(without)) <= 1.01 * CLIP
    assert "which clients are held out" in disclosed(private(table(holdout="clients", **options)))


def test_pooled_scaling_breaks_the_bound_and_is_warned_of():
    assert moved_by(OUTLIER) > 2
    assert disclosed(private(table())) == (
        "the features' means and standard deviations (set scaling=client or scaling=none)."
    )
    process = private(table(kind="regression"))
    with pytest.warns(UserWarning, match="epsilon doesn't cover .* the label's mean"):
        process.evaluate(process.initialize())


def test_a_run_without_an_epsilon_has_no_such_warning():
    assert disclosed(fedreg.get("fedavg", "numpy", model="linear").build(table())) == ""


def test_categories_are_named_until_they_are_dropped_or_given_as_numbers():
    options = {"scaling": "none", "drop_columns": None}
    assert disclosed(private(table(**options))) == (
        "the categories of ward (give them as numbers, or drop them)."
    )
    assert moved_by("z,1,new,1", scaling="none", drop_columns="ward") <= 1.01
    numbers = [each.replace(",a,", ",0,").replace(",b,", ",1,") for each in ROWS]
    options["test_data"] = written("numbers.csv", "client,dose,ward,label", numbers[:2])
    without, added = (private(table(r, **options)) for r in (numbers, [*numbers, "z,1,7,1"]))
    assert disclosed(added) == ""
    assert np.linalg.norm(clipped_sum(added) - clipped_sum(without)) <= 1.01 * CLIP


def test_the_classes_are_named_until_the_test_data_has_them_all():
    expected, rare = "the list of classes (give test data that has every class).", "z,1,a,2"
    assert disclosed(private(table(scaling="none", test_data=None))) == expected
    assert disclosed(private(table([*ROWS, rare], scaling="none"))) == expected
    every = written("every.csv", "dose,ward,label", ["5,a,0", "6,a,1", "7,a,2"])
    assert disclosed(private(table([*ROWS, rare], scaling="none", test_data=every))) == ""
    assert moved_by(rare, scaling="none", test_data=every) <= 1.01


def ratings(*more, **options):
    rows = [f"u{n // 3},{n % 3},{1 + n % 5}" for n in range(30)]
    data = written(f"{len(more)}.csv", "user,item,rating", [*rows, *more])
    return fedreg.task("ratings", data=data, **options)


def factorized(task, model="mf"):
    return private(task, "tf", model=model, batch_size=1)


@pytest.mark.slow
def test_the_items_are_named_until_the_test_data_has_them_all():
    assert disclosed(factorized(ratings("z,0,5", "z,0,5", min_item_ratings=11))) == (
        "the list of items (give test data that has every item); "
        "which items are common enough (set min_item_ratings=1)."
    )
    every = written("every.csv", "user,item,rating", [f"t,{item},3" for item in range(4)])
    without = factorized(ratings(test_data=every))
    added = factorized(ratings("z,3,999", "z,3,999", test_data=every))
    assert disclosed(added) == ""
    assert np.linalg.norm(clipped_sum(added) - clipped_sum(without)) <= 1.01 * CLIP


@pytest.mark.slow
def test_a_model_of_ones_own_may_train_with_the_mean_rating():
    task = fedreg.task("synthetic-ratings", users=10, items=5, ratings=30)
    assert disclosed(factorized(task)) == ""
    assert "ctx.data.label_mean" in disclosed(factorized(task, MatrixFactorization()))


def test_a_task_of_ones_own_is_warned_of_the_scale_that_fedreg_fills_in():
    class Numbers(Task):
        scaling: str = "pooled"

        def read(self):
            columns = {"x": np.ones((20, 1), np.float32), "y": np.arange(20, dtype=np.float32)}
            return Dataset(DataSpec((1,)), Examples(columns), scaling=self.scaling)

    assert "the label's mean and standard deviation" in disclosed(private(Numbers()))
    assert disclosed(private(Numbers(scaling="none"))) == ""


def test_the_digits_are_scaled_by_a_constant():
    assert disclosed(private("digits")) == ""


def test_the_command_prints_the_warning_and_saves_its_reasons(cli):
    table()
    command = "bench -a fedavg -b numpy --aggregator dp --rounds 1 -t classification --data 48.csv"
    settings = "--set model=linear --set drop_columns=ward --set scaling=pooled,client"
    done = cli(*command.split(), "--test-data", "test.csv", *settings.split())
    text = " ".join(done.stdout.split())
    assert text.count("epsilon doesn't cover") == 1
    assert "Warning: fedavg scaling=pooled: epsilon doesn't cover" in text
    assert [len(each["pooled"]) for each in saved_runs()] == [1, 0]
