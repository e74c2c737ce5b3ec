import pytest
from rich.cells import cell_len

from fedreg.report.comparison import report_of
from fedreg.report.formats import text
from tests.records import record


def as_text(runs, *width):
    return text.as_text(report_of(runs), *width)


def row_of(runs):
    return as_text(runs).splitlines()[3].split()


def test_a_row_has_the_score_the_times_the_bytes_and_the_device():
    assert " ".join(row_of([record()])) == (
        "fedavg jax 0.9000 0.2500 2.0 1.0 1.0 kB 1.5 kB cpu 1/1"
    )


def test_seeds_give_a_mean_and_students_interval():
    runs = [
        record(seed=seed, seeds=3, metrics={"accuracy": a})
        for seed, a in enumerate([0.8, 0.9, 1.0])
    ]
    assert row_of(runs)[2:4] == ["0.9000", "±0.2484"]  # 4.3027 * 0.1 / sqrt(3)


def test_a_seed_that_went_wrong_counts_and_without_a_score_leaves_no_mean():
    bad = record(
        seed=2, status="diverged", error="Too fast.", metrics={"accuracy": 0.1, "loss": None}
    )
    runs = [record(seeds=3), record(seed=1), bad]
    assert (row_of(runs)[2], row_of(runs)[-1]) == ("0.6333", "2/3")
    assert "seed 2, diverged: Too fast." in as_text(runs)
    assert row_of([*runs[:2], bad | {"metrics": {"accuracy": None}}])[2] == "diverged"
    assert row_of([*runs[:2], bad | {"status": "failed", "metrics": {}}])[2] == "failed"


def test_a_lower_precision_is_shown_once_whoever_set_it():
    def lowered(**changes):
        return record(options=record()["options"] | {"precision": "tf32"}, **changes)

    skipped = {"backend": "tf", "status": "skipped", "error": "It has no such thing."}
    given = {"given": {"precision": "tf32"}}
    assert as_text([lowered(**given), lowered(**given | skipped)]).count("precision=tf32") == 1
    assert "flars [precision=tf32]" in as_text([record(), lowered(algorithm="flars")])
    assert "precision" not in as_text([record()])


def test_a_missing_score_is_not_zero():
    assert row_of([record(metrics={})])[2:4] == ["-", "-"]


def test_dropped_updates_are_shown_even_if_the_run_is_ok():
    counters = record()["counters"] | {"num_dropped_updates": 4}
    assert "dropped 4 updates" in as_text([record(counters=counters)])


def test_names_stay_text():
    name = "=[b]a_&<b>:smile:"
    assert as_text([record(algorithm=name, task=name)]).count(name) == 2


def test_wide_characters_keep_the_columns_aligned():
    runs = [
        record(algorithm=name) for name in ("fedavg", "連合学習", "e\N{COMBINING ACUTE ACCENT}")
    ]
    rows = as_text(runs).splitlines()[3:6]
    assert len({cell_len(row.partition("0.9000")[0]) for row in rows}) == 1


@pytest.mark.parametrize("width", [100, 80, 60])
def test_long_labels_go_below_and_no_figure_is_cut(width):
    slow = {"round_ms": 123456.7, "compile_s": 100.0, "contended": False}
    settings = [{"client_momentum": each, "init": each * "a" * 60} for each in (0, 1)]
    runs = [
        record(seed=s, seeds=10, given=given, timing=slow) for given in settings for s in range(10)
    ]
    text = as_text(runs, width)
    assert max(map(len, text.splitlines())) <= max(width, 80)
    assert text.count("0.9000 ±0.0000") == text.count("123,456.7") == 2
    assert "#" not in text
    assert f"client_momentum=1, init={'a' * 60}." in " ".join(text.split())


def test_what_all_rows_share_is_in_the_heading_and_the_rest_in_their_labels():
    other = record(algorithm="other", given={"aggregator": "mean", "other.limit": 2})
    other["options"]["model"] = "linear"
    lines = as_text([record(given={"aggregator": "mean"}), other], 200).splitlines()
    assert lines[0] == "digits: 5 clients (IID), 2 a round, 10 rounds, 9 test rows, aggregator=mean"
    labels = [line.partition("  ")[0] for line in lines[3:5]]
    assert labels == ["fedavg [mlp]", "other limit=2 [linear]"]


@pytest.mark.parametrize(
    ("epsilon", "shown", "note"),
    [(1.211, "1.22", "delta 1e-05"), (43.8, "43.80", "too large"), (None, "inf", "no privacy")],
)
def test_epsilon_is_rounded_up_and_explained(epsilon, shown, note):
    privacy = {"delta": 1e-5, "accountant": "rdp", "neighbours": "replace-one", "max_epsilon": None}
    private = record(privacy=privacy, metrics={"accuracy": 0.5, "loss": 1, "epsilon": epsilon})
    assert row_of([private])[4] == shown
    assert note in as_text([private])


def test_rows_and_clients_that_are_not_scored_or_do_not_train_are_counted():
    run = record(metrics={"scored_examples": 4, "scored_clients": 1})
    run["data"]["test_clients"], run["counters"]["num_empty_updates"] = 3, 15
    text = as_text([run], 200)
    for expected in ("4 of the 9 rows", "2 of the 3 held-out clients", "15 empty updates"):
        assert expected in text


def test_a_large_delta_and_another_sampler_are_shown():
    privacy = {"delta": 0.2, "accountant": "rdp", "neighbours": "", "max_epsilon": None}
    private = record(
        aggregator="dp", given={"aggregator": "dp"}, privacy=privacy, metrics={"epsilon": 1}
    )
    private["options"]["sampling"] = "poisson"
    text = as_text([record(), private], 200)
    assert "fedavg dp [about 2 a round]" in text
    assert "protects nobody" in text


def test_a_table_that_mixes_weighted_and_unweighted_rules_says_so():
    median = record(aggregator="median", weighted=False, given={"aggregator": "median"})
    mine = record(aggregator="mine", weighted=None, given={"aggregator": "mine"})
    assert "nweighted" not in as_text([record(), record(algorithm="flars")]) + as_text([median])
    expected = "Weighted by client: mean. Unweighted: median. Not declared: mine."
    assert expected in as_text([record(), median, mine], 200)


def test_a_note_that_algorithms_share_stands_once():
    text = as_text([record(algorithm=name, notes=["Mind this."]) for name in ("fedavg", "flars")])
    assert text.count("Mind this.") == text.splitlines().count("Mind this.") == 1
