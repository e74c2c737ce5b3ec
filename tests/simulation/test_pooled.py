"""A printed epsilon holds: nothing is pooled, the noise is secret, and the score is covered."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import fedreg
from fedreg.errors import Question
from fedreg.protocol import Dataset, DataSpec, Examples, Task
from fedreg_standard.aggregators.dp import PrivateMean
from fedreg_standard.models.factorization import MatrixFactorization
from tests.helpers import outcomes
from tests.toys import run

pytestmark = pytest.mark.usefixtures("numpy_backend")

WARNING = "Warning: all clients' rows went into "
CLIP = 0.01
PRIVATE = {"aggregator": "dp", "clip": CLIP, "noise_multiplier": 0, "clients_per_round": "all"}
ROWS = [f"c{n // 4},{n % 2 + n / 100},{'ab'[n % 3 % 2]},{n % 2}" for n in range(48)]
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
    return "".join(
        each.removeprefix(WARNING).partition(", so there")[0]
        for each in process.notes
        if WARNING in each
    )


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
@pytest.mark.parametrize("scaling", ["auto", "none"])
def test_without_pooled_scaling_one_client_moves_the_sum_by_at_most_clip(scaling, kind):
    outlier = OUTLIER if kind == "classification" else "z,999,a,999"
    assert moved_by(outlier, kind=kind, scaling=scaling) == pytest.approx(1, abs=0.01)
    assert disclosed(private(table(kind=kind, scaling=scaling))) == ""


@pytest.mark.parametrize("holdout", ["auto", "clients"])
@pytest.mark.parametrize("client", ["a", "z"])
def test_the_bound_holds_for_held_out_rows_too(holdout, client):
    rows = [f"c{n // 5},{n * 7 % 11},a,{n * 5 % 7 - 3}" for n in range(200)]
    options = {"kind": "regression", "holdout": holdout, "test_data": None}
    without, added = (private(table(r, **options)) for r in (rows, [f"{client},999,a,9", *rows]))
    assert np.linalg.norm(clipped_sum(added) - clipped_sum(without)) <= 1.01 * CLIP


def test_pooled_scaling_breaks_the_bound_and_so_there_is_no_epsilon():
    assert moved_by(OUTLIER, scaling="pooled") > 2
    process = private(table(kind="regression", scaling="pooled"), noise_multiplier=1)
    with pytest.warns(UserWarning, match="the features' means .* the label's mean"):
        assert process.evaluate(run(process)[0])["epsilon"] == np.inf
    with pytest.raises(fedreg.InputError, match="No privacy budget can be kept"):
        private(table(scaling="pooled"), noise_multiplier=1, max_epsilon=9)


def test_a_run_without_an_epsilon_has_no_such_warning():
    assert disclosed(fedreg.get("fedavg", "numpy", model="linear").build(table())) == ""


def test_a_rare_category_changes_no_shape():
    assert moved_by("z,1,rare,1", drop_columns=None) <= 1.01
    assert "the categories of ward" in disclosed(private(table(drop_columns=None, unpooled=False)))


def test_any_classes_but_0_and_1_are_asked_for():
    with pytest.raises(Question, match=r"add --set class_names=0\+1\+2"):
        private(table([*ROWS, "z,1,a,2"]))
    assert moved_by("z,1,a,2", class_names="0+1+2") <= 1.01


def test_texts_are_bytes_of_a_fixed_length():
    def spec(*rows):
        data = written("texts.csv", "text,label", ["a b,0", "c,1", *rows])
        dataset = fedreg.task("text", data=data, unpooled=True).read()
        return dataset.spec, dataset.encoding, dataset.pooled

    assert spec() == spec("a rare and much longer text,1") == (*spec()[:2], ())


def ratings(*more, **options):
    rows = [f"u{n // 3},{n % 3},{1 + n % 5}" for n in range(30)]
    data = written(f"{len(more)}.csv", "user,item,rating", [*rows, *more])
    return fedreg.task("ratings", data=data, **options)


def factorized(task, model="mf"):
    return private(task, "torch", model=model, batch_size=1)


def test_the_items_are_named_until_the_test_data_has_them_all():
    assert disclosed(factorized(ratings("z,0,5", "z,0,5", min_item_ratings=11))) == (
        "the list of items (give test data that has every item); "
        "which items are common enough (set min_item_ratings=1)"
    )
    every = written("every.csv", "user,item,rating", [f"t,{item},3" for item in range(4)])
    without = factorized(ratings(test_data=every))
    added = factorized(ratings("z,3,999", "z,3,999", test_data=every))
    assert disclosed(added) == ""
    assert np.linalg.norm(clipped_sum(added) - clipped_sum(without)) <= 1.01 * CLIP


def test_a_model_of_ones_own_may_train_with_the_mean_rating():
    task = fedreg.task("synthetic-ratings", users=10, items=5, ratings=30)
    assert disclosed(factorized(task)) == ""
    assert "ctx.data.label_mean" in disclosed(factorized(task, MatrixFactorization()))


def test_a_task_of_ones_own_gets_no_scale_from_all_its_labels():
    class Numbers(Task):
        def read(self):
            columns = {"x": np.ones((20, 1), np.float32), "y": np.arange(20, dtype=np.float32)}
            return Dataset(DataSpec((1,)), Examples(columns))

    assert disclosed(private(Numbers())) == ""
    assert "the label's mean and standard deviation" in disclosed(private(Numbers(unpooled=False)))


def test_the_digits_are_scaled_by_a_constant():
    assert disclosed(private("digits")) == ""


def noise_of(task=None, **options):
    """Return the weights after a round in which no client learns."""
    process = private(task or table(), **{"noise_multiplier": 1, "client_lr": 0} | options)
    return clipped_sum(process).tolist()


def test_the_noise_repeats_only_with_the_users_secret_or_a_noise_seed(monkeypatch):
    mine, public, of_digits = noise_of(), noise_of(noise_seed=3), noise_of("digits")
    assert noise_of() == mine
    assert noise_of(epochs=2) != mine  # Or one run's noise could be taken off another's.
    assert noise_of(noise_seed=4) != public
    monkeypatch.setenv("FEDREG_CACHE", "another")
    assert noise_of() != mine
    assert (noise_of(noise_seed=3), noise_of("digits")) == (public, of_digits)


def test_a_personal_score_has_no_epsilon_but_the_global_one_has():
    task = table(test_data=None)
    process = fedreg.get("ditto", "numpy", model="linear", aggregator="dp").build(task)
    scores = process.evaluate(run(process)[0])
    plain = fedreg.get("fedavg", "numpy", model="linear", aggregator="dp").build(task)
    assert scores["epsilon"] == np.inf
    assert scores["global_epsilon"] == plain.evaluate(run(plain)[0])["epsilon"] < np.inf


def test_a_subclass_with_other_noise_must_declare_its_own_privacy():
    class Quiet(PrivateMean):
        def noise(self, ctx, update):
            return {}

    class Declared(Quiet):
        def privacy(self):
            return super().privacy()

    def notes(aggregator):
        return (
            fedreg.get("fedavg", "numpy", model="linear", aggregator=aggregator)
            .build("digits")
            .notes
        )

    assert "has its own noise, but doesn't declare" in notes(Quiet())[-1]
    assert "epsilon" not in " ".join(notes(Declared()))


@pytest.mark.slow
def test_a_table_shares_its_secret_cohorts_and_what_prediction_needs_shows_no_client(
    cli, monkeypatch
):
    def bench(rows, out, **options):
        data = written(f"{out}.csv", "client,dose,ward,label", rows)
        options = {
            "model": "linear",
            "clients_per_round": 5,
            "eval_every": 1,
            "rounds": 6,
        } | options
        return fedreg.bench(
            "fedavg", "numpy", data=data, aggregator=["mean", "dp"], out=out, **options
        )

    results, other = bench(ROWS, "a"), bench([*ROWS[1:], "c0,999,leprosy,1"], "b")
    plain, noised = ([row["clients"] for row in each["history"]] for each in results.runs)
    assert plain == noised
    assert results.runs[1]["privacy"]["is_secret"]
    folder, theirs = (each.directory / "runs" / each.runs[1]["id"] for each in (results, other))
    for name in ("inputs.json", "model.json"):
        assert (folder / name).read_bytes() == (theirs / name).read_bytes()
    bench(ROWS, "c", rounds=3)
    assert [each[0] for each in outcomes(bench(ROWS, "c").directory)] == [
        e[0] for e in outcomes("a")
    ]
    new = written("new.csv", "client,dose,ward", ["c1,0.5,a"])
    assert results.model(1).predict_proba(new).shape == (1, 2)

    monkeypatch.setenv("FEDREG_CACHE", "a stranger's")
    Path("given/model").mkdir(parents=True)
    for name in ("inputs.json", "model.json", "weights.safetensors"):
        shutil.copy(folder / name, "given/model")
    assert len(cli("predict", "given/model", "--data", "a.csv").stdout.splitlines()) == 1 + len(
        ROWS
    )
    assert "scaled by its own rows" in cli("predict", "given/model", "--data", new).stderr


@pytest.mark.slow
def test_a_run_that_is_tuned_on_the_users_rows_has_no_epsilon():
    options = {"aggregator": "dp", "model": "linear", "rounds": 1, "tune": {"clip": [0.1, 1]}}
    (tuned,) = fedreg.bench("fedavg", "numpy", table(), **options).runs
    assert tuned["metrics"]["epsilon"] is None
    assert "tuned on the clients' own rows" in tuned["privacy"]["void"]
