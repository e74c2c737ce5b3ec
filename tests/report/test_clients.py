"""Each client's figures in the report."""

import csv
import html
import io
import json
from pathlib import Path

import pytest

from fedreg.report.comparison import report_of
from fedreg.report.formats import TEXT_FORMATS
from fedreg.report.formats.html import as_fragment
from fedreg.report.formats.text import as_text
from fedreg.results import clients_file
from tests.data.reading import write
from tests.helpers import compiled
from tests.records import learning


def run_with(algorithm, seed, scores, partition="own", size=5, **changes):
    figures = {
        id: {"train_examples": 7, "test_examples": size, "accuracy": each}
        for id, each in scores.items()
    }
    id = f"{algorithm}-{seed}"
    write(f"runs/{id}/clients.csv", clients_file.dump(figures))
    run = learning(0.5, 0.6, algorithm=algorithm, seed=seed, seeds=2, id=id, home=".", **changes)
    run["data"] |= {"partition": partition, "test_clients": len(scores)}
    return run


def text_of(runs, format="text"):
    return " ".join(TEXT_FORMATS[format](report_of(runs)).split())


def hospitals(first="north"):
    return [
        run_with("fedavg", 0, {first: 0.5, "south": 0.8, "west": None}),
        run_with("fedavg", 1, {first: 0.7, "south": 0.8, "west": None}),
        run_with("ditto", 0, {first: 0.9, "south": 0.7, "west": None}),
        run_with("ditto", 1, {first: 0.9, "south": 0.5, "west": None}),
    ]


def test_few_clients_are_named_and_an_undefined_score_is_no_zero():
    text = text_of(hospitals())
    assert "north (5) south (5) west (5)" in text
    assert "fedavg jax 0.6000 0.8000 - ditto jax 0.9000 0.6000 -" in text
    assert "ditto jax +0.3000 -0.2000 -" in text
    assert "accuracy is undefined for 1 of the 3 clients" in text


@pytest.mark.parametrize(
    ("better", "expected"), [("higher", "3 1 1 -0.4000"), ("lower", "1 1 3 +0.3000")]
)
def test_dealt_clients_are_counted_by_who_gained_and_who_lost(better, expected):
    rows = {"fedavg": [0.5] * 5, "ditto": [0.6, 0.7, 0.8, 0.5, 0.1]}
    runs = [
        run_with(a, 0, dict(zip("01234", v, strict=True)), "iid", better=better)
        for a, v in rows.items()
    ]
    assert f"ditto jax fedavg {expected}" in text_of(runs)
    line = list(csv.DictReader(io.StringIO(TEXT_FORMATS["csv"](report_of(runs)))))[1]
    assert [float(line[f"clients_{each}"]) for each in ("gained", "lost")] == [
        int(expected[0]),
        int(expected[4]),
    ]


def test_clients_of_another_deal_are_not_paired():
    runs = [run_with(a, 0, {"0": 0.5, "1": 0.6}, "iid", size) for a, size in (("a", 5), ("b", 6))]
    assert "gained" not in text_of(runs)


def test_a_lost_or_damaged_file_leaves_the_other_tables():
    runs = hospitals()
    Path("runs/ditto-0/clients.csv").unlink()
    write("runs/ditto-1/clients.csv", b"client\n\xff")
    assert "Each client against" not in text_of(runs)
    assert "fedavg jax 0.6000 0.8000 -" in text_of(runs)


def test_clients_that_never_trained_get_a_warning():
    runs = hospitals()
    for run, count in zip(runs[2:], (0, 2), strict=True):
        run["metrics"]["untrained_clients"] = count
    assert "Warning: ditto: 0 to 2 of the 3 scored clients never trained" in text_of(runs)


def test_a_clients_name_stays_text():
    name = "=<b>$x_1&\x1b|"
    runs = hospitals(name)
    assert Path("runs/ditto-0/clients.csv").read_text().splitlines()[1].startswith("'=<b>")
    assert "=<b>$x_1&\\x1b| (5)" in text_of(runs)
    assert html.escape("=<b>$x_1&") in as_fragment(report_of(runs))
    assert "0.9000" in compiled(TEXT_FORMATS["latex"](report_of(runs)))


@pytest.mark.parametrize("name", ["", "University Hospital "])
def test_twelve_clients_fit_a_latex_page(name):
    scores = {f"{n}{name}": (50 + n) / 100 for n in range(12)}
    runs = [run_with(algorithm, 0, scores) for algorithm in ("fedavg", "a-long-name-" * 3)]
    text = compiled(TEXT_FORMATS["latex"](report_of(runs)))
    assert all(f"{score:.4f}" in text for score in scores.values())
    assert text.count("+0.0000") == 12 + 1  # With the paired difference.


@pytest.mark.parametrize("width", [80, 100, 140])
@pytest.mark.parametrize("label", ["ditto", "a-long-name-" * 2])
def test_twelve_clients_fit_a_terminal(label, width):
    scores = {f"Hospital {n}": (50 + n) / 100 for n in range(12)}
    text = as_text(report_of([run_with(each, 0, scores) for each in ("fedavg", label)]), width)
    assert max(map(len, text.splitlines())) <= width
    assert all(text.count(f"{id} (5)") == 2 for id in scores)  # Its score, and its gain.
    assert text.count("+0.0000") == 12 + 1  # With the paired difference.


@pytest.mark.slow
@pytest.mark.parametrize("partition", ["own", "iid"])
def test_the_page_draws_the_clients_their_gains_and_the_partition(cli, partition):
    runs = [run | {"data": run["data"] | {"partition": partition}} for run in hospitals("$a^{")]
    spread = {"clients": 2, "ids": ["$a^{", "b"], "sizes": [3, 1], "groups": ["x", "y"]}
    write("runs/fedavg-0/partition.json", json.dumps(spread | {"counts": [[1, 2], [1, 0]]}))
    environment = runs[0]["machine"] | {"command": "", "study": None, "started": "", "plugins": []}
    for run in runs:
        run["options"]["mode"] = "federated"
    stored = {"format": 1, "environment": environment, "planned": 4, "runs": runs, "trials": []}
    write("results.json", json.dumps(stored))
    assert cli("report", ".").returncode == 0
    drawn = {
        path.stem.removeprefix("digits-"): path.read_text()
        for path in Path("figures").glob("*.svg")
    }
    assert drawn.keys() >= {"clients", "gains", "loss", "partition"}
    assert "difference from fedavg" in drawn["gains"]
    assert ("<!-- south -->" in drawn["clients"]) == (partition == "own")
