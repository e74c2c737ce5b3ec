"""Studies of several tasks, their shards, and repeating one from its folder."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import fedreg
from fedreg.protocol import StreamingAggregator
from tests.helpers import SCALED
from tests.toys import saved_runs, small_npz


@pytest.fixture
def study(numpy_backend):
    small_npz()
    Path("study.toml").write_text(
        """
        algorithms = ["fedavg"]
        backends = ["numpy"]
        data = "small.npz"
        seeds = 2
        rounds = 2
        set = { model = "linear", alpha = [0.5, 5] }
        [[entry]]
        algorithm = "fedprox"
        tune = { mu = [0, 1] }
        """
    )
    return {"study": "study.toml", "progress": False}


def test_shards_give_the_whole_studys_table_and_the_report_names_what_is_missing(study, cli):
    def stop(run, row):
        raise KeyboardInterrupt

    whole = fedreg.bench(**study, out="whole")
    done = [fedreg.bench(**study, shard=f"{k}/3") for k in (3, 1)]
    with pytest.raises(KeyboardInterrupt):
        fedreg.bench(**study, shard="2/3", callback=stop)
    assert (
        "2 of the study's 8 runs are missing: fedprox alpha=5 (seed 0, 1). To get them, run its "
        "command again with --shard 2/3."
    ) in cli("report", "fedreg-results", "--format", "csv").stderr
    done.append(fedreg.bench(**study, shard="2/3"))
    assert sum(len(each.trials) for each in done) == len(whole.trials) == 8
    joined = fedreg.load("fedreg-results")
    assert [joined.table(f) for f in ("csv", "latex")] == [whole.table(f) for f in ("csv", "latex")]
    apart = cli("report", *(each.directory for each in done), "--format", "csv")
    assert (apart.stdout, apart.stderr) == (whole.table("csv") + "\n", "")
    x = np.load("small.npz")["x_train"]
    assert (joined.model(7).predict_proba(x) == whole.model(7).predict_proba(x)).all()


def test_shards_of_other_studies_or_other_code_are_not_joined(study):
    for k in (1, 2, 9):  # The last has nothing to do.
        fedreg.bench("fedavg", **study, alpha=1, shard=f"{k}/9")
    file = Path("fedreg-results/shard-2-of-9/results.json")
    stored = json.loads(file.read_text())
    stored["runs"][0]["code"] = "other"
    file.write_text(json.dumps(stored))
    with pytest.raises(fedreg.InputError, match="fedavg ran with different code"):
        fedreg.load("fedreg-results")
    fedreg.bench("fedavg", **study, alpha=2, shard="2/9")
    with pytest.raises(fedreg.InputError, match="several studies"):
        fedreg.load("fedreg-results")


def test_the_same_shards_on_other_data_stay_apart(study, cli):
    for out, labels in (("one", np.arange(60) % 2), ("two", np.arange(60) // 30)):
        small_npz(y_train=labels)
        fedreg.bench("fedavg", **study, alpha=1, shard="1/1", out=out)
    assert "fedavg [from two]" in cli("report", "one", "two", "--format", "text").stdout


def test_two_folders_pool_a_rows_seeds_and_count_each_once(study, cli):
    for seeds in (2, 3):
        last = fedreg.bench("fedavg", **study, seeds=seeds, out=f"of-{seeds}")
    assert cli("report", "of-2", "of-3", "--format", "csv").stdout == last.table("csv") + "\n"


def test_several_tasks_are_the_columns(numpy_backend, cli):
    line = "bench -a fedavg -b numpy -t digits,regression --rounds 1 --set model=linear"
    assert "built in" in cli(*line.split(), "--data", small_npz()).stderr
    x = np.random.default_rng(0).normal(size=(30, 2))
    tasks = ["digits", fedreg.task("regression", data={"x_train": x, "y_train": x.sum(1)})]
    results = fedreg.bench("fedavg", "numpy", tasks, model="linear", rounds=1, progress=False)
    assert "| method | digits accuracy (%) | regression rmse |" in results.table("md")
    assert "The task regression was a Python object" in cli("bench", "fedreg-results").stderr


def test_a_copy_of_a_folder_repeats_itself_with_nothing_but_the_data(study, cli, monkeypatch):
    Path("code").mkdir()
    Path("code/idea.py").write_text(SCALED)
    Path("code/helper.py").write_text("FACTOR = 0.5")
    Path("study.toml").write_text(Path("study.toml").read_text() + "set = { fedprox.epochs = 3 }")
    flags = "--plugin code/idea.py --aggregator scaled --set epochs=2 --set alpha=1 --out first"
    assert cli("bench", "study.toml", *flags.split()).returncode == 0
    assert (
        "To repeat the study: fedreg bench first --trust"
        in cli("report", "first", "--format", "text").stderr
    )
    (pins,) = Path("first").glob("source/*/requirements.txt")
    assert f"numpy=={np.__version__}" in pins.read_text().splitlines()
    shutil.copytree("first", "new/copy")
    shutil.move("small.npz", "new")
    shutil.rmtree("code")
    monkeypatch.chdir("new")
    monkeypatch.setenv("FEDREG_CACHE", str(Path("cache").absolute()))
    assert "add --trust" in cli("bench", "copy").stderr
    again = cli("bench", "copy", "--trust")
    assert again.stdout.endswith("All 4 repeated runs have the metrics of copy.\n"), again.stderr
    assert {run["options"]["epochs"] for run in saved_runs("copy-again")} == {2}
    fewer = cli("bench", "copy", "--trust", "--seeds", 1)
    assert fewer.stdout.endswith("Its 2 other run(s) were not repeated.\n")
    other = cli(
        "bench", "copy", "--trust", "--data", small_npz("other.npz", y_train=np.arange(60) % 3)
    )
    assert "What else differs: the data" in other.stdout, other.stdout + other.stderr


def test_a_part_that_is_only_in_memory_is_named_as_what_the_folder_lacks(study, monkeypatch):
    fedreg.register("mine", type("Mine", (StreamingAggregator,), {}))
    fedreg.bench("fedavg", **study, aggregator="mine", alpha=1, seeds=1)
    with pytest.raises(fedreg.InputError, match="mine was a Python object"):
        fedreg.bench(study="fedreg-results")
