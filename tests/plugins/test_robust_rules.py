"""The rules on whole updates. The values for ROWS are those of ByzFL, geom-median and Flower."""

import numpy as np
import pytest
from pytest import approx

import fedreg
from fedreg.protocol import CohortAggregator, Combined
from tests.toys import aggregate_of, run, sending

ROWS = [(1, 2), (2, 1), (0, 0), (3, 3), (1.5, -1), (-2, 4), (50, -40)]
SIZES = [9, 1, 1, 1, 1, 1, 1]


def weiszfeld(rows):
    point = rows.mean(axis=0)
    for _ in range(3000):
        point = np.average(rows, 0, 1 / np.maximum(np.linalg.norm(rows - point, axis=1), 1e-14))
    return point


def test_the_geometric_median(quickest):
    process = sending(quickest, ROWS, SIZES, aggregator="geometric-median")
    assert aggregate_of(process) == approx([1.692678, 1.033366], abs=1e-5)
    assert aggregate_of(process, [3]) == [3, 3]


@pytest.mark.parametrize("scale", [1, 1e6, 1e15])
def test_the_geometric_median_converges_however_far_the_attackers_are(quickest, scale):
    rows = np.random.default_rng(0).normal(size=(11, 6))
    rows[:5] = scale * (rows[:5] + 3)
    found = aggregate_of(sending(quickest, rows, aggregator="geometric-median"))
    assert found == approx(weiszfeld(rows), abs=2e-4)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([[1, 1]] * 3, [1, 1]),
        ([[1, 1]] * 3 + [[5, 0], [0, 7]], [1, 1]),
        ([[0, 0], [1, 0], [1, 0.1], [1, -0.1], [-3, 0]], [1 - 0.1 / np.sqrt(3), 0]),
        ([[1e-4, 0], [1, 0], [1, 0.1], [1, -0.1], [-3, 0]], [1 - 0.1 / np.sqrt(3), 0]),
        ([[0, 0], [1, 0], [2, 0], [3e38, -3e38]], [1, 0]),
    ],
    ids=["all alike", "a majority", "the mean is an update", "or near one", "overflow"],
)
def test_the_geometric_median_at_an_update(quickest, rows, expected):
    found = aggregate_of(sending(quickest, rows, aggregator="geometric-median"))
    assert found == approx(expected, abs=1e-4)


def test_centered_clip_keeps_its_centre(quickest):
    process = sending(quickest, ROWS, SIZES, aggregator="centered-clip", clip=2)
    assert aggregate_of(process) == approx([0.894972, 0.519566], abs=1e-5)
    assert aggregate_of(process, state=run(process)[0]) == approx([1.248955, 0.764041], abs=1e-5)


def test_bulyan(quickest):
    process = sending(quickest, ROWS, SIZES, aggregator="bulyan", f=1)
    assert aggregate_of(process) == approx([1.5, 1.0])
    assert aggregate_of(process, [0, 1, 2]) == approx([1, 1])  # Too few to withstand anyone.


def test_bulyan_equals_a_plain_loop(quickest):
    rows, f = np.random.default_rng(0).normal(size=(16, 9)), 3
    left, winners = list(rows), []
    while len(left) > 2 * f:
        distances = np.sort(np.square(np.array(left)[:, None] - left).sum(axis=2))
        winners.append(left.pop(distances[:, 1 : len(left) - f - 1].sum(axis=1).argmin()))
    order = np.argsort(np.abs(winners - np.median(winners, axis=0)), axis=0)
    expected = np.take_along_axis(np.array(winners), order[: 16 - 4 * f], 0).mean(axis=0)
    assert aggregate_of(sending(quickest, rows, aggregator="bulyan")) == approx(expected, abs=1e-6)


def test_bulyan_refuses_too_small_a_cohort(quickest):
    with pytest.raises(fedreg.InputError, match=r"4f \+ 3 clients a round, which is 11"):
        sending(quickest, ROWS, aggregator="bulyan", f=2)


class Rows(CohortAggregator):
    def combine(self, ctx, state, cohort):
        w, tail = cohort.updates["w"], cohort.updates["extras/tail"]
        metrics = {f"{n}{axis}": v for n in range(7) for axis, v in enumerate((w[n, 0], tail[n]))}
        return Combined({"w": w[0], "extras/tail": tail[0]}, metrics=metrics)


def test_nnm_comes_before_any_rule_on_the_whole_cohort(quickest):
    _, metrics = run(sending(quickest, ROWS, SIZES, aggregator=Rows(), mixing="nnm", f=1))
    mixed = [metrics[f"aggregator_{n}{axis}"] for n in range(7) for axis in (0, 1)]
    assert mixed == approx([0.916667, 1.5] * 6 + [9.583333, -5.833333], abs=1e-5)


def test_nnm_takes_the_rules_f_and_is_no_option_of_the_mean(quickest):
    options = sending(quickest, ROWS, aggregator="krum", mixing="nnm", f=2).options
    assert (options["f"], options["mixing.f"]) == (2, 2)
    with pytest.raises(fedreg.InputError, match=r"only if the aggregator is one of: median, "):
        fedreg.get("fedavg", quickest, mixing="nnm")
