"""What the reader is warned of, in every format."""

import csv
import html
import io
import re
import unicodedata
import xml.etree.ElementTree
from pathlib import Path

import pytest

from fedreg.report.comparison import report_of
from fedreg.report.formats import TEXT_FORMATS
from fedreg.report.formats import html as page
from fedreg.results.files import SavedResults
from fedreg.results.merging import merged
from tests.helpers import compiled
from tests.records import MACHINE, learning, record, seeds

FORMATS = [*TEXT_FORMATS, "html"]
PRIVACY = {"delta": 1e-5, "accountant": "rdp", "neighbours": "replace-one", "max_epsilon": None}
ESCAPES = "a\x1b[2J\x07\x00\x7f\x9b\N{RIGHT-TO-LEFT OVERRIDE}\udcffz"
DAGGER = "\N{DAGGER}"


def report(runs, format, missing=0):
    environment = MACHINE | {"started": "", "command": ESCAPES, "study": ESCAPES, "plugins": []}
    folders = {"": SavedResults(Path(), environment, runs, len(runs) + missing)}
    if format != "html":
        return TEXT_FORMATS[format](report_of(merged(folders)))
    return page.write_page(folders, Path()).read_bytes().decode()


@pytest.fixture
def read(monkeypatch):
    """Return a report's words, without its format's escapes and without drawing its figures."""
    monkeypatch.setattr("fedreg.report.figures.drawings_of", lambda *_: [])

    def words(runs, format="text", missing=0):
        text = html.unescape(report(runs, format, missing)).replace(r"$\dagger$", DAGGER)
        return " ".join(re.sub(r"[\\{}]", "", text).split())

    return words


def lines(runs):
    return list(csv.DictReader(io.StringIO(report(runs, "csv"))))


def changed(run, **fields):
    """Return a record with some fields replaced, or added to if they are dicts."""
    return run | {
        k: (run.get(k) or {}) | v if isinstance(v, dict) else v for k, v in fields.items()
    }


WARNINGS = {
    "odd: attackers=0.2 of 2 is no client.": {
        "notes": ["Warning: attackers=0.2 of 2 is no client."]
    },
    "odd: a column is an id.": {"data": {"notes": ["Warning: a column is an id."]}},
    "odd: score=last:5, but there are 1": {"scoring": {"score": "last:5"}},
    "odd [up to 10 rounds] stopped after round 4: the next would exceed max_epsilon=3.": {
        "privacy": PRIVACY | {"max_epsilon": 3},
        "metrics": {"epsilon": 2.9},
        "rounds": 4,
    },
    "odd: an epsilon above 10": {"privacy": PRIVACY, "metrics": {"epsilon": 11}},
    "odd: all clients' rows went into a (do b); c (do d), so there is no epsilon": {
        "privacy": PRIVACY,
        "metrics": {"epsilon": 1},
        "pooled": ["a (do b)", "c (do d)"],
    },
    "odd: no noise is added": {"privacy": PRIVACY, "metrics": {"epsilon": None}},
    "odd: a delta of one over": {"privacy": PRIVACY | {"delta": 0.2}, "metrics": {"epsilon": 1}},
    "odd: 2 of the 3 held-out clients": {
        "data": {"test_clients": 3},
        "metrics": {"scored_examples": 4, "scored_clients": 1},
    },
    "odd: the accuracy doesn't beat baseline_accuracy": {"metrics": {"baseline_accuracy": 0.5}},
    "odd on jax lacks 1 seed(s)": {"seeds": 2},
    "odd on jax, seed 0, dropped 4 updates": {"counters": {"num_dropped_updates": 4}},
}


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_has_every_warning_and_names_its_rows(read, format):
    for expected, fields in WARNINGS.items():
        runs = [learning(0.5), changed(learning(0.5, algorithm="odd"), **fields)]
        text = read(runs, format).replace("textquotesingle", "'")
        assert text.count(f"Warning: {expected}") == 1, text
        if format == "csv":
            assert [expected in line["warnings"] for line in lines(runs)] == [False, True]


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_says_that_a_study_was_cut_off(read, format):
    assert "Warning: the study was cut off and lacks 3 run(s)" in read([record()], format, 3)


def test_an_older_record_with_an_epsilon_gets_a_note_and_no_warning():
    old = record(privacy=PRIVACY, metrics={"accuracy": 0.9, "epsilon": 1})
    (before,), (after,) = lines([old]), lines([old | {"pooled": []}])
    assert "don't record whether the clients' rows were scaled" in before["notes"]
    assert "scaled" not in after["notes"]
    assert before["warnings"] == after["warnings"] == ""
    assert lines([record(pooled=["a (do b)"])])[0]["warnings"] == ""


def test_a_warning_names_the_setting_and_where_it_must_the_back_end(read):
    def runs(*shaky):
        return [
            record(given={"trim": trim}, backend=on, notes=["Warning: x."] * ((trim, on) in shaky))
            for trim in (1, 2)
            for on in ("jax", "tf")
        ]

    assert "Warning: fedavg trim=2: x." in read(runs((2, "jax"), (2, "tf")))
    expected = "Warning: fedavg trim=1, fedavg trim=2 on tf: x."
    assert expected in read(runs((1, "jax"), (1, "tf"), (2, "tf")))


def test_a_warning_on_all_the_rows_that_ran_has_no_prefix(read):
    runs = [record(algorithm=name, notes=["Warning: x."]) for name in "ab"]
    assert "Warning: x." in read([*runs, record(algorithm="c", status="skipped", data={})])


def test_latex_prints_more_warnings_than_a_page_holds():
    metrics = {"accuracy": 0.5, "loss": 0.01234, "baseline_accuracy": 0.1, "epsilon": 43.21}
    notes = [f"Warning: number {n} is odd." for n in range(100)]
    runs = seeds(0.5, 0.5, metrics=metrics, privacy=PRIVACY, notes=notes)
    runs += seeds(0.5, 0.5, algorithm="reconstruction", given={"local": "dense0/bias"})
    runs[-2]["data"]["source_sha256"] = runs[-1]["data"]["source_sha256"] = "b"
    text = compiled(report(runs, "latex"))
    assert re.findall(r"number (\d+) is odd", text) == [str(n) for n in range(100)]
    assert f"{DAGGER}2" in text


@pytest.mark.parametrize("format", FORMATS)
def test_the_constants_accuracy_stands_beside_the_models(read, format):
    run = record(metrics={"accuracy": 0.9, "loss": 0.25, "baseline_accuracy": 0.625})
    text = read([run], format)
    assert "Warning" not in text
    if format == "csv":
        assert [lines([run])[0][name] for name in ("second", "baseline_accuracy")] == [
            "0.25",
            "0.625",
        ]
    else:
        assert re.search(r"accuracy.*baseline_accuracy.*loss.*0\.9000.*0\.6250.*0\.2500", text)
        assert "baseline_accuracy" not in read([record()], format)  # As release 1 saved it.


@pytest.mark.parametrize(
    ("scores", "metrics", "is_warned"),
    [
        (["accuracy"], {"accuracy": 0.95, "baseline_accuracy": 0.95}, True),
        (["accuracy"], {"accuracy": 0.4, "baseline_accuracy": 0.95}, True),
        (["accuracy"], {"accuracy": 0.951, "baseline_accuracy": 0.95}, False),
        (["rmse", "baseline_rmse"], {"rmse": 2.1, "baseline_rmse": 2}, True),
        (["rmse", "baseline_rmse"], {"rmse": 1.9, "baseline_rmse": 2, "accuracy": 0}, False),
    ],
)
def test_a_model_that_doesnt_beat_a_constant_is_warned_of(read, scores, metrics, is_warned):
    text = read([record(scores=scores, metrics=metrics)])
    assert (f"Warning: the {scores[0]} doesn't beat baseline_{scores[0]}" in text) == is_warned


@pytest.mark.parametrize("format", FORMATS)
def test_a_loss_that_blows_up_names_the_learning_rates(read, format):
    run = changed(record(scores=["rmse"]), options={"client_lr": 0.5, "server_lr": 1})
    for rmse in (701, None):
        text = read([changed(run, metrics={"rmse": rmse, "baseline_rmse": 70})], format)
        assert re.search("diverged: It has blown up.*diverged at client_lr=0.5 and server", text)
        assert "more rounds" not in text
    diverged = changed(run, status="diverged", error="The final loss is inf.")
    assert "fedavg diverged at client_lr=0.5 and server_lr=1." in read([diverged], format)
    assert "client_lr" not in read(
        [changed(diverged, counters={"num_attacker_updates": 1})], format
    )


def half(checksum=7, **options):
    """Return the changes that make a run one that scored 4 of its 9 test rows."""
    metrics = {"scored_examples": 4, "scored_clients": 2}
    metrics |= {"scored_checksum": checksum} if checksum else {}
    return {"metrics": metrics, "data": {"test_clients": 2}, "options": options}


def two_rows(one, other):
    first, second = seeds(0.5, 0.5), seeds(0.75, 0.75, algorithm="mine")
    return [changed(run, **one) for run in first] + [changed(run, **other) for run in second]


@pytest.mark.parametrize(
    ("one", "other", "are_alike"),
    [
        ({}, half(), False),
        (half(7), half(8), False),
        ({}, {"metrics": {"scored_checksum": 7}}, False),
        ({}, {"data": {"source_sha256": "b" * 64}}, False),
        (half(None, eval_batch_size=1), half(None, eval_batch_size=2), False),
        (half(None), half(7), True),
        (half(recon_lr=1), half(recon_lr=2), True),
        ({}, {"data": {"partition": "own"}, "options": {"evaluation": "mine"}}, True),
    ],
)
def test_rows_are_paired_only_if_scored_on_the_same_examples(one, other, are_alike):
    found = [(line["mark"], line["difference"]) for line in lines(two_rows(one, other))]
    apart = [(f"{DAGGER}1", ""), (f"{DAGGER}2", "")]
    assert found == ([("", ""), ("", "0.25")] if are_alike else apart)


@pytest.mark.parametrize("format", FORMATS)
def test_rows_that_were_scored_on_different_examples_are_marked(read, format):
    text = read(two_rows({}, half()), format)
    assert f"Warning: fedavg: {DAGGER}1 marks a score on 9 test rows." in text
    assert f"Warning: mine: {DAGGER}2 marks a score on 4 of the 9 test rows." in text
    assert (f"mine {DAGGER}2" in text) == (format != "csv")
    assert "Paired" not in text


def test_an_older_record_does_not_join_rows_whose_checksums_differ():
    older = [changed(run, **half(None)) for run in seeds(0.5, 0.5, algorithm="old")]
    found = lines([*two_rows(half(7), half(8)), *older])
    assert len({line["mark"] for line in found}) == 3


def test_a_named_baseline_is_not_paired_across_examples_and_a_failed_row_has_no_mark():
    runs = [changed(run, scoring={"baseline": "fedavg"}) for run in two_rows({}, half())]
    assert [line["baseline"] for line in lines(runs)] == ["fedavg", ""]
    failed = record(algorithm="other", status="failed", error="No.", metrics={})
    assert [line["mark"] for line in lines([*two_rows(half(), half()), failed])] == [""] * 3


def awkward_runs():
    tuning = {"backend": "jax", "chosen": {"x": ESCAPES}, "trials": []}
    common = {"task": ESCAPES, "backend": ESCAPES, "notes": [f"Warning: {ESCAPES}\r\tend"]}
    common |= {"scores": ["accuracy", ESCAPES], "device": ESCAPES, "tuning": tuning}
    return [
        learning(0.5, label=ESCAPES, given={"data": ESCAPES}, **common),
        learning(0.5, status="failed", error=f"{ESCAPES}\r\n{ESCAPES}", **common),
    ]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.usefixtures("read")
def test_no_format_passes_a_control_character_on(format):
    text = report(awkward_runs(), format)
    assert {each for each in text if unicodedata.category(each) in ("Cc", "Cf", "Cs")} == {"\n"}
    assert "x1b" in text


@pytest.mark.slow
def test_a_figure_spells_a_control_character_out():
    report(awkward_runs(), "html")
    figures = list(Path("figures").glob("*.svg"))
    assert len(figures) == 7
    for figure in figures:
        xml.etree.ElementTree.parse(figure)
        assert r"a\x1b[2J" in figure.read_text()
