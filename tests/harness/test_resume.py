"""The same folder again: what is reused, what is continued, and what is run afresh."""

import errno
import json
import os
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import fedreg
from fedreg.harness.storage import run_cache
from tests.helpers import FEDREG, SCALED, outcomes
from tests.toys import assert_close, saved_runs, small_npz

OUT = Path("fedreg-results")
STORED = Path(__file__).parents[1] / "release1/format-1"
KILLED = """
backends = "numpy"
rounds = 40
set = { checkpoint_every = 1, eval_every = 15, clients_per_round = 3 }
entry = [
    { algorithm = "fedavg", aggregator = "dp", set = { model = "linear", noise_seed = 0 } },
    { algorithm = "fedadam", set = { server_lr_schedule = "from:5:0.5", model = "linear" } },
    { algorithm = "fedavg", set = { server_momentum = 0.9, model = "linear" } },
    { algorithm = "fedbuff", set = { buffer_size = 2, compressor = "topk", model = "linear" } },
]
"""

pytestmark = pytest.mark.usefixtures("numpy_backend")


def bench(name="scaffold", **options):
    """Return the runs, and the rounds at which they were evaluated anew."""
    seen = []
    options = {"data": small_npz(), "model": "linear", "rounds": 6, "eval_every": 2} | options
    results = fedreg.bench(
        name, "numpy", callback=lambda _, row: seen.append(row["round"]), **options
    )
    return results.runs, seen


@pytest.mark.slow
def test_a_study_that_is_killed_again_and_again_ends_as_an_unbroken_one():
    Path("killed.toml").write_text(KILLED)
    assert fedreg.bench(study="killed.toml", out="unbroken", progress=False).ok
    rng, line = random.Random(0), [*FEDREG, "bench", "killed.toml"]
    for run in saved_runs("unbroken"):
        wanted = f"runs/{run['id']}/checkpoint-??.safetensors"
        with subprocess.Popen(line, env=os.environ | {"TMPDIR": str(Path.cwd())}) as command:
            while not any(OUT.glob(wanted)) and command.poll() is None:
                time.sleep(0.002)
            time.sleep(rng.uniform(0, 0.01))
            command.kill()
    assert fedreg.bench(study="killed.toml", progress=False).ok
    assert outcomes() == outcomes("unbroken")
    assert sum(len(run["stints"]) > 1 for run in saved_runs()) >= 2
    assert saved_runs()[0]["metrics"]["epsilon"] > 0


def test_more_rounds_continue_a_finished_run_and_nothing_is_lost():
    (short,), _ = bench(rounds=5)
    (same,), seen = bench(rounds=5, score="best", label_column="auto", epochs=1)
    assert (same["id"], same["timing"], seen) == (short["id"], short["timing"], [])
    (longer,), seen = bench(rounds=8)
    assert (seen, [each["after_round"] for each in longer["stints"]]) == ([6, 8], [0, 5])
    assert bench(rounds=8, out="unbroken")[1] == [2, 4, 6, 8]
    assert outcomes() == outcomes("unbroken")
    assert bench(rounds=5) == ([short], [])
    assert len(list(OUT.glob("results-*.json"))) == 3
    assert bench(rounds=5) == ([short], [])
    assert len(list(OUT.glob("results-*.json"))) == 3


RATINGS = {"user": np.arange(60) % 6, "item": np.arange(60) // 6, "rating": np.arange(60) % 5}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("reconstruction", {"task": "ratings", "data": RATINGS, "recon_steps": 2}),
        ("gan", {"samples": 100}),
    ],
)
def test_a_run_that_is_scored_in_its_own_way_goes_on_as_an_unbroken_one(name, options):
    common = {"eval_every": 1, "clients_per_round": 2, "steps": 2} | options
    fedreg.bench(name, "torch", rounds=1, **common)
    (run,) = fedreg.bench(name, "torch", rounds=2, **common).runs
    fedreg.bench(name, "torch", rounds=2, out="unbroken", **common)
    assert [each["after_round"] for each in run["stints"]] == [0, 1]
    assert outcomes() == outcomes("unbroken")


def test_a_run_that_went_on_on_another_device_says_so():
    bench(rounds=2)
    (manifest,) = OUT.glob("runs/*/run.json")
    text = manifest.read_text()
    manifest.write_text(text.replace('"device_name": "cpu"', '"device_name": "some GPU"'))
    bench(rounds=3)
    assert saved_runs()[0]["notes"] == [
        "Warning: its rounds and its times are from some GPU and cpu."
    ]


SOMETIMES = """
import os, fedreg, numpy_backend

@fedreg.register("sometimes")
class Sometimes(numpy_backend.NumpyBackend):
    def __init__(self, device, owns_process):
        self.device = "gpu" if device != "cpu" and os.path.exists("cuda-works") else "cpu"

fedreg.register("linear", numpy_backend.Linear, backend="sometimes")
"""


def test_a_run_is_reused_by_the_device_that_it_used(monkeypatch):
    def ran(device):
        options = {"model": "linear", "rounds": 1, "plugins": "sometimes.py", "device": device}
        (run,) = fedreg.bench("fedavg", "sometimes", data=small_npz(), **options).runs
        return run["device"], run["id"]

    Path("sometimes.py").write_text(SOMETIMES)
    monkeypatch.setattr("fedreg.machine.gpus", lambda: {"0": "GPU-a"})
    fallen_back = ran("auto")
    assert (fallen_back[0], ran("cpu")) == ("cpu", fallen_back)
    Path("cuda-works").touch()
    mended = ran("auto")
    assert (mended[0], ran("gpu")) == ("gpu", mended)


@pytest.mark.slow
@pytest.mark.usefixtures("worker_processes")
def test_nothing_stale_is_reused_and_failed_runs_run_again(capfd):
    Path("idea.py").write_text(SCALED)
    np.savez("w.npz", **{"dense0/kernel": np.zeros((3, 2)), "dense0/bias": np.zeros(2)})

    def ran(**changes):
        options = {"aggregator": "scaled", "plugins": "idea.py", "rounds": 2, "init": "w.npz"}
        (run,), seen = bench("fedavg", **options | changes)
        return run["status"], bool(seen)

    assert ran() == ("failed", False)
    Path("helper.py").write_text("FACTOR = 1")
    assert (ran(), ran()) == (("ok", True), ("ok", False))
    assert ran(client_lr=0.2) == ran(reuse="none") == ("ok", True)
    before = outcomes()
    Path("helper.py").write_text("FACTOR = 0.5")
    assert ran(reuse="any-code") == ("ok", False)
    assert "other code" in saved_runs()[0]["notes"][0]
    assert ran() == ("ok", True)
    assert "reuse=any-code" in capfd.readouterr().err
    assert outcomes() != before
    np.savez("w.npz", **{"dense0/kernel": np.ones((3, 2)), "dense0/bias": np.zeros(2)})
    assert ran() == ("ok", True)


@pytest.mark.slow
def test_a_plugins_code_is_known_by_its_source_wherever_it_is_from(install_plugin):
    script = """
import sys, typing, fedreg
from fedreg.protocol import StreamingAggregator
from fedreg.registry import catalog, serialize

@fedreg.register("own")
class Own(StreamingAggregator):
    factor: float = float(sys.argv[1])

    def notes(self, ctx: typing.TypeVar("T")):
        return []

for name in ("own", "scaled"):
    print(serialize.pack(catalog.load().find("aggregator", name).plugin)["code"][-9:])
"""
    install_plugin("scaling", SCALED)

    def codes(factor):
        return subprocess.check_output([sys.executable, "-c", script, factor], text=True).split()

    first, again = codes("1"), codes("1")
    Path("site/scaling.py").write_text(SCALED.replace("FACTOR * v", "v"))
    assert first == again
    assert not set(first) & set(codes("2"))


READS = """
import pathlib, fedreg
from fedreg.protocol import StreamingAggregator, option

@fedreg.register("reads")
class Reads(StreamingAggregator):
    table: pathlib.Path = option(pathlib.Path("{}"), "A file or a folder.")
"""


@pytest.mark.parametrize("default", ["lib/table.txt", "lib"])
def test_a_file_or_a_folder_that_an_option_names_counts_by_its_content(default):
    """The part may open it without Python's knowing, as Arrow does."""

    def is_run(content):
        Path("lib/table.txt").write_text(content)
        return bool(bench("fedavg", aggregator="reads", plugins="idea.py", rounds=1)[1])

    Path("lib").mkdir()
    Path("idea.py").write_text(READS.format(default))
    assert [is_run("1"), is_run("1"), is_run("0")] == [True, False, True]


def test_any_code_does_not_take_a_run_whose_default_was_another():
    for default in (1.0, 0.0):
        own = f"    gain: float = {default}\n    def finish"
        Path("idea.py").write_text(SCALED.replace("    def finish", own))
        Path("helper.py").write_text("FACTOR = 1")
        assert bench("fedavg", aggregator="scaled", plugins="idea.py", reuse="any-code")[1]


def test_damaged_files_are_named_and_the_last_good_checkpoint_is_used(capfd):
    (run,), _ = bench(checkpoint_every=2)
    expected, folder = outcomes(), OUT / "runs" / run["id"]
    assert sorted(file.name[11] for file in folder.glob("checkpoint*")) == ["4", "6"]
    for name in ("checkpoint-6.safetensors", "weights.safetensors"):
        (folder / name).write_bytes((folder / name).read_bytes()[:-1])
    assert bench(checkpoint_every=2)[1] == [4, 6]
    said = capfd.readouterr().err
    assert "weights.safetensors is missing or damaged" in said
    assert "checkpoint-6.safetensors is cut short or damaged" in said
    assert outcomes() == expected


def test_a_full_disk_is_named_and_the_last_good_checkpoint_survives(monkeypatch):
    def write_whole(path, content, write=run_cache.write_whole):
        if path.name == "checkpoint-4.safetensors":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))
        write(path, content)

    with monkeypatch.context() as patch, pytest.raises(fedreg.InputError, match=r"nt-4.*No space"):
        patch.setattr(run_cache, "write_whole", write_whole)
        bench(checkpoint_every=1)
    assert bench()[1] == [4, 6]


def test_a_callback_gets_each_evaluation_and_may_stop_the_study():
    seen = []

    def callback(run, row):
        seen.append((run["algorithm"], run["seed"], row["round"], "accuracy" in row))
        if row["round"] == 4:
            raise FileNotFoundError(2, "mine")

    with pytest.raises(FileNotFoundError, match="mine"):
        options = {"data": small_npz(), "model": "linear", "eval_every": 2}
        fedreg.bench("fedavg", "numpy", callback=callback, **options)
    assert seen == [("fedavg", 0, 2, True), ("fedavg", 0, 4, True)]


@pytest.mark.slow
def test_a_folder_of_format_1_is_reported_and_continued(cli):
    shutil.copytree(STORED, "old")
    (old,) = saved_runs("old")
    assert f"{old['score']:.4f}" in cli("report", "old", "--format", "md").stdout
    assert cli("report", "old").returncode == 0
    common = {"study": "old/study.toml", "rounds": 5, "progress": False}
    (run,) = fedreg.bench(**common, out="old", reuse="any-code").runs
    (new,) = fedreg.bench(**common).runs
    assert [each["after_round"] for each in run["stints"]] == [0, 3]
    assert_close(load_file(Path("old", run["weights"])), load_file(OUT / new["weights"]))

    for file in ("old/results.json", f"old/runs/{old['id']}/run.json"):
        Path(file).write_text(json.dumps({"format": 2}))
        done = cli("bench", "old/study.toml", "--out", "old")
        assert (done.returncode, "format 2" in done.stderr, "newer" in done.stderr) == (
            2,
            True,
            True,
        )
        Path(file).unlink()
