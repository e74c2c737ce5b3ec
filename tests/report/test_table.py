from fedreg.report.table import as_text


def record(**changes):
    counters = dict.fromkeys(["num_dropped_updates", "num_rejected_rounds", "num_empty_rounds"], 0)
    return {
        "algorithm": "fedavg",
        "backend": "jax",
        "task": "digits",
        "seed": 0,
        "device": "cpu",
        "status": "ok",
        "error": None,
        "options": {"clients_per_round": 2, "rounds": 10, "model": "mlp"},
        "grid": {},
        "data": {"partition": "iid", "clients": 5, "test_examples": 9, "notes": []},
        "rounds": 10,
        "score": "accuracy",
        "metrics": {"accuracy": 0.9, "loss": 0.25},
        "counters": counters | {"bytes_up": 10_000, "bytes_down": 15_000},
        "timing": {"round_ms": 2.0, "compile_s": 1.0},
    } | changes


def row_of(runs):
    return as_text(runs).splitlines()[3].split()


def test_a_row_has_the_score_the_times_the_bytes_and_the_device():
    assert " ".join(row_of([record()])) == "fedavg jax 0.9000 0.2500 2.0 1.0 2.5 kB cpu 1/1"


def test_seeds_give_a_mean_and_students_interval():
    runs = [record(seed=seed, metrics={"accuracy": a}) for seed, a in enumerate([0.8, 0.9, 1.0])]
    assert row_of(runs)[2:4] == ["0.9000", "±0.2484"]  # 4.3027 * 0.1 / sqrt(3)


def test_a_seed_that_went_wrong_stays_in_the_count_and_out_of_the_mean():
    bad = record(
        seed=2, status="diverged", error="Too fast.", metrics={"accuracy": 0.1, "loss": None}
    )
    runs = [record(), record(seed=1), bad]
    assert (row_of(runs)[2], row_of(runs)[-1]) == ("0.9000", "2/3")
    assert "seed 2, diverged: Too fast." in as_text(runs)
    assert row_of([bad])[2] == "diverged"


def test_a_missing_score_is_not_zero():
    assert row_of([record(metrics={})])[2:4] == ["-", "-"]


def test_dropped_updates_are_shown_even_if_the_run_is_ok():
    counters = record()["counters"] | {"num_dropped_updates": 4}
    assert "dropped 4 updates" in as_text([record(counters=counters)])


def test_names_stay_text():
    name = "=[b]a_&<b>:smile:"
    assert as_text([record(algorithm=name, task=name)]).count(name) == 2


def test_long_labels_wrap_within_100_columns_and_no_figure_is_cut():
    grid = {"client_momentum": 0.9, "clients_per_round": 100, "init": "a" * 80}
    slow = {"round_ms": 123456.7, "compile_s": 100.0}
    text = as_text([record(seed=seed, grid=grid, timing=slow) for seed in range(10)])
    assert max(map(len, text.splitlines())) <= 100
    assert "…" not in text
    assert "0.9000 ±0.0000" in text
    assert "123,456.7" in text
