import json
import re
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import fedreg
from fedreg.registry import catalog
from tests.helpers import outcomes
from tests.toys import assert_close, saved_runs, small_npz


def weights_of(run, folder="fedreg-results"):
    return load_file(Path(folder, run["weights"]))


@pytest.mark.slow
def test_digits_reaches_95_percent_on_both_back_ends(cli):
    done = cli("bench", "-a", "fedavg", "-b", "jax,tf", "-t", "digits")
    jax, tf = saved_runs()
    assert done.returncode == 0
    assert min(jax["metrics"]["accuracy"], tf["metrics"]["accuracy"]) >= 0.95
    assert abs(jax["metrics"]["accuracy"] - tf["metrics"]["accuracy"]) <= 0.01
    assert (jax["data"]["partition"], jax["data"]["alpha"]) == ("dirichlet", 0.5)
    assert jax["data"] == tf["data"]
    for run in (jax, tf):
        assert f"{run['metrics']['accuracy']:.4f}" in done.stdout
        assert run["history"][-1]["accuracy"] == run["metrics"]["accuracy"]
        assert {"precision", "threads", "device_name", "versions"} <= run["runtime"].keys()
        weights = 65 * 200 + 201 * 200 + 201 * 10
        assert (
            run["counters"]["bytes_up"] == run["counters"]["bytes_down"] == 200 * 10 * 4 * weights
        )
    assert max(map(len, done.stdout.splitlines())) <= 100
    assert done.stderr.splitlines() == [
        f"[1/2] fedavg on jax, digits, seed 0: ok, accuracy {jax['score']:.4f}",
        f"[2/2] fedavg on tf, digits, seed 0: ok, accuracy {tf['score']:.4f}",
    ]


@pytest.mark.slow
@pytest.mark.usefixtures("worker_processes")
def test_a_seed_gives_the_same_bits_in_new_processes_and_in_another_order(monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    common = {"data": small_npz(), "hidden": 8, "rounds": 3, "dropout": 0.2, "seeds": 2}
    found = []
    for out, order in (("one", 1), ("two", -1)):
        results = fedreg.bench(
            "fedavg", ["jax", "tf"][::order], epochs=[1, 2][::order], out=out, **common
        )
        assert results.runs == saved_runs(out)
        found.append(
            {
                (run["backend"], run["given"]["epochs"], run["seed"]): Path(
                    out, run["weights"]
                ).read_bytes()
                for run in results.runs
            }
        )
    assert found[0] == found[1]
    assert len(set(found[0].values())) == 8


def test_a_diverged_run_keeps_its_history_and_the_others_finish(cli):
    options = f"--data {small_npz()} --set clients=2 --set client_lr=1e30,0.1"
    done = cli(*f"bench -a fedavg -b torch --rounds 20 {options}".split())
    diverged, fine = saved_runs()
    assert (done.returncode, diverged["status"], fine["status"]) == (1, "diverged", "ok")
    assert [row["round"] for row in diverged["history"]] == [10, 20]
    assert "client_lr=1e30" in done.stdout
    assert "diverged" in done.stdout


@pytest.mark.usefixtures("numpy_backend")
def test_the_same_folder_after_the_data_changed_reuses_nothing_and_loses_nothing(cli):
    command = "bench -a fedavg -b numpy --data small.npz --rounds 2 --set model=linear".split()
    small_npz()
    cli(*command)
    (first,) = saved_runs()
    first_weights = weights_of(first)
    small_npz(y_train=np.arange(60) % 2)
    assert "results-1.json" in cli(*command).stderr
    (second,) = saved_runs()
    assert json.loads(Path("fedreg-results/results-1.json").read_text())["runs"] == [first]
    assert_close(weights_of(first), first_weights, 0)
    assert second["data"]["sha256"] != first["data"]["sha256"]
    assert not np.allclose(weights_of(second)["dense0/kernel"], first_weights["dense0/kernel"])


def test_the_table_is_printed_before_the_figures_are_drawn(cli, numpy_backend, monkeypatch):
    monkeypatch.setattr("fedreg.report.formats.html.write_own_page", lambda _: print("Drawing"))
    done = cli(
        *f"bench -a fedavg -b numpy --rounds 1 --set model=linear --data {small_npz()}".split()
    )
    assert re.search(r"fedavg +numpy.*Saved in.*Drawing.*Report:", done.stdout, re.S)


@pytest.mark.slow
def test_seeds_and_rates_that_share_a_program_end_as_they_do_alone():
    options = {"data": small_npz(), "model": "linear", "rounds": 3, "precision": "bfloat16"}
    grid = fedreg.bench("fedavg", "jax", seeds=2, client_lr=[0.1, 0.3], **options)
    fedreg.bench("fedavg", "jax", client_lr=0.3, out="alone", **options)
    assert outcomes()[2] == outcomes("alone")[0]
    assert len({weights for weights, _, _ in outcomes()}) == 4
    assert {run["runtime"]["precision"] for run in grid.runs} == {"bfloat16"}
    assert "precision=bfloat16" in grid.table()


@pytest.mark.usefixtures("worker_processes")
def test_a_gpu_that_is_not_there_is_an_error_before_any_run(cli, numpy_backend):
    done = cli(*"bench -a fedavg -b numpy --set model=linear --device gpu".split())
    assert (done.returncode, "NumPy finds no GPU" in done.stderr) == (2, True)
    assert not Path("fedreg-results").exists()


def test_each_back_end_says_that_it_finds_no_gpu(backend):
    start = catalog.load().find("backend", backend).load()
    if start("auto", owns_process=False).device == "gpu":
        pytest.skip("needs a machine without a GPU")
    with pytest.raises(fedreg.InputError, match="To run on the CPU, use --device cpu"):
        start("gpu", owns_process=False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-a fedavgg", "Did you mean 'fedavg'?"),
        ("-b jaxx", "Did you mean 'jax'?"),
        ("-t digit", "Did you mean 'digits'?"),
        ("--shard 0/3", "K from 1 to N"),
        ("--aggregator meen", "Did you mean 'mean'?"),
        ("--set model=cnnn", "Did you mean 'cnn'?"),
        ("--set client_rl=1", "Did you mean 'client_lr'?"),
        ("--set client_lr=-1", "at least 0"),
        ("--set client_lr", "KEY=VALUE"),
        ("--set epochs=1,steps=2", "its own --set"),
        ("--rounds 2 --set rounds=3", "set twice"),
        ("--data small.npz --data notes.txt", "set twice"),
        ("--data ~nobody-at-all/x.npz", "not valid"),
        ("--set hidden=64,64", "64x64"),
        ("--set lr=1", "'client_lr' or"),
        ("--set seeds=3", "--seeds"),
        ("-t digits --set partition=iid --set alpha=1", "alpha does nothing"),
        ("-t ratings", "--data"),
        ("-t ratings --data small.npz", "NPZ"),
        ("-t generation", "--data"),
        ("-a reconstruction --set alpha=1", "fits no run"),
        ("-a flars --aggregator dp --set epsilon=2", "that is max_epsilon"),
        ("-a gan --data small.npz", "Add -t generation"),
        ("-a reconstruction --data r.csv", "add -t ratings"),
        ("--set score=first", "last:K"),
        ("--set baseline=flar --rounds 1", "Did you mean 'flars'?"),
        ("--set shards_per_client=3", "without partition=shards"),
        ("-a fedavg --tune alpha=0.1,1", "alpha can't be tuned"),
        ("--set epochs=1 --tune epochs=1,2", "both set and tuned"),
        ("--tune epoch=1,2", "Did you mean 'epochs'?"),
        ("--data small.npz --set holdout=none --set target=1", "need rows to score on"),
        ("--data small.npz --set label_column=y", "does nothing for small.npz"),
        ("--jobs 0", "at least 1"),
        ("small.npz", "For data, use --data"),
        ("absent.toml", "no such file"),
        ("-a gan --set evaluation=test-set", "scored by its samples"),
        ("--aggregator dp --set max_epsilon=0.01", "One round already"),
        ("--rounds 0", "at least 1"),
        ("--seeds 0", "at least 1"),
        ("--device tpu", "auto, cpu, gpu"),
        ("--set clients_per_round=31", "only 30 clients"),
        ("--set clients=2000", "needs 2,000 training rows"),
        ("--set model=lenet", "larger images"),
        ("--set init=absent.npz", "absent.npz: no such file"),
        ("--set init=small.npz", "that the model lacks"),
        ("--data absent.npz", "absent.npz: no such file"),
        ("--data notes.txt", "needs 2 to 10,000"),
        ("--data empty", "is a folder without"),
        ("-t classification", "--data"),
        ("-t digits --data small.npz", "-t classification"),
        ("-t fashion-mnist --data .", "train-images-idx3-ubyte"),
        ("--out notes.txt", "is a file"),
        ("--out notes.txt/deeper", "Can't write"),
    ],
)
def test_bad_input_gets_one_message_and_status_2(cli, arguments, message):
    small_npz()
    Path("empty").mkdir()
    Path("r.csv").write_text("user,item,rating\n1,2,3\n")
    Path("notes.txt").write_text("x,y\n1,0\n")
    done = cli("bench", *arguments.split())
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
    assert message in done.stderr
    assert not Path("fedreg-results").exists()
