"""Setting TFF's environment up, with a stand-in for uv."""

import os
import platform
import subprocess
import sys
import types
from pathlib import Path

import pytest

import fedreg
from fedreg_tff import environment

UV = f"""#!/bin/sh
echo "$1" >> calls
[ -e "fail-$1" ] && echo "uv's own words" >&2 && exit 1
[ "$1" = venv ] && mkdir -p "$5/bin" && ln -s {sys.executable} "$5/bin/python"
exit 0
"""
pytestmark = pytest.mark.skipif(
    platform.machine() != "x86_64" or sys.platform != "linux", reason="TFF's platform"
)


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path):
    (uv := tmp_path / "uv").write_text(UV)
    uv.chmod(0o755)
    module = types.SimpleNamespace(find_uv_bin=lambda: str(uv), __spec__=True)
    monkeypatch.setitem(sys.modules, "uv", module)
    monkeypatch.delenv(environment.VARIABLE, raising=False)
    monkeypatch.setenv("FEDREG_CACHE", str(tmp_path / "a cache"))
    environment.cache().mkdir(parents=True)
    return environment.cache()


def test_it_is_set_up_once_and_says_so_and_an_unfinished_one_is_redone(cache):
    said = []
    (cache / "fail-pip").touch()
    with pytest.raises(fedreg.InputError, match=r"can't be installed.*uv's own words"):
        environment.interpreter(said.append)
    (cache / "fail-pip").unlink()
    assert environment.interpreter(said.append) == environment.interpreter(said.append)
    assert (cache / "calls").read_text().split() == ["venv", "pip"] * 2
    assert ["unfinished" in line for line in said] == [False, True]


def test_a_missing_python_or_another_platform_is_named(cache, monkeypatch):
    (cache / "fail-venv").touch()
    with pytest.raises(fedreg.InputError, match=r"needs Python 3\.11.*FEDREG_TFF_PYTHON"):
        environment.interpreter(print)
    monkeypatch.setattr(platform, "machine", lambda: "arm64")
    with pytest.raises(
        fedreg.InputError, match=r"only for Linux on x86_64.*this is Linux on arm64"
    ):
        environment.interpreter(print)


@pytest.mark.parametrize(
    ("named", "message"),
    [
        ("absent", "is no program"),
        ("false", "doesn't run"),
        (sys.executable, "lacks: tensorflow-fed"),
    ],
    ids=["absent", "broken", "without-tff"],
)
def test_the_users_own_python_is_checked_before_any_run(cli, monkeypatch, named, message):
    monkeypatch.setenv(environment.VARIABLE, named)
    done = cli("bench", "-a", "fedavg", "-b", "tff")
    assert (done.returncode, message in done.stderr) == (2, True)
    assert not Path("fedreg-results").exists()


def test_its_python_sees_fedreg_and_the_plugins_but_no_library_beside_them(install_plugin):
    install_plugin("extra", "")
    script = (
        "import importlib.metadata as m, importlib.util as u; "
        "print(*sorted(e.name for e in m.entry_points(group='fedreg')), "
        "*(bool(u.find_spec(n)) for n in ('fedreg', 'fedreg_flower', 'extra', 'numpy')))"
    )
    alone = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    found = subprocess.check_output([environment.python(print), "-S", "-c", script], env=alone)
    assert found.split() == b"extra jax standard tf tff torch True True True False".split()


def test_only_naming_the_back_end_starts_the_set_up(cli, cache):
    done = cli("bench", "-a", "tff-fedavg")
    assert (done.returncode, "Add -b tff" in done.stderr) == (2, True)
    assert list(cache.iterdir()) == []
