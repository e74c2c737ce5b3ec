"""Compressors. A row's last value travels as an extra."""

from dataclasses import replace

import numpy as np
import pytest
from pytest import approx

import fedreg
from fedreg.protocol import Compressor
from tests.toys import (
    EveryKind,
    aggregate_of,
    assert_close,
    holding,
    random_task,
    rated,
    ratings_task,
    run,
    sending,
    toy,
)


def sent(process, cohorts):
    """Return the aggregate of each of some rounds."""
    state, found = process.initialize(), []
    for cohort in cohorts:
        found.append(aggregate_of(process, cohort, state))
        state, _ = process.next(state, cohort)
    return found


def test_topk_counts_a_value_and_an_index_for_its_share_rounded_up(quickest):
    process = sending(quickest, np.ones((5, 83)), compressor="topk", keep_share=0.2)
    assert run(process)[1]["bytes_up"] == 5 * 17 * 8


def test_the_error_waits_while_a_client_is_absent(quickest):
    process = sending(quickest, [[3, -2, 1.5], [0, 0, 7]], compressor="topk", keep_share=0.3)
    assert sent(process, [[0], [1], [0], [0]]) == [[3, 0, 0], [0, 0, 7], [0, -4, 0], [6, 0, 0]]


def test_without_error_feedback_nothing_is_kept_and_no_nan_is_hidden(quickest):
    rows = [[3, -2, 1.5], [9, np.nan, 0]]
    process = sending(quickest, rows, compressor="topk", keep_share=0.3, error_feedback=False)
    assert sent(process, [[0, 1]] * 2) == [[3, 0, 0]] * 2
    state, metrics = run(process)
    assert (state.clients, metrics["dropped"]) == ({}, 1)


def test_sign_sends_each_tensors_signs_and_mean_magnitude(quickest):
    process = sending(quickest, [[3, -6, 0, -5]], compressor="sign")
    # The error is then (0, -3, -3), so the second update is (3, -9, -3).
    assert sent(process, [[0]] * 2) == [[3, -3, 3, -5], [5, -5, -5, -5]]
    assert run(process)[1]["bytes_up"] == 2 * (1 + 4)


def test_quantize_has_no_bias_and_draws_anew_for_each_client_and_round(quickest):
    process = sending(quickest, [[0, 0.25, 1, 7]] * 200, compressor="quantize", bits=1)
    first, second = sent(process, [None] * 2)
    assert first == approx([0, 0.25, 1, 7], abs=0.08)
    assert first != second
    assert run(process)[1]["bytes_up"] == 200 * 2 * (1 + 8)


def test_dp_clips_after_compression(quickest):
    options = {"aggregator": "dp", "clip": 2, "noise_multiplier": 0}
    process = sending(quickest, [[4, 3, 0]], compressor="topk", keep_share=0.3, **options)
    assert aggregate_of(process) == [2, 0, 0]


def test_a_cohort_aggregator_gets_compressed_updates(quickest):
    rows = [[1, 2, 0], [3, 5, 0], [9, 4, 0]]
    process = sending(quickest, rows, compressor="topk", keep_share=0.3, aggregator="median")
    assert aggregate_of(process) == [0, 2, 0]


def test_statistics_are_sent_whole(quickest):
    options = {"model": EveryKind(), "client_update": "local-sgd", "compressor": "topk"}
    state, metrics = run(toy(quickest, holding(a=[1, 2]), **options))
    assert (float(state.weights["variance"]), int(state.weights["batches"])) == (0.25, 1)
    assert metrics["bytes_up"] == 8 + 2 * 4


class Delayed(Compressor):
    """Sends the update of its last round."""

    def init(self, ctx, update):
        return update

    def compress(self, ctx, state, update):
        return state, update

    def upload_bytes(self, ctx, update):
        return 1


def test_a_compressor_keeps_a_state_for_each_client(quickest):
    process = sending(quickest, [[1, 2], [3, 4]], compressor=Delayed())
    assert sent(process, [[0], [1], [0]]) == [[0, 0], [0, 0], [1, 2]]


RATINGS = ratings_task(rated(np.arange(24) % 3, np.arange(24) % 7, np.arange(24) % 5))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("scaffold", {}),
        ("ditto", {}),
        ("local-only", {}),
        ("reconstruction", {"model": "mf", "batch_size": 2}),
    ],
)
def test_keeping_everything_changes_no_algorithm(quickest, name, options):
    task = RATINGS if name == "reconstruction" else random_task([3, 5, 4])
    options = {"model": "linear", "clients_per_round": 2} | options
    plain, compressed = (
        fedreg.get(name, quickest, **options, **more).build(task)
        for more in ({}, {"compressor": "topk", "keep_share": 1})
    )
    (one, _), (other, _) = run(plain, 3), run(compressed, 3)
    assert_close(other.weights, one.weights, 1e-6)
    assert compressed.evaluate(other) == approx(plain.evaluate(one), abs=1e-5)
    assert compressed.notes == plain.notes


def test_a_wrong_result_names_the_compressor(quickest):
    class Forgets(Delayed):
        def compress(self, ctx, state, update):
            return update

    with pytest.raises(fedreg.PartError, match=r"Forgets failed in compress.*\(update, state\)"):
        sending(quickest, [[1, 2]], compressor=Forgets())


def test_quantize_rounds_to_the_neighbouring_levels_without_bias(quickest):
    row = [-1, 5, *[0.5] * 500, *[4.5] * 500, 0.3]
    process = sending(quickest, [row], compressor="quantize", bits=2)
    start = process.initialize()
    rounds = np.array([aggregate_of(process, state=replace(start, round=r)) for r in range(20)])
    assert (rounds[:, [0, 1, -1]] == np.float32([-1, 5, 0.3])).all()
    low, high = rounds[:, 2:502], rounds[:, 502:1002]
    assert (set(low.flat), set(high.flat)) == ({-1, 1}, {3, 5})
    # Each mean is of 10,000 values whose deviation is 0.87, so 0.03 is over three of its own.
    assert (low.mean(), high.mean()) == approx((0.5, 4.5), abs=0.03)
    assert (rounds[0] != rounds[1]).any()


def test_quantize_is_a_weighted_mean_and_counts_its_true_bytes(quickest):
    process = sending(quickest, [[0, 7, 1, 4], [2, 2, 2, 8]], [3, 1], compressor="quantize", bits=3)
    assert aggregate_of(process) == approx([0.5, 5.75, 1.25, 5])
    # Nine bits and three bits, each filled up to bytes, and each with two floats for its range.
    assert run(process)[1]["bytes_up"] == 2 * ((2 + 8) + (1 + 8))
