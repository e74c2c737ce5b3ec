"""Methods by rows, and tasks or settings by columns."""

import csv
import io
import re

import pytest
from pytest import approx
from scipy import stats

from fedreg.errors import InputError
from fedreg.report import figures
from fedreg.report.comparison import View, report_of
from fedreg.report.formats import TEXT_FORMATS
from fedreg.report.formats.html import as_fragment
from fedreg.report.paper_table import holm
from tests.helpers import compiled
from tests.records import seeds

SCORES = {
    (0.1, "fedavg"): (0.50, 0.60, 0.70),
    (0.1, "mine"): (0.60, 0.71, 0.80),
    (0.1, "weak"): (0.52, 0.57, 0.73),
    (1.0, "fedavg"): (0.90, 0.91, 0.92),
    (1.0, "mine"): (0.83, 0.82, 0.86),
    (1.0, "weak"): (0.80, 0.90, 0.91),
}


def row(finals, algorithm="fedavg", task="digits", label=None, **given):
    runs = seeds(*finals, algorithm=algorithm, task=task, label=label, given=given)
    initial = runs[0]["history"][0] | {"round": 0, "rounds_s": 0, "bytes_up": 0, "bytes_down": 0}
    return [run | {"options": run["options"] | given, "initial": initial} for run in runs]


RUNS = [run for (alpha, name), finals in SCORES.items() for run in row(finals, name, alpha=alpha)]


def shown(runs, format="md", **view):
    return TEXT_FORMATS[format](report_of(runs, View(**view)))


def cells(runs, **view):
    lines = [line for line in shown(runs, **view).splitlines() if line.startswith("| ")]
    return [line[2:-2].split(" | ") for line in lines]


def test_a_varied_partition_gives_columns_with_deviations_the_best_and_stars():
    # At alpha=1, mine has p = 0.014, which Holm's correction doubles.
    assert cells(RUNS) == [
        ["method", "alpha=0.1", "alpha=1.0"],
        ["fedavg", "60.00 ± 10.00", "**91.00 ± 1.00**"],
        ["mine", r"**70.33 ± 10.02\***", r"83.67 ± 2.08\*"],
        ["weak", "60.67 ± 10.97", "87.00 ± 6.08"],
    ]
    for words in ("sample standard deviation over 3 seeds", "from fedavg at p", "Holm's"):
        assert words in shown(RUNS)
    assert cells(RUNS, spread="ci")[1][1] == "60.00 ± 24.84"  # 4.3027 * 10 / sqrt(3)
    assert "ms/round" in shown(RUNS, columns=["none"])
    partial = [run | {"missing": "most are."} for run in RUNS[:3] + RUNS[12:15]]
    assert cells(partial)[0] == cells(RUNS)[0]


def test_the_p_values_are_scipys_and_a_star_needs_the_corrected_one():
    lines = {each["method"]: each for each in csv.DictReader(io.StringIO(shown(RUNS, "csv")))}
    for (alpha, name), finals in SCORES.items():
        expected = stats.ttest_rel(finals, SCORES[alpha, "fedavg"]).pvalue
        found = lines[name][f"alpha={alpha} p"]
        assert found == "" if name == "fedavg" else float(found) == expected
    assert float(lines["mine"]["alpha=1.0 p_holm"]) == 2 * float(lines["mine"]["alpha=1.0 p"])
    assert holm([0.04, 0.01, 0.03, 0.6]) == approx([0.09, 0.04, 0.09, 0.6])
    crowd = [run for n in range(4) for run in row((0.9, 0.8 + n / 50, 0.95), f"m{n}", alpha=1.0)]
    assert cells(RUNS + crowd)[2][2] == "83.67 ± 2.08"


def test_every_format_marks_the_same_cell():
    assert "[70.33 ± 10.02]*" in shown(RUNS, "text")
    assert r"\textbf{70.33\,$\pm$\,10.02}\rlap{$^*$}" in shown(RUNS, "latex")
    assert '<b>70.33 ± 10.02</b><span class="star">' in as_fragment(report_of(RUNS))


def test_any_saved_figure_can_be_chosen_and_less_may_be_better():
    found = cells(RUNS, metrics=["loss", "round_ms"])
    assert (found[2][1], found[5][1]) == (r"**0.2967 ± 0.1002\***", "**2.0 ± 0.0**")
    one = cells(RUNS[:9], metrics=["accuracy", "loss"])
    assert one[0] == ["method", "accuracy (%)", "loss"]


def test_tasks_are_columns_even_if_a_setting_reaches_only_one():
    runs = row([0.5], task="a", hidden=8) + row([0.6], task="b") + row([0.7], "mine", task="b")
    assert cells(runs) == [
        ["method", "a", "b"],
        ["fedavg", "50.00", "60.00"],
        ["mine", "-", "**70.00**"],
    ]
    assert not report_of(row([0.5], task="a") + row([0.6], "gan", task="b")).is_wide


def test_a_method_without_the_option_stands_in_every_column_but_not_one_without_a_part():
    runs = row([0.5]) + row([0.6], "fedprox", mu=0.1) + row([0.7], "fedprox", mu=1)
    assert cells(runs, columns=["mu"])[1] == ["fedavg", "50.00", "50.00"]
    attacked = row([0.5]) + row([0.1], attack="noise")
    assert cells(attacked, columns=["attack"]) == [
        ["method", "attack=none", "attack=noise"],
        ["fedavg", "50.00", "10.00"],
    ]


def test_a_central_run_other_examples_and_a_lost_seed_are_told_apart():
    runs = row([0.5, 0.5]) + row([0.6, None], "shaky") + row([0.9, 0.9], mode="central")
    other = row([0.8, 0.8], "other")
    for run in other:
        run["data"] = run["data"] | {"source_sha256": "b"}
    found = [line[1] for line in cells([*runs, *other, *row([0.4, 0.4], "cut")[:1]], spread="sd")]
    assert [each.replace("\N{DAGGER}", "#") for each in found[1:]] == [
        "**50.00 ± 0.00 #1**",
        "35.00 ± 35.36 (1 diverged) #1",
        "90.00 ± 0.00 #1",
        "80.00 ± 0.00 #2",
        "40.00 (1 of 2) #1",
    ]


def test_the_best_is_never_the_row_with_the_easier_partition():
    dealt = [
        run | {"data": run["data"] | run["given"] | {"partition": "dirichlet"}} for run in RUNS
    ]
    best = [line[0] for line in cells(dealt, columns=["task"]) if line[1].startswith("**")]
    assert best == ["mine alpha=0.1", "fedavg alpha=1.0"]


def test_a_setting_that_most_rows_have_is_said_once():
    runs = [
        run
        for alpha in (0.1, 1.0)
        for name, epochs in (("a", 2), ("b", 2), ("c", 5))
        for run in row([0.5], name, alpha=alpha, epochs=epochs)
    ]
    assert [line[0] for line in cells(runs)[1:]] == ["a", "b", "c epochs=5"]
    assert "Unless said otherwise, a row has epochs=2." in shown(runs)


def test_names_are_short_and_the_notes_have_the_rest():
    long = {"client_lr_schedule": "warmup:10+cosine:200", "server_momentum": 0.9}
    runs = [
        run
        for alpha in (0.1, 1.0)
        for file in ("one", "two")
        for run in row([0.5], alpha=alpha, init=f"/a/long/path/{file}.npz", **long)
        + row([0.5], "mine", alpha=alpha)
    ]
    names = [line[0] for line in cells(runs)[1:]]
    assert names == ["fedavg init=one.npz", "mine", "fedavg init=two.npz"]
    assert "fedavg init=two.npz: fedavg, init=/a/long/path/two.npz, client_lr" in shown(runs)


def test_a_setting_that_only_one_of_a_methods_columns_has_is_told():
    runs = row([0.5], alpha=0.1, epochs=5, attack="noise") + row([0.6], alpha=1, epochs=1)
    warned = (
        "Warning: at alpha=0.1, unlike in other columns, fedavg ran with epochs=5, attack=noise."
    )
    assert warned in shown(runs, "latex")
    by_attack = row([0.5]) + row([0.1], attack="noise", attackers=0.3)
    assert "Warning" not in shown(by_attack, columns=["attack"])


def test_a_difference_without_spread_gets_no_star_and_no_column_gets_another_baseline():
    steady = row((0.5, 0.6)) + row((0.51, 0.61), "mine")
    assert cells(steady, spread="sd")[2] == ["mine", "**56.00 ± 7.07**"]
    assert [line[2] for line in cells(RUNS[:9] + RUNS[12:])[1:]] == [
        "-",
        "83.67 ± 2.08",
        "**87.00 ± 6.08**",
    ]
    assert "alike" not in shown(RUNS[:9] + RUNS[12:])


def test_no_row_is_lost_to_a_label_or_to_another_main_metric():
    twins = row([0.1], "p", mu=1) + row([0.2], "p", mu=2) + row([0.3], label="p mu=1")
    assert [line[0] for line in cells(twins, spread="sd")[1:]] == ["p mu=1", "p mu=2", "p mu=1 (2)"]
    by_loss = [run | {"scores": ["loss"]} for run in row([0.7], metric="loss")]
    found = cells(row([0.5]) + by_loss, metrics=["accuracy"])
    assert found == [["method", "metric=accuracy", "metric=loss"], ["fedavg", "50.00", "70.00"]]


def test_beside_personal_models_an_attacked_row_has_other_test_rows():
    (personal,), (attacked,) = row([0.5], "fedper"), row([0.9], attack="nan", attackers=0.3)
    personal["metrics"]["untrained_clients"], attacked["clients_file"] = 0, "clients.csv"
    attacked["counters"]["num_attacker_updates"] = 3
    assert "9 test rows, but for the attackers'" in shown([personal, attacked], spread="sd")


def test_a_large_table_with_awkward_names_compiles_and_loses_no_cell():
    runs = [
        run
        for n in range(60)
        for alpha in range(1, 8)
        for run in row((0.5, 0.7), label=f"[a_{n}]&$#", alpha=alpha)
    ]
    text = compiled(shown(runs, "latex"))
    assert len(re.findall(r"60\.00 ?± ?14\.14", text)) == 420


def drawn(runs, **view):
    (comparison,) = report_of(runs, View(**view)).comparisons
    return next(figures.leading(comparison, True))[2].axes


def test_a_panel_for_each_column_with_one_colour_for_a_method_and_one_central_line():
    central = [run for name in ("fedavg", "mine") for run in row([0.99], name, mode="central")]
    panels = drawn(RUNS[:9] + RUNS[12:] + central)
    assert [each.get_title() for each in panels] == ["alpha=0.1", "alpha=1.0"]
    first, second = ([line.get_color() for line in each.lines] for each in panels)
    assert (len(set(first)), first[-1], second) == (4, "black", first[1:])
    assert drawn(RUNS, algorithms=["weak"])[0].lines[0].get_color() == first[2]
    assert {line.get_xdata()[0] for line in panels[0].lines} == {0}
    assert [line.is_dashed() for line in panels[0].lines] == [False] * 3 + [True]


def test_an_ablation_has_the_means_by_value_and_a_level_line_for_the_baseline():
    runs = row([0.5]) + [r for mu in (1, 0.01, 0.1) for r in row([mu / 2], "fedprox", mu=mu)]
    (axes,) = drawn(runs, plot="mu")
    level, line = axes.lines[:2]
    assert (list(level.get_ydata()), axes.get_xscale()) == ([0.5, 0.5], "log")
    assert line.get_xydata().tolist() == [[0.01, 0.005], [0.1, 0.05], [1, 0.5]]


@pytest.mark.parametrize(
    ("view", "message"),
    [
        ({"columns": ["alpah"]}, "Did you mean 'alpha'"),
        ({"metrics": ["acuracy"]}, "Did you mean 'accuracy'"),
        ({"spread": "se"}, "Unknown spread"),
        ({"columns": ["none", "alpha"]}, "no other choice"),
        ({"algorithms": ["min"]}, "Did you mean 'mine'"),
    ],
)
def test_a_bad_choice_is_named(view, message):
    with pytest.raises(InputError, match=message):
        shown(RUNS, **view)
