"""The temporary folder: what is swept, and what a full disk is blamed on."""

import errno
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest

import fedreg
from fedreg.harness.storage import scratch
from tests.toys import small_npz

TIGHT = """
import resource, fedreg
from fedreg.protocol import StreamingAggregator

@fedreg.register("tight")
class Tight(StreamingAggregator):
    def notes(self, ctx):
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        return []
"""


@pytest.fixture(autouse=True)
def temporary(tmp_path, monkeypatch):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    return tmp_path / "temporary"


def left_by_a_kill():
    with scratch.folder() as path:
        (path / "data.npy").write_text("private")
        shutil.copytree(path, "kept")
    return Path("kept").rename(path)


def test_any_command_sweeps_a_stale_folder_and_nothing_else(cli, temporary):
    with scratch.folder() as live:
        stale = left_by_a_kill()
        copy = shutil.copytree(stale, temporary / "fedreg-copy")
        results = temporary / "fedreg-results"
        results.mkdir()
        (results / "lock").touch()
        assert cli("--version").returncode == 0
        assert set(temporary.iterdir()) == {live, copy, results}
        assert (copy / "data.npy").exists()
    assert not live.exists()


def test_a_link_and_another_users_or_machines_folder_are_not_swept(monkeypatch):
    stale = left_by_a_kill()
    for name, other in (("os.getuid", lambda: -1), ("platform.node", lambda: "another")):
        with monkeypatch.context() as patch:
            patch.setattr(name, other)
            scratch.sweep()
    stale.symlink_to(stale.rename(Path(stale.name).absolute()))
    scratch.sweep()
    assert (stale / "data.npy").exists()


def assert_names_the_temporary_folder(temporary, cause, **options):
    with pytest.raises(fedreg.InputError) as caught:
        fedreg.bench("fedavg", "numpy", data=small_npz(), model="linear", rounds=1, **options)
    assert f"temporary folder {temporary}, on the disk at /" in str(caught.value)
    assert [each in str(caught.value) for each in (cause, "TMPDIR", "fedreg-results")] == [1, 1, 0]
    assert list(temporary.iterdir()) == []


@pytest.mark.usefixtures("numpy_backend")
def test_a_full_temporary_folder_is_named(temporary, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(np, "save", full)
    assert_names_the_temporary_folder(temporary, "No space left")


@pytest.mark.usefixtures("numpy_backend", "worker_processes")
def test_a_worker_without_room_for_its_checkpoint_stops_the_study(temporary):
    pytest.importorskip("resource")
    Path("tight.py").write_text(TIGHT)
    assert_names_the_temporary_folder(
        temporary, "too large", aggregator="tight", plugins="tight.py"
    )
