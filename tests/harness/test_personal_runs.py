"""Studies with personal runs and chosen metrics, from the command to the report."""

import csv
import io
import re
from pathlib import Path

import numpy as np
import pytest
from pytest import approx
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import fedreg
from tests.helpers import outcomes
from tests.toys import saved_runs, small_npz


@pytest.fixture
def bench(numpy_backend):
    data = small_npz()

    def run(algorithms, **options):
        options = {"data": data, "model": "linear", "rounds": 2, "clients": 4} | options
        return fedreg.bench(algorithms, options.pop("backend", numpy_backend), **options)

    return run


def clients_of(run, folder="fedreg-results"):
    return list(csv.DictReader(io.StringIO(Path(folder, run["clients_file"]).read_text())))


def test_beside_a_personal_row_every_row_gets_the_same_deal(bench):
    (alone,) = bench("fedavg").runs
    fedavg, ditto = bench(["fedavg", "ditto"]).runs
    assert alone["clients_file"] is None
    assert fedavg["metrics"]["accuracy"] == alone["metrics"]["accuracy"]
    assert fedavg["metrics"]["loss"] == approx(ditto["metrics"]["global_loss"])
    ours, theirs = clients_of(ditto), clients_of(fedavg)
    assert [[*each.values()][:3] for each in ours] == [[*each.values()][:3] for each in theirs]
    assert [*ours[0]][:4] == ["client", "train_examples", "test_examples", "accuracy"]
    right = sum(int(each["test_examples"]) * float(each["accuracy"] or 0) for each in ours)
    assert right / ditto["data"]["test_examples"] == approx(ditto["score"])


@pytest.mark.parametrize(
    ("algorithm", "backend", "options"),
    [
        ("ditto", "numpy", {"finetune_epochs": 1}),
        ("fedbn", "torch", {"model": "mlp", "hidden": "8x8", "batch_norm": True, "dropout": 0.3}),
        ("fedrep", "torch", {"model": "mlp", "hidden": "8x8", "execution": "vectorized"}),
    ],
)
def test_a_personal_run_resumes_bit_identically(bench, algorithm, backend, options):
    def files(folder):
        (run,) = saved_runs(folder)
        saved = [
            Path(folder, "runs", run["id"], n) for n in ("personal.safetensors", "clients.csv")
        ]
        return [each.read_bytes() for each in saved], outcomes(folder)

    options |= {"backend": backend, "clients_per_round": 2, "eval_every": 1, "metric": "macro_f1"}
    bench(algorithm, rounds=2, out="resumed", **options)
    (resumed,) = bench(algorithm, rounds=4, out="resumed", **options).runs
    bench(algorithm, rounds=4, out="unbroken", **options)
    assert [each["after_round"] for each in resumed["stints"]] == [0, 2]
    assert files("resumed") == files("unbroken")


ERROR_RATE = """
import fedreg
from fedreg.protocol import Metric

@fedreg.register("error")
class ErrorRate(Metric):
    better = "lower"

    def compute(self, labels, predictions):
        return (predictions.argmax(axis=1) != labels).mean()
"""


def test_a_plugins_metric_drives_the_table_the_tuning_and_the_target(bench):
    Path("mine.py").write_text(ERROR_RATE)
    tune = {"client_lr": [0, 1], "finetune_epochs": [0, 1]}
    options = {"metric": "error", "target": 0.3, "rounds": 8, "eval_every": 1, "partition": "iid"}
    results = bench("fedavg", plugins="mine.py", tune=tune, **options)
    (run,) = results.runs
    assert (run["scores"], run["better"]) == (["error", "accuracy"], "lower")
    assert (run["tuning"]["chosen"]["client_lr"], len(run["tuning"]["trials"])) == (1, 4)
    assert run["score"] == approx(1 - run["metrics"]["accuracy"])
    assert run["reached"]["rounds"] == next(r["round"] for r in run["history"] if r["error"] <= 0.3)
    assert re.search(r"^algorithm +(back end|on) +error ", results.table(), re.M)


def test_each_metric_of_a_grid_has_its_own_table_and_its_own_bounds(bench):
    lines = list(
        csv.DictReader(io.StringIO(bench("fedavg", metric=["auroc", "loss"]).table("csv")))
    )
    assert [(each["metric"], each["difference"]) for each in lines] == [("auroc", ""), ("loss", "")]
    with pytest.raises(fedreg.InputError, match="auroc runs from 0 to 1"):
        bench("fedavg", metric="auroc", target=90)


def test_the_results_come_as_data_frames_and_in_a_notebook(bench):
    bench(["fedavg", "ditto"], mu=[0.5, 2], eval_every=1, baseline="fedavg")
    results = fedreg.load("fedreg-results")
    frame, history = results.to_pandas(), results.history()
    assert frame.algorithm.tolist() == ["fedavg", "ditto", "ditto"]
    np.testing.assert_array_equal(frame.mu, [np.nan, 0.5, 2])
    assert frame.accuracy.tolist() == [run["metrics"]["accuracy"] for run in results.runs]
    assert history[history.mu == 2].loss.tolist() == [r["loss"] for r in results.runs[2]["history"]]
    assert history["round"].tolist() == [1, 2] * 3
    assert '<td class="text">ditto mu=0.5</td>' in results._repr_html_()


def test_tensorboard_gets_each_evaluation_once_also_of_a_resumed_or_reused_run(cli, numpy_backend):
    def logged(*flags):
        command = "bench -a fedavg -b numpy --set model=linear --set eval_every=1 --out out --data"
        assert cli(*command.split(), small_npz(), *flags).returncode == 0
        (run,) = saved_runs("out")
        folders = list(Path("out").glob(f"tensorboard/test/*/{run['id']}"))
        events = [e for f in folders for e in EventAccumulator(str(f)).Reload().Scalars("loss")]
        assert [each.value for each in events] in ([], approx([r["loss"] for r in run["history"]]))
        return [each.step for each in events]

    assert logged("--rounds", 2) == []
    assert (
        logged("--rounds", 2, "--tensorboard") == logged("--rounds", 2, "--tensorboard") == [1, 2]
    )
    assert logged("--rounds", 3, "--tensorboard") == [1, 2, 3]
