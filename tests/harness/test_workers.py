"""Faults inside real worker processes."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import types
from pathlib import Path

import pytest

import fedreg
from fedreg.harness.workers import process
from tests.helpers import WITHOUT_PAGE, eventually
from tests.toys import saved_runs, small_npz

TROUBLE = """
import os, pathlib, signal, subprocess, sys, time
import fedreg
from fedreg.protocol import StreamingAggregator

class Trouble(StreamingAggregator):
    does: str = "nothing"

    def finish(self, ctx, state, total, weight):
        print("chatter on standard output")
        if self.does == "raise":
            raise KeyError("oops")
        if self.does == "exit":
            os._exit(3)
        if self.does == "misshape":
            total = {name: value[None] for name, value in total.items()}
        if jax := sys.modules.get("jax"):
            jax.debug.callback(self.misbehave, ctx.round)
        else:
            self.misbehave(ctx.round)
        return super().finish(ctx, state, total, weight)

    def misbehave(self, round):
        if round == 3 and self.does == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        if round == 3 and self.does == "hang":
            child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(300)"])
            pathlib.Path("pids.partial").write_text(f"{os.getpid()} {child.pid}")
            os.rename("pids.partial", "pids")
            time.sleep(300)

@fedreg.hookimpl
def fedreg_aggregators():
    return [fedreg.Entry("trouble", Trouble)]
"""
COMMAND = "bench -a fedavg --data small.npz --rounds 4 --aggregator trouble".split()
COMMAND += ["--set", "model=linear"]

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="looks processes up in /proc")


@pytest.fixture(autouse=True)
def _trouble(install_plugin, numpy_backend, worker_processes):
    install_plugin("trouble", TROUBLE)
    small_npz()


def started_after(code):
    """Return the command line of a study whose second run hangs, in a Python that runs `code`."""
    # A shell's background job ignores SIGINT, as nohup does SIGHUP, and its children would too.
    script = f"""
import os, signal
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
{code}
import fedreg.__main__
"""
    return [sys.executable, "-c", script, *COMMAND, "-b", "numpy", "--set", "does=nothing,hang"]


def hung_processes_are_gone():
    def is_running(pid):
        try:
            return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
        except OSError:
            return False

    return not any(map(is_running, Path("pids").read_text().split()))


def test_a_part_that_raises_or_exits_fails_its_own_run_only(cli):
    done = cli(*COMMAND, "-b", "numpy", "--set", "does=raise,misshape,exit,nothing")
    raised, misshapen, exited, fine = saved_runs()
    assert done.returncode == 1
    assert [run["status"] for run in (raised, exited, fine)] == ["failed", "failed", "ok"]
    culprit = "the aggregator 'trouble' (plugin 'trouble' of trouble 1.0)"
    assert f"In round 1, {culprit}" in raised["error"]
    assert "KeyError: 'oops'" in raised["error"]
    assert f"In round 1, while {culprit} was in finish, the worker process died" in exited["error"]
    assert f"In round 1, {culprit} failed in finish" in misshapen["error"]
    assert "'dense0/bias': expected float32[2], found float32[1, 2]" in misshapen["error"]
    assert "chatter" not in done.stdout + done.stderr
    assert "Traceback" in Path("fedreg-results/logs/numpy.log").read_text()


@pytest.mark.parametrize(("device", "starts"), [("cpu", 1), ("gpu", 2)])
def test_after_an_error_on_a_gpu_the_next_run_gets_a_new_worker(monkeypatch, device, starts):
    read, ready = process.WorkerProcess._read, []

    def on_the_device(worker, seconds):
        if (event := read(worker, seconds)).kind == "ready":
            event.fields["device"] = device
            ready.append(event)
        return event

    monkeypatch.setattr(process.WorkerProcess, "_read", on_the_device)
    monkeypatch.setattr(process.WorkerProcess, "warm_up", lambda worker, start: None)
    options = {"data": "small.npz", "model": "linear", "rounds": 1, "aggregator": "trouble"}
    runs = fedreg.bench("fedavg", "numpy", does=["raise", "nothing"], **options).runs
    assert ([run["status"] for run in runs], len(ready)) == (["failed", "ok"], starts)


@pytest.mark.slow
def test_a_crash_in_compiled_code_names_the_runs_plugins_and_keeps_its_history(cli):
    cli(*COMMAND, "-b", "jax", "--set", "does=crash", "--set", "eval_every=1")
    (run,) = saved_runs()
    assert "In round 3, the worker process died" in run["error"]
    assert "The run used the aggregator 'trouble' (plugin" in run["error"]
    assert [row["round"] for row in run["history"]] == [1, 2]
    assert (run["status"], run["metrics"], run["weights"]) == ("failed", {}, None)


def test_a_run_past_its_time_limit_is_ended_with_all_that_it_started(monkeypatch):
    clock = types.SimpleNamespace(monotonic=lambda: 17 if Path("pids").exists() else 1)
    monkeypatch.setattr(process, "time", clock)
    options = {"model": "linear", "aggregator": "trouble", "does": "hang", "time_limit": 15}
    results = fedreg.bench("fedavg", "numpy", data="small.npz", **options)
    assert not results.ok
    assert re.match("In round 3, .*it ran past time_limit=15", results.runs[0]["error"])
    assert eventually(hung_processes_are_gone)


@pytest.mark.parametrize("grid", [{"time_limit": [1e-6, 600]}, {"save_personal": [False, True]}])
def test_rows_that_share_a_run_get_the_most_that_any_of_them_asks_for(grid):
    options = {"data": "small.npz", "model": "linear", "rounds": 1, "out": "out"}
    results = fedreg.bench("local-only", "numpy", **options, **grid)
    assert [run["status"] for run in results.runs] == ["ok", "ok"]
    assert len(list(Path("out/runs").glob("*/personal*"))) == 1


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_stopping_the_command_keeps_finished_runs_and_leaves_no_process(how, tmp_path):
    temporary = tmp_path / "temporary"
    temporary.mkdir()
    with subprocess.Popen(
        started_after(WITHOUT_PAGE),
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"TMPDIR": str(temporary)},
    ) as command:
        try:
            assert eventually(Path("pids").exists)
        finally:
            command.send_signal(how)
        errors = command.stderr.read()
    assert [run["status"] for run in saved_runs()] == ["ok"]
    assert eventually(hung_processes_are_gone)
    assert "Traceback" not in errors
    if how == signal.SIGKILL:
        assert list(temporary.glob("fedreg-*/*.npy"))
        line = [sys.executable, "-m", "fedreg", "--version"]
        subprocess.run(line, env=os.environ | {"TMPDIR": str(temporary)}, check=True)
    else:
        assert command.returncode == 130
        assert "To go on, run the same command again:\nfedreg bench -a fedavg" in errors
    assert list(temporary.iterdir()) == []


@pytest.mark.slow
def test_closing_the_terminal_is_a_clean_stop(tmp_path):
    temporary, (screen, terminal) = tmp_path / "temporary", os.openpty()
    temporary.mkdir()
    line = started_after("os.login_tty(0)")
    variables = os.environ | {"TMPDIR": str(temporary), "TERM": "xterm"}
    with subprocess.Popen(
        line, env=variables, stdin=terminal, stdout=terminal, stderr=terminal
    ) as command:
        os.close(terminal)
        try:
            assert eventually(lambda: os.read(screen, 1 << 16) and Path("pids").exists())
        finally:
            os.close(screen)
    assert (command.returncode, list(temporary.iterdir())) == (130, [])
    assert "cut off and lacks 1 run(s)" in Path("fedreg-results/report.html").read_text()


def test_the_command_maps_no_file_of_the_temporary_folder():
    """Windows can't delete such a file."""
    maps = []
    options = {"data": "small.npz", "model": "linear", "rounds": 1}
    fedreg.bench(
        "fedavg",
        "numpy",
        callback=lambda *_: maps.append(Path("/proc/self/maps").read_text()),
        **options,
    )
    assert [str(Path(tempfile.gettempdir(), "fedreg-")) in each for each in maps] == [False]
