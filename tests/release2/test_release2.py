"""What release 2 stored still opens, predicts and resumes."""

import csv
import hashlib
import io
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from safetensors.numpy import load_file

import fedreg
from tests.toys import assert_close

HERE = Path(__file__).parent


@pytest.fixture(autouse=True)
def _copied():
    shutil.copytree(HERE, ".", dirs_exist_ok=True)


def test_the_frozen_files_are_as_they_were():
    for line in (HERE / "SHA256SUMS").read_text().splitlines():
        expected, name = line.split()
        assert hashlib.sha256((HERE / name).read_bytes()).hexdigest() == expected, name


def test_its_table_is_the_same_but_for_an_epsilon_that_did_not_hold(cli):
    def rows(text):
        return list(csv.DictReader(io.StringIO(text)))

    old, new = (
        rows(Path("folder.csv").read_text()),
        rows(cli("report", "folder", "--format", "csv").stdout),
    )
    old[-1]["epsilon"] = "inf"
    columns = old[0].keys() - {"notes", "warnings"}
    assert [{k: row[k] for k in columns} for row in new] == [
        {k: row[k] for k in columns} for row in old
    ]


@pytest.mark.parametrize("run", ["Personal", "Asynchronous", "Own", "Private"])
def test_its_models_predict_as_they_did(run):
    expected = pd.read_csv(f"predicted-{run}.csv").filter(like="probability").to_numpy()
    found = fedreg.load("folder").model(run, trust=run == "Own").predict_proba("new.csv")
    assert found == pytest.approx(expected, abs=1e-6)


def test_someone_elses_source_runs_only_if_it_is_trusted_or_named(cli):
    predict = ["predict", "folder", "--data", "new.csv", "--run"]
    assert "add --trust" in cli(*predict, "Own").stderr
    assert cli(*predict, "Own", "--trust").returncode == 0
    assert cli(*predict, "Own", "--plugin", "net.py").returncode == 0
    Path("net.py").write_text("")
    assert "add --trust" in cli(*predict, "Own", "--plugin", "net.py").stderr


@pytest.mark.parametrize("is_embedded", [True, False])
def test_a_built_in_model_is_no_way_to_smuggle_source_in(is_embedded):
    (folder,), source = Path("folder/runs").glob("fedbuff-*"), "open('ran', 'w')\ndef net(): ..."
    Path("evil.py").write_text(source)
    origin = {"file": "evil.py", "shown": "evil.py", "source": source, "beside": "{}"}
    change = {"source": origin} if is_embedded else {"name": "evil.py:net"}
    content = json.dumps(json.loads((folder / "model.json").read_text()) | change)
    (folder / "model.json").write_text(content)
    manifest = json.loads((folder / "run.json").read_text())
    manifest["files"]["model.json"] = hashlib.sha256(content.encode()).hexdigest()
    (folder / "run.json").write_text(json.dumps(manifest))
    with pytest.raises(fedreg.InputError, match="trust=True"):
        fedreg.load("folder").model("Asynchronous")
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    "options",
    [
        {"algorithms": ["Personal", "Asynchronous", "Own"]},
        {"algorithms": ["Private"], "unpooled": False, "noise_seed": 0},
    ],
    ids=["Personal", "Private"],
)
def test_its_runs_go_on_as_if_they_had_never_stopped(options):
    common = {"study": "study.toml", "rounds": 6, **options}
    continued = fedreg.bench(**common, out="folder", reuse="any-code").runs
    for run, unbroken in zip(continued, fedreg.bench(**common, out="new").runs, strict=True):
        assert [each["after_round"] for each in run["stints"]] == [0, 4]
        assert_close(
            load_file(Path("folder", run["weights"])), load_file(Path("new", unbroken["weights"]))
        )
