"""The robust and the compressing aggregators. A row's last value travels as an extra."""

import numpy as np
import pytest
from pytest import approx

import fedreg
from fedreg.errors import NotOnBackend
from tests.toys import aggregate_of, sending

HUGE = 3e38


def test_median_is_by_coordinate_unweighted_and_blind_to_bad_updates(quickest):
    rows = [[1, 40], [2, 10], [9, 20], [HUGE, -HUGE], [np.nan, 0]]
    process = sending(quickest, rows, [50, 1, 1, 1, 1], aggregator="median")
    assert aggregate_of(process, [0, 1, 2]) == [2, 20]
    assert aggregate_of(process) == [5.5, 15]
    assert aggregate_of(process, [1, 4]) == [2, 10]


def test_trimmed_mean_cuts_the_floor_of_its_share_from_each_end(quickest):
    rows = [[1, 0], [2, 60], [3, 30], [7, -9], [100, 3]]
    process = sending(quickest, rows, [9, 1, 1, 1, 1], aggregator="trimmed-mean")
    assert aggregate_of(process) == approx([4, 11])
    assert aggregate_of(process, [0, 1, 2, 3]) == approx([3.25, 20.25])
    assert process.notes == []


def test_trimmed_mean_counts_in_decimals_and_is_skipped_if_it_cuts_nothing(quickest):
    assert (
        fedreg.get("fedavg", quickest, aggregator="trimmed-mean", trim=0.29).aggregator.cut(100)
        == 29
    )
    with pytest.raises(NotOnBackend, match="cuts nothing from 4"):
        sending(quickest, [[0, 0]] * 4, aggregator="trimmed-mean")


# With f = 1, the squared distances to the two nearest add up to 1 + 9, 1 + 4, 4 + 9, 20 + 29, more.
POINTS = np.array([[0, 0], [1, 0], [3, 0], [5, 4], [-50, 50]])


@pytest.mark.parametrize("offset", [0, 30_000])
def test_krum_picks_the_update_nearest_to_its_neighbours(quickest, offset):
    process = sending(quickest, POINTS + offset, [1, 1, 9, 1, 1], aggregator="krum")
    assert aggregate_of(process) == [1 + offset, offset]


def test_multi_krum_averages_the_best_and_takes_any_cohort(quickest):
    process = sending(quickest, [*POINTS[:4], [HUGE, -HUGE]], aggregator="krum", keep=3)
    assert aggregate_of(process) == approx([4 / 3, 0])
    assert aggregate_of(process, [2, 3]) == [4, 2]
    assert aggregate_of(process, [3]) == [5, 4]


def test_krums_f_sets_the_neighbours_and_a_tie_goes_to_the_first(quickest):
    rows = [[0, 0], [2, 0], [4, 0], [20, 0], [21, 0]]
    assert aggregate_of(sending(quickest, rows, aggregator="krum")) == [2, 0]
    process = sending(quickest, rows, aggregator="krum", f=2)
    assert aggregate_of(process) == [20, 0]
    assert "more than 2f + 2" in process.notes[0]


@pytest.mark.parametrize("options", [{"f": 3}, {"keep": 6}])
def test_krum_refuses_what_the_cohort_is_too_small_for(quickest, options):
    with pytest.raises(fedreg.InputError, match="which is 6, but has 5"):
        sending(quickest, POINTS, aggregator="krum", **options)


def test_clip_scales_whole_updates_and_keeps_their_weights(quickest):
    process = sending(quickest, [[30, 40], [0, 1], [0, 0]], [1, 2, 1], aggregator="clip", clip=5)
    assert aggregate_of(process) == approx([3 / 4, 6 / 4])
