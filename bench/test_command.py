"""The time of whole commands, from the shell's point of view."""

import json
import statistics
import subprocess
import sys
import time

FEDREG = sys.executable, "-m", "fedreg"
STUDY = "-a fedavg,fedadam,fedprox -b jax --seeds 3 --rounds 50 --tune client_lr=0.03,0.1,0.3"


def seconds(*command):
    started = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - started


def test_one_round(tmp_path, say):
    """The first of six turns fills the caches, and is left out."""
    turns = [
        (
            seconds(
                *FEDREG, *"bench -a fedavg -b jax --rounds 1 --out".split(), tmp_path / str(turn)
            ),
            seconds(*FEDREG, "list"),
        )
        for turn in range(6)
    ]
    bench, floor = map(statistics.median, zip(*turns[1:], strict=True))
    say(
        f"A one-round fedreg bench takes {bench:.2f} s, which is {bench / floor:.2f}x the "
        f"{floor:.2f} s of fedreg list."
    )
    assert (tmp_path / "5/report.html").exists()


def test_a_tuning_study(tmp_path, monkeypatch, say):
    """Nothing has been compiled before it."""
    monkeypatch.setenv("FEDREG_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)
    wall = seconds(*FEDREG, "bench", *STUDY.split(), "--out", tmp_path / "out")
    runs = [json.loads(path.read_text()) for path in tmp_path.glob("out/runs/*/run.json")]
    rounds = sum(run["outcome"]["history"][-1]["rounds_s"] for run in runs)
    say(f"A study of {len(runs)} runs takes {wall:.1f} s, of which {rounds / wall:.0%} is rounds.")
    assert len(runs) == 36
