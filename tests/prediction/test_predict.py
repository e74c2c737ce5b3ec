"""Predicting for new rows, from a folder of results alone."""

import csv
import io
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from pytest import approx
from safetensors.numpy import load_file
from sklearn.metrics import roc_auc_score

import fedreg
from tests.data.reading import write
from tests.helpers import ROOT
from tests.toys import small_npz

pytestmark = pytest.mark.usefixtures("numpy_backend")


def patients(count, seed):
    rng = np.random.default_rng(seed)
    site, smokes = rng.integers(3, size=count), rng.choice(["never", "daily", "once"], count)
    age, dose = rng.normal(50 + 20 * site, 9).round(1), 1e7 + rng.normal(size=count).round(2)
    risk = (age - 50 - 20 * site) / 9 * np.where(site, 1, -1) + (smokes == "daily") + dose - 1e7
    columns = {"hospital": np.array(["north", "south", "=west"])[site], "age": age, "dose": dose}
    ill = np.where(risk + rng.normal(size=count) > 0, "sick", "healthy")
    return pd.DataFrame(columns | {"smokes": smokes, "outcome": ill})


def trained(algorithm="fedavg", backend="numpy", **options):
    """Return the results, and the test rows. The files that they came from are gone."""
    test = patients(90, 1)
    files = [
        write(f"{n}.csv", t.to_csv(index=False)) for n, t in (("a", patients(150, 0)), ("b", test))
    ]
    options = {"model": "linear", "rounds": 3, "data": files[0], "test_data": files[1]} | options
    assert fedreg.bench(algorithm, backend, out="out", **options).ok
    for file in files:
        file.unlink()
    return fedreg.load(shutil.move("out", "moved")), test


def loss_of(model, test):
    sick = model.predict_proba(test)[:, 1]
    return -np.log(np.where(test.outcome == "sick", sick, 1 - sick)).mean()


@pytest.fixture
def shared(tmp_path_factory):
    """A copy of three runs that are trained once, and their test rows."""
    folder = tmp_path_factory.getbasetemp() / "runs-to-predict-with"
    if not folder.exists():
        shutil.move(trained(["ditto", "local-only", "fedavg"])[0].directory, folder)
    return fedreg.load(shutil.copytree(folder, "copy")), patients(90, 1)


@pytest.mark.parametrize(
    ("algorithm", "on", "options"),
    [
        ("fedavg", "numpy", {}),
        ("ditto", "numpy", {"scaling": "client"}),
        ("local-only", "numpy", {"finetune_epochs": 1, "clients_per_round": 1, "rounds": 1}),
        ("fedbn", "torch", {"model": "mlp", "batch_norm": True}),
        ("fedbabu", "torch", {"model": "mlp", "dropout": 0.2}),
    ],
)
def test_the_test_file_in_another_order_gives_the_runs_own_scores(cli, algorithm, on, options):
    results, test = trained(algorithm, on, **options)
    test[["smokes", "dose", "hospital", "age"]].to_csv("new.csv", index=False)
    assert cli("predict", "moved", "--data", "new.csv", "--out", "found.csv").returncode == 0
    found, (run,) = pd.read_csv("found.csv"), results.runs
    assert list(found) == ["prediction", "probability_healthy", "probability_sick"]
    assert (found.prediction == test.outcome).mean() == approx(run["metrics"]["accuracy"])
    found["is_sick"] = (test.outcome == "sick").to_numpy()
    # A personal model's is taken within each client.
    parts = (
        [found]
        if algorithm == "fedavg"
        else [p for _, p in found.groupby(test.hospital.to_numpy())]
    )
    areas = [roc_auc_score(each.is_sick, each.probability_sick) for each in parts]
    area = np.average(areas, weights=[*map(len, parts)])
    assert area == approx(run["metrics"]["auroc"], abs=1e-12)
    assert results.model().predict(test).tolist() == found.prediction.tolist()


@pytest.mark.slow
@pytest.mark.parametrize("on", ["jax", "tf"])
def test_a_compiled_back_end_predicts_with_each_clients_statistics_and_no_dropout(on):
    results, test = trained("fedbn", on, model="mlp", hidden=8, batch_norm=True, dropout=0.2)
    assert loss_of(results.model(), test) == approx(results.runs[0]["metrics"]["loss"], rel=1e-5)


def test_every_form_of_the_rows_gives_the_same_probabilities(shared):
    results, test = shared
    model, rows = results.model("fedavg"), test.drop(columns="outcome")[:5]
    expected = model.predict_proba(test)[:5]
    rows.to_parquet("rows.parquet")
    rows.rename(columns=str.upper).to_csv("rows.csv", sep=";", decimal=",", encoding="utf-16")
    rows.to_csv("rows.txt", sep="^", index=False)
    assert model.predict_proba("rows.txt", separator="^") == approx(expected, abs=1e-6)
    for form in (rows.to_dict("list"), rows.to_dict("records"), "rows.parquet", Path("rows.csv")):
        np.testing.assert_allclose(model.predict_proba(form), expected, atol=1e-6)
    assert model.classes == ("healthy", "sick")
    np.testing.assert_allclose(model.predict_proba(rows.iloc[0].to_dict()), expected[:1], atol=1e-6)


def test_faults_in_the_rows_are_named(cli, shared):
    results, test = shared
    model, rows = results.model("fedavg"), test[:3].copy()
    for given, message in (
        (rows.drop(columns="dose"), r"lacks the column\(s\) 'dose'"),
        (rows.assign(age=[1, None, 3]), "row 1, column 'age': the cell is blank"),
        (rows.assign(age=["1", "old", "3"]), "'old' is not a number"),
        (np.zeros((3, 5)), "needs named columns: age, dose, smokes"),
    ):
        with pytest.raises(fedreg.InputError, match=message):
            model.predict(given)
    with pytest.warns(match="'smokes' has a value that training never saw.*pipe"):
        model.predict(rows.assign(smokes="pipe"))
    gap, mean = rows.assign(age=[1, None, 3]), patients(150, 0).age.mean()
    with pytest.warns(match="take the training mean"):
        filled = model.predict_proba(gap, missing="mean")
    assert filled == approx(model.predict_proba(gap.fillna(mean)))
    gap.to_csv("gap.csv", index=False)
    command = "predict", results.directory, "--run", "fedavg", "--data", "gap.csv"
    done = cli(*command, "--set", "missing=drop")
    assert [line == ",," for line in done.stdout.splitlines()] == [False, False, True, False]
    assert "Warning: 1 row(s) with a missing value have no prediction." in done.stderr
    assert "overwrite" in cli(*command, "--out", "gap.csv").stderr


def test_a_personal_model_needs_a_client_that_it_knows(shared):
    results, test = shared
    ditto, alone, fedavg = map(results.model, ("ditto", "local-only", results.runs[2]))
    north = test[test.hospital == "north"]
    unnamed = north.drop(columns="hospital")
    assert ditto.predict_proba(unnamed, "north") == approx(ditto.predict_proba(north))
    with pytest.warns(match="the global model is used"):
        assert ditto.predict_proba(unnamed) == approx(fedavg.predict_proba(unnamed))
    with pytest.raises(
        fedreg.InputError, match="names no training client, but each client has its own"
    ):
        alone.predict(unnamed)
    with pytest.raises(fedreg.InputError, match=r"unknown client 'east'.*north, south"):
        ditto.predict(north, "east")
    with pytest.raises(fedreg.InputError, match=r"3 runs could be meant.*\n  ditto-numpy"):
        results.model()


def test_personal_weights_that_were_not_saved_are_added_without_training():
    options = {"data": small_npz(), "model": "linear", "rounds": 2, "out": "out"}
    without = fedreg.bench("local-only", "numpy", save_personal=False, **options)
    with pytest.raises(fedreg.InputError, match="save_personal=true"):
        without.model().predict(np.zeros((1, 3)), client=0)
    saved = fedreg.bench("local-only", "numpy", **options)
    assert [each["after_round"] for each in saved.runs[0]["stints"]] == [0, 2]
    assert saved.model().predict(np.zeros((1, 3)), client=0).dtype == int


def test_the_same_numbers_in_other_units_dont_reuse_the_old_scale():
    def model(unit):
        data = {"length": unit * np.arange(20.0) % (7 * unit), "label": ["a", "b"] * 10}
        return fedreg.bench("fedavg", "numpy", data=data, model="linear", rounds=1).model()

    assert model(1).predict_proba({"length": [3]}) == approx(
        model(4).predict_proba({"length": [12]})
    )


def test_regression_is_in_the_labels_units_and_a_file_may_have_no_header():
    rows = [(n % 9, 1e9 + 3 * (n % 9) + n % 2, n % 5) for n in range(60)]
    path = write("a.data", "".join(f"{a},{y:.0f},{b}\n" for a, y, b in rows))
    options = {"header": False, "label_column": "1", "model": "linear", "rounds": 30}
    results = fedreg.bench("fedavg", "numpy", "regression", data=path, test_data=path, **options)
    errors = results.model().predict(write("new.data", "".join(f"{a},{b}\n" for a, _, b in rows)))
    errors -= [y for _, y, _ in rows]
    assert np.sqrt(np.mean(errors**2)) == approx(results.runs[0]["metrics"]["rmse"], rel=1e-4)
    with pytest.raises(fedreg.InputError, match="4 columns, but training had 3"):
        results.model().predict(write("wide.data", "1,2,3,4\n5,6,7,8\n"))


def test_arrays_get_the_axes_of_training_and_must_have_its_type():
    rng = np.random.default_rng(0)
    x, y = rng.integers(256, size=(40, 3, 5, 6), dtype=np.uint8), rng.choice([7, 300], 40)
    np.savez("both.npz", x_train=x[:30], y_train=y[:30], x_test=x[30:], y_test=y[30:])
    results = fedreg.bench("fedavg", "numpy", data="both.npz", model="linear", rounds=2)
    model, metrics = results.model(), results.runs[0]["metrics"]
    chances = model.predict_proba("both.npz")
    assert -np.log(chances[range(10), (y[30:] == 300) * 1]).mean() == approx(metrics["loss"], 1e-5)
    assert (model.predict(x[30:]) == y[30:]).mean() == approx(metrics["accuracy"])
    Image.fromarray(np.moveaxis(x[30], 0, -1)).save("one.png")
    assert model.predict_proba("one.png") == approx(chances[:1], abs=1e-6)
    for given, message in ((x / 255, "trained on uint8"), (x[0], "first axis must count the rows")):
        with pytest.raises(fedreg.InputError, match=message):
            model.predict(given)


def test_a_folder_of_images_gives_a_line_for_each_file(cli):
    for n in range(24):
        Path("train", "ab"[n % 2]).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4), (200 * (n % 2), n, 100)).save(f"train/{'ab'[n % 2]}/{n}.png")
    Path("new").mkdir()
    for name, red in (("dark", 10), ("red", 220)):
        Image.new("RGB", (9, 7), (red, 0, 100)).save(f"new/{name}.jpg")
    fedreg.bench("fedavg", "numpy", data="train", model="linear", rounds=30, clients=1, out="out")
    lines = list(csv.reader(io.StringIO(cli("predict", "out", "--data", "new").stdout)))
    assert [line[:2] for line in lines[1:]] == [["new/dark.jpg", "a"], ["new/red.jpg", "b"]]


def test_sparse_rows_keep_their_places():
    write("a.svm", "".join(f"{n % 2} 1:{n % 3} 2:{n % 2} 4:{n % 5}\n" for n in range(30)))
    model = fedreg.bench("fedavg", "numpy", data="a.svm", model="linear", rounds=2).model()
    alone, beside = (write(f"{len(t)}.svm", t) for t in ("0 2:1\n", "0 2:1\n0 1:1 4:2\n"))
    assert model.predict_proba(alone)[0] == approx(model.predict_proba(beside)[0])
    with pytest.raises(fedreg.InputError, match="training had 1 to 4"):
        model.predict(write("more.svm", "0 5:1\n"))


def test_a_users_rating_of_an_item_is_found_by_their_own_ids():
    def ratings(shift):
        rows = [(f"u{n % 4}", f"{10 * ((n + shift) % 7)}", 1 + n % 5) for n in range(28)]
        return pd.DataFrame(rows, columns=["user", "item", "rating"])

    test, options = ratings(1)[:9], {"factors": 2, "rounds": 2, "evaluation": "personal"}
    results = fedreg.bench(
        "fedavg", "numpy", "ratings", data=ratings(0), test_data=test, keep_copies=True, **options
    )
    errors = results.model().predict(test[["item", "user"]]) - test.rating
    assert np.sqrt(np.mean(errors**2)) == approx(results.runs[0]["metrics"]["rmse"], rel=1e-5)
    with pytest.warns(match="an item that training lacked"):
        assert np.isnan(results.model().predict({"user": ["u0"] * 2, "item": ["5", "010"]})).all()


def test_a_task_with_its_own_reader_takes_only_what_that_gives():
    write(
        "mine.py",
        """
import dataclasses, fedreg, fedreg.data

@fedreg.register("doubled")
class Doubled(fedreg.data.FileTask):
    def read(self):
        read = super().read()
        read.train.columns["x"][:] *= 2
        return read
""",
    )
    data, options = {"a": np.arange(20) % 3, "label": np.arange(20) % 2}, {"model": "linear"}
    results = fedreg.bench(
        "fedavg", "numpy", "doubled", data=data, plugins="mine.py", rounds=1, **options
    )
    with pytest.raises(fedreg.InputError, match="is a table, but the model was trained on arrays"):
        results.model().predict(write("new.csv", "a\n1\n"))
    assert len(results.model().predict([[2.0]])) == 1


@pytest.mark.slow
@pytest.mark.parametrize("on", ["jax", "tf"])
def test_a_model_of_the_users_own_needs_no_file_but_the_folders(on):
    write("layers_of_mine.py", "WIDTH = 5\n")
    write(
        "mine.py",
        """
from layers_of_mine import WIDTH

def make(backend, classes):
    if backend == "tf":
        import keras
        return keras.Sequential([keras.layers.Dense(WIDTH, "tanh"), keras.layers.Dense(classes)])
    import flax.linen as nn
    return nn.Sequential([nn.Dense(WIDTH), nn.tanh, nn.Dense(classes)])
""",
    )
    results, test = trained("fedper", on, model="mine.py:make")
    Path("mine.py").unlink()
    write("layers_of_mine.py", "WIDTH = 60\n")
    del sys.modules["layers_of_mine"]
    assert loss_of(results.model(), test) == approx(results.runs[0]["metrics"]["loss"], rel=1e-5)


def test_a_generators_samples_are_in_the_tables_own_units(cli):
    table = patients(200, 0)[["age", "dose", "smokes"]]
    results = fedreg.bench("gan", "torch", "generation", data=table, rounds=5, out="out")
    assert cli("predict", "out", "--samples", 300, "--out", "drawn.csv").returncode == 0
    drawn, model = pd.read_csv("drawn.csv"), results.model()
    assert (list(drawn), len(drawn)) == (["age", "dose", "smokes"], 300)
    assert set(drawn.smokes) <= set(table.smokes)
    assert (drawn.age.mean(), drawn.dose.mean()) == (approx(70, abs=40), approx(1e7, abs=3))
    assert model.sample(300)["age"] == approx(drawn.age.to_numpy())
    assert model.sample(300, seed=1)["age"] != approx(drawn.age.to_numpy())
    assert "is a generator" in cli("predict", "out", "--data", "drawn.csv").stderr


def test_a_folder_of_release_1_says_what_it_lacks(cli):
    old = fedreg.load(ROOT / "tests/release1/folder")
    done = cli("predict", old.directory, "--data", small_npz(), "--run", old.runs[0]["id"])
    assert done.returncode == 2
    assert "not the model's description, the class names, or the columns' scaling" in done.stderr
    assert len(old.to_pandas()) == len(old.runs)


@pytest.mark.parametrize("name", ["weights.safetensors", "inputs.json", "personal.safetensors"])
def test_a_damaged_or_missing_file_is_named(name, shared):
    results, test = shared
    path = Path(results.directory, "runs", results.runs[0]["id"], name)
    path.write_bytes(path.read_bytes()[:-1] + b"7")
    with pytest.raises(fedreg.InputError, match=f"{name} is damaged"):
        results.model(0).predict(test)
    path.unlink()
    with pytest.raises(fedreg.InputError, match=f"{name} is missing"):
        results.model(0).predict(test)


def test_a_later_format_is_refused(shared):
    results, _ = shared
    path = Path(results.directory, "runs", results.runs[0]["id"], "run.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 2}))
    with pytest.raises(fedreg.InputError, match="needs a newer fedreg"):
        results.model(0)


def model_of(data, algorithm="fedavg", **options):
    return fedreg.bench(algorithm, "numpy", data=data, model="linear", rounds=2, **options).model()


def test_a_heading_that_differs_in_punctuation_is_another_column():
    table = pd.DataFrame({"CD4+": np.arange(20) % 3, "CD4-": np.arange(20) % 5})
    model = model_of(table.assign(label=[True, False] * 10))
    with pytest.raises(fedreg.InputError, match=r"lacks the column\(s\) 'CD4-'"):
        model.predict(table[["CD4+"]])
    assert model.predict(table).dtype == bool


def test_the_datas_own_ids_are_not_taken_for_those_of_a_partition():
    table = pd.DataFrame(
        {"a": np.arange(30) % 7, "client": np.arange(30) % 2, "label": [0, 1, 1] * 10}
    )
    model = model_of(table, "local-only", partition="iid", clients=2)
    with pytest.raises(fedreg.InputError, match="names no training client"):
        model.predict(table)
    assert len(model.predict(table, client=1)) == 30


@pytest.mark.parametrize("decimal", ["auto", "comma"])
def test_after_decimal_commas_a_point_is_not_guessed_at(decimal):
    rows = "".join(f"{1 + n % 9}.500\t1,{n % 7}\t{n % 2}\n" for n in range(30))
    model = model_of(write("a.tsv", "income\theight\tlabel\n" + rows), decimal=decimal)
    expected = model.predict_proba({"income": [8500], "height": [1.75]})
    assert model.predict_proba(write("b.csv", "income,height\n8500,1.75\n")) == approx(expected)
    with pytest.raises(fedreg.InputError, match="could mark thousands or decimals"):
        model.predict(write("c.csv", "income,height\n8.500,2\n"))
    with pytest.warns(match="far outside those of training"):
        model.predict({"income": [8500], "height": [175]})


def test_a_wholly_blank_row_gets_a_warning_and_lists_and_dates_may_come_from_python():
    days = pd.to_datetime(["2020-01-01", "2020-01-02"] * 10)
    table = pd.DataFrame({"pair": [[n % 3, n % 4] for n in range(20)], "day": days.astype(str)})
    model = model_of(table.assign(label=[0, 0, 1, 1] * 5))
    found = model.predict_proba(table.assign(day=days).to_dict("records"))
    assert found == approx(model.predict_proba(table))
    model = model_of({"a": np.arange(20) % 3, "b": np.arange(20) % 5, "label": [0, 1] * 10})
    with pytest.warns(match=r"1 row\(s\) of gap.csv are wholly blank"):
        assert len(model.predict(write("gap.csv", "a,b\n1,2\n,\n\n2,1\n,\n"))) == 2


def test_a_model_may_use_all_of_the_context_in_prediction_too():
    Path("loopy.py").write_text(
        """
import numpy as np, fedreg
@fedreg.register("loopy")
class Loopy(fedreg.protocol.Model):
    def init(self, data, rng):
        return {"w": np.array([[0, np.log(3)]], np.float32)}
    def apply(self, ctx, weights, batch, training):
        start = ctx.xp.asarray(0), batch["x"]
        _, x = ctx.while_loop(lambda c: c[0] < 1, lambda c: (c[0] + 1, 2 * c[1]), start)
        return x @ ctx.xp.where(ctx.largest(weights["w"][0], 1), weights["w"], 0.0), {}
"""
    )
    data = {"x_train": np.linspace(0, 1, 20)[:, None], "y_train": [0, 1] * 10}
    options = {"model": "loopy", "client_lr": 0, "rounds": 1, "plugins": "loopy.py"}
    model = fedreg.bench("fedavg", "torch", data=data, **options).model()
    assert model.predict_proba(np.array([[0.5]])) == approx(np.array([[0.25, 0.75]]))


def test_frozen_weights_are_stored_once_and_their_download_is_shown():
    kernel = np.random.default_rng(0).normal(size=(64, 10)).astype(np.float32)
    np.savez("start.npz", **{"dense0/kernel": kernel})
    options = {"model": "linear", "frozen": "dense0/kernel", "init": "start.npz", "rounds": 1}
    results = fedreg.bench("fedavg", "numpy", seeds=2, **options)
    (stored,) = Path("fedreg-results/frozen").iterdir()
    assert list(load_file(results.directory / results.runs[0]["weights"])) == ["dense0/bias"]
    assert np.array_equal(results.model(1).weights["dense0/kernel"], kernel)
    assert "2.6 kB" in results.table("md") and "down once" in results.table("md")
    stored.unlink()
    with pytest.raises(fedreg.InputError, match="holds a frozen weight"):
        results.model(0)
    assert len(fedreg.bench("fedavg", "numpy", seeds=2, **options).model(0).weights) == 2


def test_a_blank_first_client_in_a_folder_leaves_the_others_their_own_models(shared):
    results, test = shared
    model, rows = results.model("ditto"), test[:9].drop(columns="outcome")
    rows.loc[0, "hospital"] = ""
    write("new/site=a/part-00000.csv", rows.to_csv(index=False))
    with pytest.warns(match="name no training client"):
        found = model.predict_proba("new")
    assert found[1:] == approx(model.predict_proba(rows[1:]))
