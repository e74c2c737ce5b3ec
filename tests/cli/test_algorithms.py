"""The algorithms through the command."""

import math
import tomllib
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import fedreg
from fedreg.config.resolve import choose_task, resolve
from fedreg.registry import catalog
from tests.references import reference
from tests.toys import assert_close, saved_runs, small_npz


def sets(settings):
    return [f"--set={each}" for each in settings.split()]


SMALL = sets("clients_per_round=3 steps=2 recon_steps=1 evaluation.recon_steps=1 samples=100")


@pytest.mark.usefixtures("worker_processes")
@pytest.mark.slow
def test_the_defaults_meet_their_targets():
    runs = fedreg.bench(["flars", "reconstruction", "gan"], "jax", progress=False).runs
    flars, reconstruction, gan = (run["metrics"] for run in runs)
    assert flars["accuracy"] >= 0.93
    assert reconstruction["rmse"] / reconstruction["baseline_rmse"] <= 0.92
    assert min(gan[f"mode_share/{mode}"] for mode in (-1, 2)) >= 0.35
    assert "server_rate/dense0/kernel" in runs[0]["history"][0]


@pytest.mark.parametrize("task", ["digits", "fashion-mnist"])
def test_a_tuned_default_is_one_of_the_settings_that_were_tried(task):
    """A part's own default outranks what a task sets for all algorithms."""
    study = Path(__file__).parents[2] / "bench/tune-classification.toml"
    known = catalog.load()
    for entry in tomllib.loads(study.read_text())["entry"]:
        recipe, on = known.recipe(entry["algorithm"]), choose_task(known, task)
        options = resolve(known, recipe, "jax", on, {}, for_bench=True).config.options()
        assert all(options[key] in grid for key, grid in entry["tune"].items()), entry


@pytest.mark.slow
def test_the_bare_command_has_a_table_for_each_task(cli):
    done = cli("bench", "--rounds", 2)
    runs = saved_runs()
    assert (done.returncode, [run["backend"] for run in runs]) == (0, ["jax", "tf"] * 4)
    blocks = done.stdout.replace("back end", "on").split("\n\n")  # As a wide table has it.
    tables = [block.splitlines() for block in blocks if " up/r" in block]
    assert [(lines[0].partition(":")[0], lines[1].split()[2]) for lines in tables] == [
        ("digits", "accuracy"),
        ("synthetic-ratings", "rmse"),
        ("gaussian-mixture", "wasserstein"),
    ]
    assert max(map(len, done.stdout.splitlines())) <= 100
    assert "ReLU" not in done.stdout
    (agreement,) = (block for block in done.stdout.split("\n\n") if "The weights on tf" in block)
    assert "Scored:" in agreement  # Which is below the table of mf, the one smooth model.
    said = [line for line in done.stdout.splitlines() if line.endswith(".")]
    assert len(said) == len(set(said))
    assert len(done.stdout.splitlines()) <= 37
    for jax, tf in zip(runs[::2], runs[1::2], strict=True):
        assert_close(jax["metrics"], tf["metrics"], 1e-3)
    assert Path("fedreg-results", runs[-1]["picture"]).read_bytes().startswith(b"\x89PNG")


def test_every_algorithm_runs_privately_and_stops_at_max_epsilon(cli):
    # This sampler amplifies nothing, so the budget is soon spent in a population of any size.
    budget = sets("max_epsilon=4 noise_multiplier=4 sampling=by-size noise_seed=0 eval_every=0")
    done = cli(*"bench -b torch --aggregator dp --rounds 9".split(), *budget, *SMALL)
    assert (done.returncode, len(saved_runs())) == (0, 4)
    for run in saved_runs():
        assert 0 < run["rounds"] == run["counters"]["num_rounds"] < run["options"]["rounds"]
        assert 3 < run["metrics"]["epsilon"] == run["history"][-1]["epsilon"] <= 4
        assert f"{math.ceil(100 * run['metrics']['epsilon']) / 100:.2f}" in done.stdout
        assert f"stopped after round {run['rounds']}:" in done.stdout
    assert max(map(len, done.stdout.splitlines())) <= 100


def test_every_algorithm_has_both_baselines(cli):
    done = cli(*"bench -b torch --rounds 1 --set mode=central,local".split(), *SMALL)
    runs = saved_runs()
    assert (done.returncode, len(runs)) == (0, 8)
    for central, local in zip(runs[::2], runs[1::2], strict=True):
        assert central["counters"]["num_updates"] == local["counters"]["num_updates"] == 1
        assert central["data"]["train_examples"] > 10 * local["data"]["train_examples"]


def test_an_algorithm_that_does_not_fit_is_skipped_with_the_reason(cli, numpy_backend):
    done = cli(
        *"bench -a fedavg,gan -b numpy --set model=linear --rounds 1 --data".split(), small_npz()
    )
    assert (done.returncode, [run["status"] for run in saved_runs()]) == (0, ["ok", "skipped"])
    assert "gan was skipped. The client update gan-client is for generation tasks" in done.stdout
    alone = cli(*"bench -a flars -t gaussian-mixture".split())
    assert (alone.returncode, "Nothing can run" in alone.stderr) == (2, True)


def test_a_generator_that_overflows_has_diverged(cli):
    small_npz(y_train=None)
    options = "--set generator_lr=1e30 --set client_lr=0 --rounds 1"
    done = cli(*f"bench -a gan -b torch -t generation --data small.npz {options}".split())
    (run,) = saved_runs()
    assert (done.returncode, run["status"], run["picture"]) == (1, "diverged", None)


@pytest.mark.parametrize(
    ("name", "init"),
    [("fedavg-uniform", "w.safetensors"), ("fedavg-dp-clip", "w.npz"), ("reconstruction", "w.npz")],
)
def test_the_command_matches_the_reference(cli, name, init):
    case = reference(name)
    data = case["data"]
    if name == "reconstruction":
        rows = (",".join(map(str, row)) for row in zip(*data.values(), strict=True))
        Path("data.csv").write_text("\n".join([",".join(data), *rows]))
        source = "-t ratings --data data.csv --test-data data.csv --set keep_copies=true"
    else:
        np.savez("data.npz", x_train=data["x"], y_train=data["y"], client_train=data["client"])
        source = "--data data.npz --set holdout=none --set class_names=0+1+2"
    np.savez("w.npz", **case["init"])
    save_file({key: np.float32(value) for key, value in case["init"].items()}, "w.safetensors")
    options = case["options"] | {"init": init, "shuffle": False}
    options |= {"aggregator": case["aggregator"], "rounds": len(case["weights_after_round"])}
    settings = [f"--set={key}={value}" for key, value in options.items()]
    done = cli("bench", "-a", case["algorithm"], "-b", "torch", *source.split(), *settings)
    assert done.returncode == 0, done.stderr
    weights = load_file(Path("fedreg-results", saved_runs()[0]["weights"]))
    assert_close(weights, case["weights_after_round"][-1])


def test_the_median_withstands_an_attack_that_breaks_the_mean(cli, numpy_backend):
    flags = sets("model=linear clients=10 partition=iid batch_size=50 client_lr=1 eval_every=0")
    flags += sets("attack=sign-flip attackers=0.2 attack_scale=10")
    cli(*"bench -a fedavg -b numpy --aggregator mean,median --rounds 15".split(), *flags)
    mean, median = saved_runs()
    assert (mean["aggregator"], median["aggregator"]) == ("mean", "median")
    assert mean["status"] == "diverged" or mean["metrics"]["accuracy"] < 0.5
    assert median["metrics"]["accuracy"] > 0.88
    assert median["counters"]["num_attacker_updates"] == 2 * 15
