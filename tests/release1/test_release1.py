"""What was written against release 1, or stored by it, still works."""

import csv
import functools
import hashlib
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import fedreg
from fedreg.config.core_options import CORE
from fedreg.protocol.options import options_of, plain
from fedreg.protocol.roles import ROLES, part_kinds
from fedreg.registry import catalog, reserved
from tests.release1 import cases, surface
from tests.toys import assert_close, saved_runs

HERE = Path(__file__).parent
FROZEN = json.loads((HERE / "surface.json").read_text())
NOT_ON_NUMPY = "flars reconstruction gan fedavg-ratings flars-ratings mlp local".split()
"""Release 1 had the parts of these cases for JAX and TensorFlow alone."""
NEW_DEFAULTS = {"holdout", "attack_scale"}
"""The options whose defaults gave wrong results."""
UNCHANGED = [each for each in cases.BUILT_IN if each not in ("alie", "dp")]
"""The attack had the wrong sign, and a private run's noise followed from its seed."""
names_now = functools.cache(surface.names)


def test_the_frozen_files_are_as_they_were():
    for line in (HERE / "SHA256SUMS").read_text().splitlines():
        expected, name = line.split()
        assert hashlib.sha256((HERE / name).read_bytes()).hexdigest() == expected, name


def assert_takes_the_same_calls(old, new):
    def positional(parameters):
        return [each[0] for each in parameters if each[1].startswith("POSITIONAL")]

    assert positional(new)[: len(positional(old))] == positional(old)
    assert [each for each in old if each not in new and each[0] not in NEW_DEFAULTS] == []
    assert [each for each in new if each not in old and each[2] is None] == []


@pytest.mark.parametrize("name", FROZEN["names"])
def test_a_public_name_keeps_its_signature_members_and_fields(name):
    old, new = FROZEN["names"][name], names_now()[name]
    assert_takes_the_same_calls(old.get("parameters", []), new.get("parameters", []))
    for member, parameters in old.get("members", {}).items():
        assert_takes_the_same_calls(parameters or [], new["members"][member] or [])
    assert new.get("fields") == old.get("fields")
    assert set(new.get("abstract", ())) <= set(old.get("abstract", ()))


def test_the_commands_keep_their_flags():
    now = surface.flags()
    for command, flags in FROZEN["flags"].items():
        assert set(flags) <= set(now[command])


@pytest.mark.parametrize("kind", FROZEN["parts"])
def test_the_parts_keep_their_names_options_and_defaults(kind):
    for name, old in FROZEN["parts"][kind].items():
        found = catalog.load().find(kind, name)
        now = options_of(found.declaration()) if old else {}
        changed = {option for option in old if plain(now[option].default) != old[option]}
        assert changed <= NEW_DEFAULTS


def test_the_cores_options_keep_their_defaults():
    roles = {role.name: role.default for role in ROLES.values() if role.was_option}
    for role, old in FROZEN["options"].items():
        now = roles | {name: plain(each.default) for name, each in options_of(CORE[role]).items()}
        assert {name: now[name] for name in old} == old


def test_every_option_that_is_added_to_a_released_part_yields():
    known = catalog.load()
    parts = [(CORE[role], old) for role, old in FROZEN["options"].items()]
    for kind in part_kinds().keys() & FROZEN["parts"].keys():
        parts += [(known.find(kind, n).declaration(), o) for n, o in FROZEN["parts"][kind].items()]
    for part, old in parts:
        assert [n for n, each in options_of(part).items() if n not in old and not each.yields] == []


def test_no_name_but_its_own_is_reserved():
    now = {kind: set(names.split()) for kind, names in reserved._RESERVED.items()}
    assert now.pop("role") == {*FROZEN["parts"], "evaluation"} - {"algorithm", "task", "backend"}
    assert now == {kind: set(names) for kind, names in FROZEN["parts"].items()}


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


@pytest.mark.exhaustive_if("^(jax|tf)-(?!mlp|local|gan|.*ratings)")
@pytest.mark.slow_except("tf-local|jax-(gan|mlp)")
@pytest.mark.parametrize("case", UNCHANGED)
def test_a_seed_gives_the_same_weights(case, backend):
    assert_as_in_release_1(case, backend)


@pytest.mark.parametrize("case", [each for each in UNCHANGED if each not in NOT_ON_NUMPY])
def test_its_back_end_still_runs_the_built_in_parts(case, numpy_backend):
    assert_as_in_release_1(case, numpy_backend)


@pytest.mark.exhaustive_if("jax")
@pytest.mark.slow_except("numpy|ditto-tf")
@pytest.mark.parametrize("backend", ["numpy", "jax", "tf"])
@pytest.mark.parametrize("case", cases.THIRD_PARTY)
def test_its_plugin_gives_the_same_weights(case, backend, numpy_backend, install_plugin):
    install_plugin("every_kind", (HERE / "every_kind.py").read_text())
    assert_as_in_release_1(case, backend)


@pytest.fixture
def old_folder():
    shutil.copy(HERE / "every_kind.py", ".")
    return shutil.copytree(HERE / "folder", Path("old"))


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
        assert kept(new) == kept(old) | {"given": old["given"] | {"reuse": "any-code"}}
        changed = {name for name, value in old["options"].items() if new["options"][name] != value}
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
