"""Scores, targets and paired differences, against hand arithmetic."""

import csv
import io

import pytest

from fedreg.report.comparison import report_of
from fedreg.report.formats.csv import as_csv
from fedreg.report.formats.text import as_text
from tests.records import learning, seeds


def lines(runs):
    return list(csv.DictReader(io.StringIO(as_csv(report_of(runs)))))


@pytest.mark.parametrize(
    ("rule", "better", "score", "heading"),
    [
        ("last", "higher", 0.7, "accuracy  "),
        ("last:2", "higher", 0.8, "accuracy (last:2)"),
        ("best", "higher", 0.9, "accuracy (best)"),
        ("best", "lower", 0.2, "accuracy (best)"),
    ],
)
def test_the_score_follows_its_rule_and_says_which(rule, better, score, heading):
    run = learning(0.2, 0.9, 0.7, score=rule, better=better)
    (line,) = lines([run])
    assert [run["score"], float(line["score"]), 1 - float(line["second"])] == pytest.approx(
        [score] * 3
    )
    assert run["metrics"]["accuracy"] == 0.7
    assert heading in as_text(report_of([run]))


def test_too_few_evaluations_for_a_mean_are_warned_of():
    assert "there are 2 evaluation(s)" in as_text(report_of([learning(0.1, 0.2, score="last:5")]))


def test_a_target_is_met_at_the_first_evaluation_and_a_miss_is_a_miss():
    quick = learning(0.8, 0.5, 0.9, target=0.8, seeds=2)
    slow, never = (learning(0.1, 0.7, last, target=0.8, seeds=2, seed=1) for last in (0.85, 0.79))
    (line,) = lines([quick, slow])
    assert [float(line[f"{c}_to_target"]) for c in ("rounds", "seconds", "bytes")] == [20, 4, 600]
    (line,) = lines([quick, never])
    assert (line["reached"], line["rounds_to_target"]) == ("1", "")
    assert "miss miss miss 1/2" in " ".join(as_text(report_of([quick, never])).split())
    assert learning(0.9, 0.3, target=0.5, better="lower")["reached"]["rounds"] == 20


def test_the_difference_is_paired_by_seed():
    # A seed that diverged has 0.1, and counts.
    first, other = lines(seeds(0.5, None) + seeds(0.6, 0.3, algorithm="mine"))
    assert (first["difference"], other["baseline"], other["pairs"]) == ("", "fedavg", "2")
    # The differences 0.1 and 0.2 have the standard error 0.05, and t is 12.706.
    found = float(other["difference"]), float(other["difference_ci95"])
    assert found == pytest.approx((0.15, 0.6353), abs=1e-4)


@pytest.mark.parametrize(("baseline", "signs"), [(None, "  ++"), ("median", "--  ")])
def test_each_row_has_the_baseline_of_its_own_conditions(baseline, signs):
    runs = []
    for rule, gain in (("mean", 0), ("median", 0.125)):
        for attack, score in (("none", 0.75), ("nan", 0.25)):
            given = {"aggregator": rule, "attack": attack}
            runs += seeds(score + gain, aggregator=rule, given=given, baseline=baseline)
    expected = [{" ": "", "+": "0.125", "-": "-0.125"}[sign] for sign in signs]
    assert [line["difference"] for line in lines(runs)] == expected


def test_rows_on_other_test_data_are_not_paired():
    other = seeds(0.5, 0.6, algorithm="mine")
    for run in other:
        run["data"]["source_sha256"] = "b" * 64
    assert [line["difference"] for line in lines(seeds(0.1, 0.2) + other)] == ["", ""]


def test_a_study_that_was_cut_off_shows_its_missing_seeds():
    text = as_text(report_of(seeds(0.5, 0.6, 0.7)[:2]))
    assert "2/3" in text
    assert "lacks 1 seed(s)" in text


def test_tuning_that_is_unequal_or_ends_at_an_edge_is_noted():
    trials = [{"setting": {"client_lr": n}, "score": n / 10, "ok": 1} for n in (1, 2, 3)]
    tuned = seeds(0.5, tuning={"backend": "jax", "chosen": {"client_lr": 3}, "trials": trials})
    fewer = seeds(0.5, algorithm="other", tuning=tuned[0]["tuning"] | {"trials": trials[1:]})
    text = " ".join(as_text(report_of(tuned + fewer + seeds(0.4, algorithm="mine"))).split())
    for expected in (
        "fedavg (tuned) jax client_lr=3 0.3000 3",
        "not all tuned",
        "edge of its grid",
    ):
        assert expected in text


def test_a_row_that_is_nobodys_baseline_is_compared_too():
    runs = seeds(0.5) + seeds(0.75, algorithm="mine") + seeds(0.25, given={"epochs": 2})
    assert [line["difference"] for line in lines(runs)] == ["", "0.25", "-0.25"]


def test_two_losses_never_share_a_column():
    usual, focal = seeds(0.5), seeds(0.75, algorithm="mine", own_loss="Focal")
    (summary,) = report_of(usual + focal).summaries
    found = [[row.group.metric(name).mean for name in summary.metrics] for row in summary.rows]
    assert summary.metrics == ["accuracy", "loss", "loss of Focal"]
    assert found == [[0.5, 0.5, None], [0.75, None, 0.25]]
    assert report_of(focal).summaries[0].metrics == ["accuracy", "loss"]


def test_rows_with_unequal_numbers_of_updates_show_them():
    (few,) = seeds(0.5, algorithm="mine")
    few["counters"] = few["counters"] | {"num_updates": 2}
    assert "updates" not in as_text(report_of(seeds(0.5) + seeds(0.6, algorithm="mine")))
    assert "updates" in as_text(report_of([*seeds(0.5), few]))
