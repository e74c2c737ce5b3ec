"""The package as a user installs it: outside the checkout, and with no extras."""

import json
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def call(*command, **keywords):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **keywords)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.mark.install
def test_bench_runs_on_jax_from_a_wheel_and_from_git(tmp_path):
    copy = tmp_path / "checkout"
    for name in ("fedreg", "plugins"):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, copy)
    git = ("git", "-C", copy, "-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Copy"]):
        call(*git, *step)
    call(sys.executable, "-m", "build", "--outdir", tmp_path, copy)
    (wheel,) = tmp_path.glob("*.whl")
    venv.create(tmp_path / "env", with_pip=True)
    scripts = tmp_path / "env" / ("Scripts" if os.name == "nt" else "bin")

    call(scripts / "python", "-m", "pip", "install", f"git+{copy.as_uri()}")
    shutil.rmtree(copy)
    assert "fedavg" in call(scripts / "fedreg", "list", cwd=tmp_path).stdout
    call(scripts / "pip", "uninstall", "--yes", "fedreg")
    call(scripts / "pip", "install", wheel)

    call(scripts / "fedreg", "bench", cwd=tmp_path)
    runs = json.loads((tmp_path / "fedreg-results/results.json").read_text())["runs"]
    assert [(run["backend"], run["status"]) for run in runs] == [("jax", "ok")] * 4
    assert runs[0]["metrics"]["accuracy"] >= 0.95
    absent = "import importlib.util as u; assert not any(map(u.find_spec, ['torch', 'tensorflow']))"
    call(scripts / "python", "-c", absent)
    install_test_and_bench_plugins(scripts, tmp_path)
    shutil.rmtree(tmp_path / "env")


def install_test_and_bench_plugins(scripts, folder):
    shutil.copytree(ROOT / "plugins/example", folder / "example")
    call(scripts / "fedreg", "new", "my-idea", cwd=folder)
    call(scripts / "pip", "install", "./example[test]", "-e", "./my-idea[test]", cwd=folder)
    for package in ("example", "my-idea"):
        call(scripts / "pytest", cwd=folder / package)
    listed = json.loads(call(scripts / "fedreg", "list", "--json").stdout)
    assert {"fedexp", "my-idea"} <= {each["name"] for each in listed["algorithms"]}
    call(scripts / "fedreg", "bench", "-a", "fedexp,my-idea", "--out", "plugins", cwd=folder)
    runs = json.loads((folder / "plugins/results.json").read_text())["runs"]
    assert [run["metrics"]["accuracy"] > 0.93 for run in runs] == [True, True]
