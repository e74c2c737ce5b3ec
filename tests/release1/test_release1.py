"""What release 1 stored still opens and resumes, and a seed still gives its weights."""

import csv
import hashlib
import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import fedreg
from tests.release1 import cases
from tests.toys import assert_close, saved_runs

HERE = Path(__file__).parent
NOT_ON_NUMPY = "flars reconstruction gan fedavg-ratings flars-ratings mlp local".split()
"""Release 1 had the parts of these cases for JAX and TensorFlow alone."""
NEW_DEFAULTS = {"holdout", "attack_scale"}
"""The options whose defaults gave wrong results."""
UNCHANGED = [each for each in cases.BUILT_IN if each not in ("alie", "dp", "quantize")]
"""The attack had the wrong sign, the noise followed from the seed, and the aggregator is gone."""
ROLES = {"precision": "client_update", "metric": "aggregator", "mixing": "aggregator"}
ROLES |= {"frozen": "server_update", "deadline": "server_update", "augment": "attack"}
"""The plugin's options have names that fedreg has too, so their keys need these."""


def test_the_frozen_files_are_as_they_were():
    for line in (HERE / "SHA256SUMS").read_text().splitlines():
        expected, name = line.split()
        assert hashlib.sha256((HERE / name).read_bytes()).hexdigest() == expected, name


def assert_as_in_release_1(case, backend, **options):
    with np.load(HERE / "weights.npz") as stored:
        prefix = f"{case}:"
        expected = {k.removeprefix(prefix): v for k, v in stored.items() if k.startswith(prefix)}
    found = cases.outcome(case, backend, **options)
    if case in cases.THIRD_PARTY:
        # Release 1 counted their model's one frozen number in each of 12 downloads.
        expected["counts/bytes_down"] = expected["counts/bytes_down"] - 12 * 4
    assert [k for k in found if k.startswith("weights/") and k not in expected] == []
    assert_close({name: found[name] for name in expected}, expected)


@pytest.mark.parametrize("case", UNCHANGED)
def test_a_seed_gives_the_same_weights(case, quickest):
    assert_as_in_release_1(case, quickest)


@pytest.mark.parametrize("case", [each for each in UNCHANGED if each not in NOT_ON_NUMPY])
def test_its_back_end_still_runs_the_built_in_parts(case, numpy_backend):
    assert_as_in_release_1(case, numpy_backend)


@pytest.mark.parametrize("case", cases.THIRD_PARTY)
def test_its_plugin_gives_the_same_weights(case, numpy_backend, install_plugin, monkeypatch):
    *names, options = cases.THIRD_PARTY[case]
    with_roles = {f"{ROLES[name]}.{name}": value for name, value in options.items()}
    monkeypatch.setitem(cases.THIRD_PARTY, case, (*names, with_roles))
    install_plugin("every_kind", (HERE / "every_kind.py").read_text())
    assert_as_in_release_1(case, numpy_backend)


@pytest.fixture
def old_folder():
    shutil.copy(HERE / "every_kind.py", ".")
    study = shutil.copytree(HERE / "folder", Path("old")) / "study.toml"
    study.write_text(study.read_text().replace("metric =", "aggregator.metric ="))
    return study.parent


def test_its_folder_gives_the_same_table(cli, old_folder):
    def rows(text):
        return list(csv.DictReader(io.StringIO(text)))

    old = rows((HERE / "folder.csv").read_text())
    new = rows(cli("report", old_folder, "--format", "csv").stdout)
    # Its last row diverged, and had no figures then.
    columns = old[0].keys() - {"warnings"}
    assert [{k: row[k] for k in columns} for row in new[:-1]] == [
        {k: row[k] for k in columns} for row in old[:-1]
    ]
    assert new[-1]["failures"] == old[-1]["failures"]


def test_its_folder_is_reused_whole(old_folder):
    def kept(run):
        return {
            name: run[name]
            for name in before[0]
            if name not in ("notes", "options", "privacy", "score")
        }

    # Beside the private row, the last would now get that one's cohorts.
    before, after = saved_runs(old_folder), []
    for rows in (["ditto", "Tuned", "Private"], ["Too fast"]):
        after += fedreg.bench(
            rows, study=old_folder / "study.toml", out=old_folder, reuse="any-code"
        ).runs
    for old, new in zip(before, after, strict=True):
        given = {key.removeprefix("aggregator."): value for key, value in new["given"].items()}
        assert kept(new) | {"given": given} == kept(old) | {
            "given": old["given"] | {"reuse": "any-code"}
        }
        now = new["options"] | {n: new["options"].get(f"{r}.{n}") for n, r in ROLES.items()}
        changed = {name for name, value in old["options"].items() if now[name] != value}
        assert changed <= {"reuse", *NEW_DEFAULTS}


@pytest.mark.slow
def test_its_runs_go_on_as_if_they_had_never_stopped(old_folder):
    common = {"study": old_folder / "study.toml", "rounds": 6, "seeds": 1}
    common |= {"algorithms": ["ditto", "Private"]}
    continued = fedreg.bench(**common, out=old_folder, reuse="any-code").runs
    for run, unbroken in zip(continued, fedreg.bench(**common, out="new").runs, strict=True):
        assert [each["after_round"] for each in run["stints"]] == [0, 4]
        assert_close(run["metrics"], unbroken["metrics"])
        assert_close(
            load_file(old_folder / run["weights"]), load_file(Path("new", unbroken["weights"]))
        )
