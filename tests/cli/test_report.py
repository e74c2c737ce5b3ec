import copy
import csv
import html
import io
import json
import re
import shutil
import xml.etree.ElementTree
from pathlib import Path

import pytest

from fedreg.results import files
from tests.helpers import ROOT, compiled
from tests.records import MACHINE, seeds

NAMES = ["a_b & <b>c</b>", "=1+1", "_[x]|*y* $\\z^2$ 5% #~{}", "Žé \N{GREEK SMALL LETTER MU} 字"]
ENVIRONMENT = MACHINE | {"started": "", "command": "fedreg <b>", "study": "<b>", "plugins": []}


def save(folder, runs):
    Path(folder).mkdir()
    saved = files.SavedResults(Path(folder), ENVIRONMENT, runs, len(runs))
    Path(folder, "results.json").write_text(files.dump(saved))


@pytest.fixture
def awkward():
    """Rows with awkward names, in each of which one of three seeds diverged."""
    rows = (seeds(0.5, None, 0.7, label=name, task="../<b>", target=0.6) for name in NAMES)
    save("out", [run for row in rows for run in row])


@pytest.mark.parametrize("format", ["text", "md", "latex"])
def test_each_format_shows_n_and_the_failure(cli, awkward, format):
    text = cli("report", "out", "--format", format).stdout
    assert len(re.findall(r"0\.4333 .* 2/3", text)) == len(NAMES)
    assert text.count("seed 1, diverged: Too fast.") == len(NAMES)


def test_names_stay_text_in_csv_and_markdown(cli, awkward):
    rows = list(csv.DictReader(io.StringIO(cli("report", "out", "--format", "csv").stdout)))
    assert [row["label"] for row in rows] == [NAMES[0], "'=1+1", *NAMES[2:]]
    assert {(r["n"], r["seeds"], r["failures"]) for r in rows} == {
        ("3", "3", "Seed 1 diverged: Too fast.")
    }
    markdown = pytest.importorskip("markdown_it").MarkdownIt().enable("table")
    rendered = markdown.render(cli("report", "out", "--format", "md").stdout)
    assert all(f">{html.escape(name)}</td>" in rendered for name in NAMES)


def test_names_stay_text_in_latex(cli, awkward):
    text = compiled(cli("report", "out", "--format", "latex").stdout)
    for expected in ("& <b>c</b>", "=1+1", "[x]|*y* $\\z", "5% #", "[U+5B57]"):
        assert expected in text


@pytest.mark.slow
def test_the_page_holds_all_that_it_shows_and_names_stay_text(cli, awkward):
    assert cli("report", "out").stdout == "Report: out/report.html\n"
    page = Path("out/report.html").read_text()
    assert all(f">{html.escape(name)}</td>" in page for name in NAMES)
    assert "<b>c" not in page
    assert page.count("<pre>Too fast.</pre>") == len(NAMES)
    assert "<pre>fedreg &lt;b&gt;</pre>" in page
    assert {link[:5] for link in re.findall(r'(?:src|href)="([^#"][^"]*)', page)} == {"data:"}
    figures = sorted(Path("out/figures").iterdir())
    assert [file.name.rpartition("-")[2] for file in figures[::2]] == [
        f"{name}.pdf" for name in "bytes downloads loss rounds seconds speed uploads".split()
    ]
    xml.etree.ElementTree.parse(figures[1])
    assert "<!-- _[x]|*y* $" in figures[1].read_text()


def test_a_picture_outside_the_folder_is_not_embedded(cli):
    Path("secret.png").write_text("secret")
    save("out", seeds(None, picture="../secret.png", history=[]))
    assert cli("report", "out").returncode == 0
    assert "image/png" not in Path("out/report.html").read_text()


def test_merged_folders_say_where_they_differ_and_a_copy_counts_once(cli):
    runs = seeds(0.5, 0.7)
    other = copy.deepcopy(runs)
    for run in other:
        run["data"]["source_sha256"], run["stints"][0]["processor"] = "b" * 64, "Q"
    for name, own in (("one", runs), ("copy", runs[:1]), ("two", other)):
        save(name, own)
    same = cli("report", "copy", "one", "--format", "text").stdout
    assert (same.count("fedavg"), "2/2" in same, "Warning" in same) == (1, True, False)
    text = " ".join(cli("report", "one", "two/results.json", "--format", "text").stdout.split())
    assert "fedavg [from one]" in text
    assert "one has aaaaaaaa; two/results.json has bbbbbbbb" in text
    assert "processor: P (one); Q (two/results.json)" in text


def test_no_format_loses_a_note_and_csv_gives_it_to_its_own_row(cli):
    notes = ["Warning: it is shaky.", "It is plain."]
    save("out", [*seeds(0.5), *seeds(0.6, algorithm="other", notes=notes)])
    cli("report", "out")
    texts = [cli("report", "out", "--format", each).stdout for each in ("text", "md", "latex")]
    for text in (*texts, Path("out/report.html").read_text()):
        assert (text.count("other: it is shaky."), text.count("other: It is plain.")) == (1, 1)
    rows = csv.DictReader(io.StringIO(cli("report", "out", "--format", "csv").stdout))
    assert [(row["warnings"], row["notes"]) for row in rows] == [
        ("", ""),
        ("Warning: other: it is shaky.", "other: It is plain."),
    ]


def test_a_damaged_record_is_named_by_its_field(cli):
    shutil.copytree(ROOT / "tests/release1/folder", "old")
    stored = json.loads(Path("old/results.json").read_text())
    stored["runs"][1]["timing"]["round_ms"] = "fast"
    Path("old/results.json").write_text(json.dumps(stored))
    done = cli("report", "old", "--format", "text")
    assert (done.returncode, "runs[1].timing.round_ms can't be 'fast'" in done.stderr) == (2, True)


def test_saved_results_can_be_scored_another_way(cli):
    save("out", seeds(0.5))
    text = cli(*"report out --format text --set score=last:2 --set target=0.5".split()).stdout
    assert "0.3000" in text
    assert "0.5 20 4.00 200 B 400 B 1/1" in " ".join(text.split())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent", "Can't read absent"),
        (".", "Can't read results.json"),
        ("new", "needs a newer fedreg"),
        ("broken", "are damaged"),
        ("out --format tex", "Did you mean"),
        ("out --out table.doc", ".doc is no format's suffix"),
        ("out --set target=90", "accuracy runs from 0 to 1"),
        ("out --set rounds=3", "only score, target, baseline"),
        ("out --set baseline=fedav", "Did you mean 'fedavg'"),
    ],
)
def test_bad_input_gets_a_message(cli, arguments, message):
    save("out", seeds(0.5))
    save("broken", [{"seed": 0}])
    save("new", [])
    Path("new/results.json").write_text('{"format": 2}')
    done = cli("report", *arguments.split())
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr
