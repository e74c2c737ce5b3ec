import logging
import math

import pytest

import fedreg
from fedreg.protocol import Combined, Privacy, StreamingAggregator
from fedreg.simulation.privacy.accounting import Accountant
from fedreg_standard.samplers import Poisson
from tests.toys import holding, run, toy


@pytest.mark.parametrize(("kind", "epsilon"), [("rdp", 1.214), ("pld", 0.718)])
def test_poisson_sampling_gives_dp_accountings_figures(kind, epsilon):
    accountant = Accountant(Privacy(1, accountant=kind), 1000, 10, poisson=True)
    assert accountant.epsilon(100) == pytest.approx(epsilon, abs=1e-3)


def test_a_fixed_size_counts_twice_the_clip():
    fixed = Accountant(Privacy(4), 10, 10, poisson=False)
    assert fixed.epsilon(7) == pytest.approx(Accountant(Privacy(2), 10, 10, True).epsilon(7))
    assert Accountant(Privacy(4), 10, 9, poisson=False).epsilon(7) <= fixed.epsilon(7)
    assert fixed.describe()["neighbours"] == "replace-one"
    with pytest.raises(fedreg.InputError, match="sampling=poisson"):
        Accountant(Privacy(1, accountant="pld"), 10, 5, poisson=False)


@pytest.mark.parametrize("limit", [1.1, 1.2142, 5])
def test_the_last_round_is_the_last_within_the_limit(limit):
    accountant = Accountant(Privacy(1, max_epsilon=limit), 1000, 10, poisson=True)
    last = accountant.last_round()
    assert accountant.epsilon(last) <= limit < accountant.epsilon(last + 1)


@pytest.mark.parametrize("multiplier", [0, 0.1])
def test_a_limit_that_allows_no_round_is_refused(multiplier):
    with pytest.raises(fedreg.InputError, match="One round already"):
        Accountant(Privacy(multiplier, max_epsilon=1), 10, 5, True).last_round()


def test_accounting_logs_nothing(caplog):
    with caplog.at_level(logging.WARNING):
        assert math.isfinite(Accountant(Privacy(1), 31, 10, True).epsilon(200))
    assert caplog.text == ""


def test_a_process_accounts_chosen_cohorts_without_sampling_and_keeps_its_limit(quickest):
    task = holding(**{f"c{index}": [1] for index in range(20)})
    process = toy(quickest, task, aggregator="dp", clients_per_round=2, noise_seed=0)
    sampled, chosen = (process.next(process.initialize(), ids)[0] for ids in (None, ["c0"]))
    assert process.evaluate(sampled)["epsilon"] == Accountant(Privacy(1), 20, 2, True).epsilon(1)
    unsampled = Accountant(Privacy(1), 20, 20, True).epsilon(1)
    assert process.evaluate(chosen)["epsilon"] == pytest.approx(unsampled)

    limit = Accountant(Privacy(1), 20, 2, True).epsilon(3)
    process = toy(
        quickest, task, aggregator="dp", clients_per_round=2, noise_seed=0, max_epsilon=limit
    )
    state, _ = run(process, 3)
    with pytest.raises(fedreg.InputError, match="Round 4 would exceed"):
        process.next(state)
    with pytest.raises(fedreg.InputError, match="client_ids"):
        process.next(process.initialize(), ["c0"])


def private(backend, **options):
    task = holding(**{f"c{index}": [1] for index in range(20)})
    return toy(
        backend, task, **{"aggregator": "dp", "clients_per_round": 2, "noise_seed": 0} | options
    )


@pytest.mark.parametrize("aggregator", ["dp", "adaptive-dp"])
def test_a_target_takes_the_least_noise_and_ends_with_its_rounds(quickest, aggregator):
    process = private(quickest, aggregator=aggregator, target_epsilon=3, target_rounds=4)
    noise = process.options["noise_multiplier"]
    state, _ = run(process, 4)
    less = Accountant(Privacy(noise * 0.999), 20, 2, True).epsilon(4)
    assert process.evaluate(state)["epsilon"] <= 3 < less
    with pytest.raises(fedreg.InputError, match="Round 5 would exceed target_epsilon"):
        process.next(state)


class WithSigma(StreamingAggregator):
    """Its multiplier has another name, and is its result."""

    runs_when_empty = True
    sigma: float = 1.0

    def privacy(self):
        return Privacy(self.sigma, target_epsilon=3, target_rounds=4, noise_option="sigma")

    def finish(self, ctx, state, total, weight):
        return Combined({"w": 0 * total["w"] + self.sigma})


def test_a_target_sets_the_option_that_the_aggregator_names(quickest):
    fedreg.register("with-sigma", WithSigma)
    options = {"aggregator": "with-sigma", "sampling": "poisson"}
    process = private(quickest, **options)
    sigma = float(process.next(process.initialize())[0].weights["w"])
    spent, more = (Accountant(Privacy(sigma * x), 20, 2, True).epsilon(4) for x in (1.0001, 0.999))
    assert spent <= 3 < more
    assert process.options["sigma"] == pytest.approx(sigma)
    with pytest.raises(fedreg.InputError, match="target_epsilon chooses sigma"):
        private(quickest, sigma=2, **options)


class Anyone(Poisson):
    """It chooses in its own way, so it doesn't inherit the promise."""

    def sample(self, state, pool, count):
        return pool.draw(count)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"target_epsilon": 3}, "needs target_rounds"),
        ({"target_epsilon": 3, "noise_multiplier": 1}, "set only one"),
        ({"target_epsilon": 1e-9, "target_rounds": 10**6}, "No noise_multiplier up to"),
        ({"max_epsilon": 9, "sampling": Anyone()}, "No privacy budget can be kept"),
        ({"sampling": "by-size", "compressor": "sign"}, "if clients keep a state"),
    ],
)
def test_a_budget_or_a_guarantee_that_cannot_be_kept_is_refused(quickest, options, cause):
    with pytest.raises(fedreg.InputError, match=cause):
        private(quickest, **options)


def test_a_sampler_that_looks_at_data_gains_nothing_from_sampling(quickest):
    process = private(quickest, sampling="by-size", noise_multiplier=4)
    everyone = Accountant(Privacy(2), 20, 20, True).epsilon(1)
    assert process.evaluate(run(process)[0])["epsilon"] == pytest.approx(everyone)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"sampling": Anyone()}, "may let one client sway"),
        ({"buffer": "fedbuff-buffer", "sampling": "fixed"}, "share a buffer"),
        ({"attack": "alie"}, "attackers pass on"),
    ],
)
def test_what_voids_the_guarantee_shows_no_epsilon(quickest, options, cause):
    process = private(quickest, **options)
    with pytest.warns(UserWarning, match=cause):
        assert process.evaluate(run(process)[0])["epsilon"] == math.inf
