"""Several runs at once: on this machine, and on a real Dask cluster at 127.0.0.1."""

import contextlib
import os
import queue
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fedreg
from fedreg import machine
from fedreg.harness import messages
from fedreg.harness.workers import dask, process, scheduler
from fedreg.simulation.storage import checkpoint
from tests.helpers import SCALED, eventually, outcomes
from tests.toys import small_npz

STUDY = {"model": "linear", "rounds": 6, "eval_every": 2, "checkpoint_every": 2, "seeds": 2}
WHERE = """
import os, fedreg
from fedreg.protocol import StreamingAggregator

@fedreg.register("where")
class Where(StreamingAggregator):
    def notes(self, ctx):
        return [os.environ.get(name, "") for name in ("CUDA_VISIBLE_DEVICES", "PYTHONHASHSEED")]
"""
LOOPBACK = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}

pytestmark = pytest.mark.usefixtures("numpy_backend")


def bench(**options):
    return fedreg.bench("scaffold", "numpy", **{"data": small_npz()} | STUDY | options)


@pytest.fixture
def two_gpus(monkeypatch):
    """Return the options of a study whose runs note their GPU."""
    Path("nvidia-smi").write_text("#!/bin/sh\necho '0, GPU-a'; echo '1, GPU-b'; echo '2, GPU-c'\n")
    Path("nvidia-smi").chmod(0o755)
    Path("where.py").write_text(WHERE)
    monkeypatch.setenv("PATH", str(Path.cwd()), prepend=os.pathsep)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,0")
    return {"aggregator": "where", "plugins": "where.py"}


@pytest.mark.slow
@pytest.mark.usefixtures("worker_processes")
def test_jobs_have_a_gpu_each_and_give_the_same_bits_with_marked_times(two_gpus, capfd):
    assert machine.gpus() == {"2": "GPU-c", "0": "GPU-a"}
    alone, both = (bench(out=str(jobs), jobs=jobs, seeds=3, **two_gpus) for jobs in (1, 3))
    assert outcomes("3") == outcomes("1")
    assert [run["timing"]["contended"] for run in alone.runs] == [False] * 3
    assert [run["timing"]["contended"] for run in both.runs[:2]] == [True] * 2
    assert "* Timed while another run" in both.table()
    assert "*" not in alone.table()
    assert {run["notes"][0] for run in both.runs} == {"0", "2"}
    assert "2 go at a time" in capfd.readouterr().err


def test_a_run_fails_when_its_third_worker_is_lost(monkeypatch):
    class Vanishing:
        def __init__(self, *_):
            self.events, self.close = queue.SimpleQueue(), lambda: None

        def slots(self):
            return [scheduler.Slot("node", machine.describe(), Path("file"), sent.append)]

    sent = []
    monkeypatch.setattr("fedreg.harness.bench.Cluster", Vanishing)
    monkeypatch.setattr(scheduler, "POLL_S", 0)
    (run,) = bench(cluster="mocked", seeds=1).runs
    assert len(sent) == 3
    assert "3 workers of the cluster went away under it. A Dask worker on node" in run["error"]


@pytest.fixture
def cluster(monkeypatch):
    """Start a scheduler in this process, with one worker of one thread."""
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr(dask, "REMOTE_POLL_S", 0.05)
    with distributed.LocalCluster(
        n_workers=1,
        threads_per_worker=1,
        processes=False,
        local_directory=Path.cwd(),
        scheduler_kwargs={"dashboard": False},
        **LOOPBACK,
    ) as started:
        yield started


@pytest.fixture
def start_worker(cluster):
    """Start Dask workers as processes, in a folder that has none of the study's files."""
    cluster.scale(0)
    assert eventually(lambda: not cluster.scheduler.workers)
    with contextlib.ExitStack() as stack:

        def start(name, **variables):
            home = Path(name).absolute()
            home.mkdir()
            line = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
            line += "--host 127.0.0.1 --dashboard-address 127.0.0.1:0 --no-dashboard".split()
            line += "--no-nanny --nthreads 2".split()
            variables = os.environ | variables | {"TMPDIR": str(home)}
            worker = subprocess.Popen(line, cwd=home, env=variables)
            stack.callback(worker.wait)
            stack.callback(worker.kill)
            return worker

        yield start


@pytest.mark.slow
@pytest.mark.usefixtures("worker_processes")
def test_a_lost_workers_run_goes_on_elsewhere_and_no_file_is_shared(
    cluster, start_worker, capfd, monkeypatch
):
    first = start_worker("first")
    Path("mine").mkdir()
    Path("mine/idea.py").write_text(SCALED)
    Path("mine/helper.py").write_text("FACTOR = 0.5")
    np.savez("mine/w.npz", **{"dense0/kernel": np.ones((3, 2)), "dense0/bias": np.zeros(2)})
    options = STUDY | {"data": small_npz("mine/d.npz"), "init": "mine/w.npz"}
    options |= {"aggregator": "scaled", "plugins": "mine/idea.py"}
    fedreg.bench("scaffold", "numpy", out="alone", **options)

    def remove_files(*arguments):
        shutil.rmtree("mine")
        return dask.Cluster(*arguments)

    def replace_the_worker(run, row):
        if row["round"] == 4 and first.poll() is None:
            assert [
                messages.read_status(file.parent)[0] for file in Path("first").rglob("status")
            ] == [4]
            first.kill()
            first.wait()
            start_worker("second")

    monkeypatch.setattr("fedreg.harness.bench.Cluster", remove_files)
    monkeypatch.setattr(dask, "PATIENCE_S", 0)
    options |= {"cluster": cluster.scheduler_address, "callback": replace_the_worker}
    runs = fedreg.bench("scaffold", "numpy", out="cluster", **options).runs
    assert outcomes("cluster") == outcomes("alone")
    assert [[stint["after_round"] for stint in run["stints"]] for run in runs] == [[0, 4], [0]]
    assert not any(run["timing"]["contended"] for run in runs)
    assert [file.read_text() for file in Path("cluster/source").rglob("idea.py")] == [SCALED]
    errors = capfd.readouterr().err
    assert "was lost" in errors
    assert "Waiting for a free worker" in errors


def test_a_dask_worker_has_a_run_on_each_gpu_without_the_nannys_variables(
    cluster, two_gpus, monkeypatch
):
    def slots(self, original=dask.Cluster.slots):
        return joined if len(joined := original(self)) == 2 else []

    monkeypatch.setattr(dask.Cluster, "slots", slots)
    monkeypatch.setenv("PYTHONHASHSEED", "6640")
    for module in (dask, scheduler):
        monkeypatch.setattr(module, "BLOCK_BYTES", 500)
    runs = bench(cluster=cluster.scheduler_address, **two_gpus).runs
    assert sorted(run["notes"] for run in runs) == [["0", ""], ["2", ""]]
    assert [run["timing"]["contended"] for run in runs] == [True] * 2
    saved = Path("fedreg-results/runs", runs[0]["id"], "checkpoint-6.safetensors")
    assert saved.stat().st_size > 500
    assert checkpoint.read(saved)[1]["round"] == 6


def test_workers_that_see_one_gpu_offer_it_once_and_end_with_the_command(cluster, monkeypatch):
    monkeypatch.setattr(machine, "gpus", lambda: {"0": "GPU-a"})
    monkeypatch.setattr(dask, "_turn", contextlib.nullcontext())  # The workers share a process.
    cluster.scale(2)
    with contextlib.closing(dask.Cluster(cluster.scheduler_address, "auto", Path(), print)) as pool:
        assert eventually(lambda: pool.slots() and len(pool._joined) == 2)
        assert len(pool.slots()) == 1
        assert len(list(Path().rglob("status"))) == 2
    assert eventually(lambda: not any("status" in files for _, _, files in os.walk(".")))


def test_a_workers_full_disk_fails_its_run_only(cluster, monkeypatch):
    def full(*_):
        raise OSError("No space left")

    monkeypatch.setattr(dask._RemoteSlot, "_fetch", full)
    runs = bench(cluster=cluster.scheduler_address).runs
    assert ["a worker of the cluster: No space left" in run["error"] for run in runs] == [True] * 2


def test_a_worker_with_another_fedreg_is_named(cluster, monkeypatch):
    monkeypatch.delattr(dask, "serve")
    with pytest.raises(fedreg.InputError, match=r"worker tcp://\S+ can't be used: AttributeError"):
        bench(cluster=cluster.scheduler_address)


def test_a_scheduler_that_goes_is_an_error(cluster, monkeypatch):
    monkeypatch.setattr(dask, "CONNECT_S", 1)
    cluster.scale(0)
    pool = dask.Cluster(cluster.scheduler_address, "cpu", Path(), print)
    cluster.close()
    with contextlib.closing(pool):
        assert "The Dask scheduler is gone" in str(pool.events.get(timeout=120))


def test_a_scheduler_that_is_not_there_is_an_error(monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(dask, "CONNECT_S", 0.2)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(fedreg.InputError, match=f"Can't reach a Dask scheduler at {address}"):
            bench(cluster=address)
    assert not Path("fedreg-results").exists()


def test_jobs_and_a_cluster_exclude_each_other(cli, monkeypatch):
    monkeypatch.delattr("fedreg.harness.bench.Cluster")
    done = cli("bench", "--jobs", 2, "--cluster", "mocked")
    assert (done.returncode, "jobs or a cluster, not both" in done.stderr) == (2, True)


def test_what_a_nanny_sets_is_dropped_and_what_the_user_set_is_kept():
    pytest.importorskip("distributed")
    config = pytest.importorskip("dask.config").get("distributed.nanny")
    nannys = {k: str(v) for k, v in (config["environ"] | config["pre-spawn-environ"]).items()}
    users = {"OMP_NUM_THREADS": "4", "PATH": "/bin"}
    assert process._without_nanny(nannys | users | {"PYTHONHASHSEED": "6640"}) == users
    assert process._without_nanny(users | {"MALLOC_TRIM_THRESHOLD_": "65536"}) == users
    assert process._without_nanny({"MKL_NUM_THREADS": "1"}) == {"MKL_NUM_THREADS": "1"}
