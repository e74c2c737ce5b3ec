"""Several runs at once: on this machine, and on a real Dask cluster at 127.0.0.1."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import types
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import fedreg
from fedreg import machine
from fedreg.harness.workers import dask as cluster
from fedreg.harness.workers import process, status
from tests.helpers import SCALED, eventually, outcomes
from tests.toys import small_npz

STUDY = {"model": "linear", "rounds": 30, "eval_every": 5, "checkpoint_every": 5, "seeds": 4}
WHERE = """
import os, fedreg
from fedreg.protocol import StreamingAggregator

@fedreg.register("where")
class Where(StreamingAggregator):
    def notes(self, ctx):
        return [os.environ["CUDA_VISIBLE_DEVICES"]]
"""


@pytest.mark.usefixtures("numpy_backend")
@pytest.mark.slow
def test_jobs_give_the_same_bits_and_marked_times():
    alone = fedreg.bench("scaffold", "numpy", data=small_npz(), out="alone", **STUDY)
    both = fedreg.bench("scaffold", "numpy", data=small_npz(), out="both", jobs=2, **STUDY)
    assert outcomes("both") == outcomes("alone")
    assert [run["timing"]["contended"] for run in alone.runs] == [False] * 4
    assert [run["timing"]["contended"] for run in both.runs[:2]] == [True] * 2
    assert "* Timed while another run" in both.table()
    assert "*" not in alone.table()


@pytest.mark.usefixtures("numpy_backend")
def test_each_job_has_a_gpu_of_its_own(monkeypatch, capfd):
    Path("nvidia-smi").write_text("#!/bin/sh\necho '0, GPU-a'; echo '1, GPU-b'; echo '2, GPU-c'\n")
    Path("nvidia-smi").chmod(0o755)
    Path("where.py").write_text(WHERE)
    monkeypatch.setenv("PATH", str(Path.cwd()), prepend=os.pathsep)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,0")
    assert machine.gpus() == {"2": "GPU-c", "0": "GPU-a"}
    options = STUDY | {"aggregator": "where", "plugins": "where.py", "jobs": 3, "seeds": 3}
    runs = fedreg.bench("fedavg", "numpy", data=small_npz(), **options).runs
    assert {tuple(run["notes"]) for run in runs} == {("0",), ("2",)}
    assert "2 go at a time" in capfd.readouterr().err


@pytest.fixture
def dask(tmp_path, numpy_backend):
    """Start a scheduler and two workers, in a folder that has none of the study's files."""
    pytest.importorskip("distributed")
    home = tmp_path / "elsewhere"
    home.mkdir()
    with contextlib.ExitStack() as stack:

        def start(role, *flags):
            line = [sys.executable, "-m", f"distributed.cli.dask_{role}", *flags, "--no-dashboard"]
            line += ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]
            line += ["--scheduler-file", "scheduler.json"]
            started = subprocess.Popen(line, cwd=home, env=os.environ | {"TMPDIR": str(home)})
            stack.callback(started.wait)
            stack.callback(started.kill)
            return started

        start("scheduler", "--port", "0")
        flags = "--no-nanny", "--nthreads", "2", "--local-directory"
        workers = {home / name: start("worker", *flags, name) for name in "ab"}
        file = home / "scheduler.json"
        assert eventually(lambda: file.exists() and file.read_text().endswith("}"))
        address = json.loads(file.read_text())["address"]
        with cluster.connected(address) as client:
            client.wait_for_workers(2, timeout=120)
        yield types.SimpleNamespace(address=address, workers=workers)


@pytest.mark.slow
def test_a_study_outlives_a_worker_and_shares_no_file_with_it(dask, capfd, monkeypatch):
    Path("mine").mkdir()
    Path("mine/idea.py").write_text(SCALED)
    Path("mine/helper.py").write_text("FACTOR = 0.5")
    np.savez("mine/w.npz", **{"dense0/kernel": np.ones((3, 2)), "dense0/bias": np.zeros(2)})
    options = STUDY | {"data": small_npz("mine/d.npz"), "init": "mine/w.npz"}
    options |= {"aggregator": ["scaled", "dp"], "plugins": "mine/idea.py"}
    fedreg.bench("scaffold", "numpy", out="alone", **options)

    def remove_files(address, connect=cluster.connected):
        shutil.rmtree("mine")
        return connect(address)

    killed = []

    def kill_one_in_round_10(run, row):
        for folder, worker in dask.workers.items():
            rounds = [status.read(file.parent)[0] for file in folder.rglob("status")]
            if (run["seed"], row["round"]) == (2, 10) and rounds == [10] and not killed:
                killed.append(worker)
                worker.kill()

    monkeypatch.setattr(cluster, "connected", remove_files)
    options |= {"cluster": dask.address, "callback": kill_one_in_round_10}
    results = fedreg.bench("scaffold", "numpy", out="cluster", **options)
    assert len(killed) == 1
    assert outcomes("cluster") == outcomes("alone")
    assert any(len(run["stints"]) == 2 for run in results.runs)
    assert any(run["timing"]["contended"] for run in results.runs)
    assert "was lost" in capfd.readouterr().err


def test_what_a_nanny_sets_is_dropped_and_what_the_user_set_is_kept():
    users = {"OMP_NUM_THREADS": "4", "PATH": "/bin"}
    nannys = {"MALLOC_TRIM_THRESHOLD_": "65536", "MKL_NUM_THREADS": "1", "PYTHONHASHSEED": "6640"}
    assert process._without_nanny(users | nannys) == users
    assert process._without_nanny(users | {"MALLOC_TRIM_THRESHOLD_": "65536"}) == users
    assert process._without_nanny({"MKL_NUM_THREADS": "1"}) == {"MKL_NUM_THREADS": "1"}


@pytest.mark.slow
@pytest.mark.usefixtures("numpy_backend")
def test_under_a_nanny_a_worker_has_a_local_workers_environment(monkeypatch):
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):  # A 1 would pass for the nanny's.
        monkeypatch.delenv(name, raising=False)
    distributed = pytest.importorskip("distributed")
    # Readline sets a terminal's size where os.environ doesn't see it.
    others = "('DASK', '__DASK', 'LINES', 'COLUMNS')"
    everything = f"*(name for name in os.environ if not name.startswith({others}))"
    Path("where.py").write_text(WHERE.replace('os.environ["CUDA_VISIBLE_DEVICES"]', everything))
    options = STUDY | {"aggregator": "where", "plugins": "where.py", "seeds": 1}
    (local,) = fedreg.bench("fedavg", "numpy", data=small_npz(), out="local", **options).runs
    with (
        mock.patch.dict(os.environ),  # A nanny leaks its variables into this process.
        distributed.LocalCluster(
            n_workers=1, host="127.0.0.1", dashboard_address="127.0.0.1:0", local_directory="."
        ) as nannied,
    ):
        assert "MALLOC_TRIM_THRESHOLD_" in os.environ
        options["cluster"] = nannied.scheduler_address
        (remote,) = fedreg.bench("fedavg", "numpy", data=small_npz(), **options).runs
    assert set(remote["notes"]) == set(local["notes"]) != set()


def test_a_scheduler_that_is_not_there_is_an_error(cli, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(cluster, "CONNECT_S", 0.2)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        done = cli("bench", "-a", "fedavg", "--data", small_npz(), "--cluster", address)
    assert (done.returncode, f"Can't reach a Dask scheduler at {address}" in done.stderr) == (
        2,
        True,
    )
    assert not Path("fedreg-results").exists()
