"""Simulated time, uploads and downloads, in tables and figures."""

import csv
import re

import pytest

from fedreg.report.comparison import report_of
from fedreg.report.figures import drawings_of
from fedreg.report.formats import TEXT_FORMATS
from fedreg.results.scoring import scored
from tests.helpers import compiled
from tests.records import learning


def timed():
    run = learning(0.5, 0.8, 0.9, target=0.8, label="timed")
    run["counters"] |= {"num_late_clients": 5, "num_absent_clients": 5}
    for row in run["history"]:
        row["simulated_s"] = 123.4 * row["round"]
    return scored(run)


@pytest.fixture
def summaries():
    return report_of([learning(0.8, 0.9, target=0.8), timed()])


@pytest.mark.parametrize("format", ["text", "md", "latex"])
def test_every_format_has_each_cost_apart(summaries, format):
    text = TEXT_FORMATS[format](summaries)
    text = re.sub(r"[\s|]+", " ", compiled(text) if format == "latex" else text.replace("\\", ""))
    assert "1.0 kB 1.5 kB 3,702 cpu" in text
    assert "10 2.00 - 100 B 200 B 1/1" in text
    assert "20 4.00 2,468 200 B 400 B 1/1" in text
    assert "timed: 20.0% of the clients missed the deadline." in text


def test_the_csv_has_them_in_full(summaries):
    old, new = csv.DictReader(TEXT_FORMATS["csv"](summaries).splitlines())
    names = (
        "bytes_up_per_round bytes_down_per_round bytes_up_to_target bytes_down_to_target".split()
    )
    assert [float(old[name]) for name in names] == [1000, 1500, 100, 200]
    assert (old["simulated_s_to_target"], float(new["simulated_s_to_target"])) == ("", 2468)
    assert (float(new["bytes_per_round"]), float(new["simulated_s"])) == (2500, 3702)


@pytest.mark.slow
def test_a_figure_of_simulated_time_has_only_the_rows_with_a_clock(summaries):
    names = [each.name for each in drawings_of(summaries.comparisons[0], False)]
    assert names[:6] == ["rounds", "seconds", "simulated", "bytes", "uploads", "downloads"]
