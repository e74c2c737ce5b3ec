"""`fedreg bench -b tff`, against the real TFF. `tox run -e tff` runs these."""

import csv
import io
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import fedreg
from tests.helpers import blocks, eventually
from tests.toys import saved_runs

pytestmark = pytest.mark.tff


def differences(results):
    rows = csv.DictReader(io.StringIO(results.table("csv")))
    return {
        (r["label"], r["backend"]): r["weight_difference"] for r in rows if r["weight_difference"]
    }


def executors():
    """Return those that a worker of this test started, which run in its temporary folder."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            is_ours = (process / "cwd").readlink().is_relative_to(Path.cwd())
            found += [process] * (is_ours and (process / "comm").read_text() == "worker_binary\n")
        except OSError:
            continue
    return found


def test_the_four_algorithms_score_as_on_jax(cli):
    done = cli(*"bench -a fedavg,flars,reconstruction,gan -b jax,tff --rounds 2".split())
    runs = saved_runs()
    assert [(run["backend"], run["status"]) for run in runs] == [
        (b, "ok") for b in ("jax", "tff")
    ] * 4
    assert {run["runtime"]["versions"]["tff"] for run in runs[1::2]} == {"0.87.0"}
    for jax, tff in zip(runs[::2], runs[1::2], strict=True):
        assert tff["score"] == pytest.approx(jax["score"], abs=1e-3)
        assert tff["counters"] == jax["counters"]
    assert done.stdout.count("The weights on tff differ from those on jax") == 1  # That of mf.


@pytest.mark.parametrize(
    ("name", "options"), [("fedavg", {"model": "linear"}), ("reconstruction", {})]
)
def test_its_own_algorithm_has_our_weights_on_jax_after_20_rounds(name, options):
    results = fedreg.bench([name, f"tff-{name}"], ["jax", "tff"], rounds=20, **options)
    found = differences(results)
    assert list(found) == [(name, "tff"), (f"tff-{name}", "tff")]
    assert all(0 < float(difference) < 1e-4 for difference in found.values())


def test_plugins_run_unchanged_and_a_run_goes_on_from_its_checkpoint(install_plugin):
    code = blocks("docs/tutorials/aggregator.md", "python")[0]
    Path("idea.py").write_text(code)
    install_plugin("installed", code.replace("geomedian", "installed"))
    options = {"aggregator": ["geomedian", "installed"], "plugins": "idea.py", "model": "linear"}
    assert fedreg.bench("scaffold", "tff", rounds=2, **options).ok
    results = fedreg.bench("scaffold", ["jax", "tff"], rounds=4, **options)
    assert [len(run["stints"]) for run in results.runs] == [1, 2] * 2
    assert [float(each) < 1e-5 for each in differences(results).values()] == [True, True]


@pytest.mark.parametrize("ending", ["ok", "time_limit", signal.SIGINT, signal.SIGKILL], ids=str)
def test_no_executor_outlives_the_command_and_its_pipe_closes(ending):
    flags = {"ok": "--rounds 20", "time_limit": "--rounds 1000000 --set time_limit=6"}
    line = f"bench -a fedavg -b tff --set model=linear {flags.get(ending, '--rounds 1000000')}"
    with subprocess.Popen(
        [sys.executable, "-m", "fedreg", *line.split()],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=os.environ | {"TMPDIR": str(Path.cwd())},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as command:
        assert eventually(executors)
        if ending not in flags:
            command.send_signal(ending)
        output = command.communicate(timeout=120)[0]
    assert command.returncode == {"ok": 0, "time_limit": 1, signal.SIGINT: 130}.get(ending, -9), (
        output
    )
    assert eventually(lambda: not executors())
