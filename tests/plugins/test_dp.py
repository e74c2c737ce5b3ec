import math
import types

import numpy as np
import pytest

import fedreg
from fedreg.protocol import Model
from fedreg_standard.aggregators.dp import COUNT, AdaptivePrivateMean
from tests.toys import EveryKind, SendMean, holding, run, toy


def test_updates_are_clipped_unweighted_and_divided_by_the_expected_cohort(quickest):
    task = holding(big=[-9], small=[0.5] * 7, zero=[0], broken=[np.nan])
    process = toy(quickest, task, aggregator="dp", clip=2, noise_multiplier=0)
    state, metrics = run(process)
    assert (float(state.weights["w"]), metrics["dropped"]) == ((-2 + 0.5 + 0) / 4, 1)
    assert process.options["sampling"] == "poisson"
    assert process.evaluate(state) == {"epsilon": math.inf}


class WithExtra(SendMean):
    def end(self, ctx, broadcast, carry):
        return super().end(ctx, broadcast, carry)._replace(extras={"more": 4.0})


def test_extras_count_toward_the_norm(quickest):
    options = {"aggregator": "dp", "clip": 1, "noise_multiplier": 0, "client_update": WithExtra()}
    state, _ = run(toy(quickest, holding(a=[3]), **options))
    assert float(state.weights["w"]) == pytest.approx(3 / 5)


class Wide(Model):
    def init(self, data, rng):
        return {"w": np.zeros(20_000)}


class SendZeros(SendMean):
    def end(self, ctx, broadcast, carry):
        return super().end(ctx, broadcast, carry)._replace(delta=broadcast.weights)


def test_an_empty_round_gets_fresh_noise_of_the_right_size(quickest):
    options = {"aggregator": "dp", "clip": 2, "noise_multiplier": 3, "clients_per_round": 2}
    task = holding(a=[0], b=[0], c=[0])
    process = toy(quickest, task, model=Wide(), client_update=SendZeros(), noise_seed=0, **options)
    first, _ = process.next(process.initialize(), [])
    second, _ = process.next(first, [])
    one, both = np.asarray(first.weights["w"]), np.asarray(second.weights["w"])
    assert (one.mean(), one.std()) == pytest.approx((0, 2 * 3 / 2), abs=0.06)
    assert both.std() == pytest.approx(3 * math.sqrt(2), abs=0.08)


def test_a_model_with_statistics_is_refused(quickest):
    with pytest.raises(fedreg.InputError, match="statistic"):
        fedreg.get("fedavg", quickest, model=EveryKind(), aggregator="dp").build(holding(a=[1, 2]))


@pytest.mark.parametrize(
    ("clients", "options", "of_count", "of_sum"),
    [
        (40, {}, 2, (1 - 1 / 16) ** -0.5),
        (4, {}, 1, (1 - 1 / 4) ** -0.5),  # A twentieth of the cohort would leave the sum nothing.
        (4, {"count_noise": 0.625}, 0.625, 1 / 0.6),
    ],
)
def test_adaptive_clipping_shares_the_noise_between_count_and_sum(
    quickest, clients, options, of_count, of_sum
):
    task = holding(**{f"c{n}": [0] for n in range(clients)})
    parts = {"model": Wide(), "client_update": SendZeros(), "aggregator": "adaptive-dp"}
    process = toy(quickest, task, clip=2, clip_rate=1, noise_seed=0, **parts, **options)
    state, metrics = process.next(process.initialize(), [])
    assert np.std(np.asarray(state.weights["w"])) == pytest.approx(2 * of_sum / clients, rel=0.015)
    drawn = process._simulation.driver.plan_ahead(1).plan.noise["fedreg/unclipped"]
    assert metrics["aggregator_clip"] == 2
    moved = 2 * math.exp(-np.clip(of_count * drawn / clients, -0.5, 0.5))
    assert float(state.aggregator["clip"]) == pytest.approx(moved, rel=1e-5)


def test_a_count_that_would_spend_the_whole_budget_is_refused(quickest):
    with pytest.raises(fedreg.InputError, match="above half of noise_multiplier=1"):
        toy(quickest, holding(a=[1]), aggregator="adaptive-dp", count_noise=0.5)


@pytest.mark.parametrize(("votes", "share"), [(2, 0.9), (50, 1), (-50, 0)])
def test_the_adaptive_count_is_of_the_expected_answers_and_stays_a_share(votes, share):
    ctx = types.SimpleNamespace(xp=np, noise={}, cohort_size=10, expected_answers=5)
    aggregator = AdaptivePrivateMean(noise_multiplier=0, quantile=0.9, clip_rate=1)
    moved = aggregator.finish(ctx, {"clip": 1.0}, {COUNT: np.float32(votes)}, 1).state["clip"]
    assert moved == pytest.approx(np.exp(0.9 - share))
