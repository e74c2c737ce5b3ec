"""Samplers, and the rules around them."""

import itertools

import numpy as np
import pytest
from pytest import approx

import fedreg
from fedreg.engine.blame import Blame
from fedreg.protocol import Sampler
from fedreg.simulation.rounds.sampling import Sampling
from fedreg.streams import Streams
from fedreg_standard import samplers
from tests.toys import Quadratic, devices_file, holding, run, toy


def cohorts(sampler, sizes, count, rounds=2000, busy=()):
    sampling, streams = Sampling(sampler, Blame({}), np.array(sizes)), Streams(0)
    pools = (sampling.pool(streams, n, busy=np.array(busy, int)) for n in range(rounds))
    return [sampling.sample((), pool, count) for pool in pools]


@pytest.mark.parametrize("busy", [[], [0, 7, 8, 19]])
def test_fixed_cohorts_favour_no_idle_client(busy):
    chances = np.bincount(np.ravel(cohorts(samplers.Fixed(), [1] * 20, 4, busy=busy)), None, 20)
    assert np.delete(chances, busy) / 2000 == approx(4 / (20 - len(busy)), abs=0.04)
    assert not chances[busy].any()


def test_poisson_cohorts_have_the_binomial_mean_and_variance():
    sizes = np.array([*map(len, cohorts(samplers.Poisson(), [1] * 100, 20))])
    assert abs(sizes.mean() - 20) < 0.4
    assert abs(sizes.var() - 16) < 2


def test_by_size_draws_one_after_another_and_takes_an_empty_client_last():
    pairs = [tuple(each) for each in cohorts(samplers.BySize(), [1, 2, 7, 0], 2)]
    share = [0.1, 0.2, 0.7]
    for i, j in itertools.combinations(range(3), 2):
        expected = share[i] * share[j] * (1 / (1 - share[i]) + 1 / (1 - share[j]))
        assert pairs.count((i, j)) / 2000 == approx(expected, abs=0.03)
    assert all(3 not in pair for pair in pairs)
    assert cohorts(samplers.BySize(), [1, 0], 2, 1)[0].tolist() == [0, 1]


def choosing(backend, task, **options):
    options = {"client_update": "local-sgd", "client_lr": 1, "model": Quadratic()} | options
    return toy(backend, task, sampling="power-of-choice", **options)


def test_power_of_choice_trains_the_highest_loss_at_the_present_weights(quickest):
    task = holding(a=[1, 3], b=[-4], c=[5], broken=[np.nan])
    process = choosing(quickest, task, clients_per_round=1, candidates=4)
    state, weights = process.initialize(), []
    for _ in range(3):
        state, metrics = process.next(state)
        weights.append(float(state.weights["w"]))
    assert weights == [5, -4, 5]  # One step at the rate 1 ends at the client's own number.
    assert (metrics["bytes_down"], metrics["bytes_up"]) == (4 * 4, 4 + 4 * 4)
    assert state.counters["num_polled_clients"] == 12


def test_a_poll_takes_time_and_a_late_candidate_goes_last(quickest):
    task = holding(a=[1, 1], b=[2], c=[9])
    # At 32 bits a second, the model's 4 bytes or a loss take one second.
    devices = devices_file({"a": 3, "b": 2, "c": 20}, ",32e-6,32e-6")
    options = {"clients_per_round": 1, "candidates": 3, "devices": devices}
    state, metrics = run(choosing(quickest, task, **options))
    assert (float(state.weights["w"]), metrics["simulated_s"]) == (9, (1 + 20 + 1) + (20 + 1))
    state, metrics = run(choosing(quickest, task, deadline=10, **options))
    assert (float(state.weights["w"]), metrics["simulated_s"]) == (2, 10 + (2 + 1))
    assert metrics["bytes_up"] == 4 + 2 * 4


def test_a_client_is_polled_with_its_own_local_weights(quickest):
    task = holding(a=[5], b=[-4])
    process = choosing(quickest, task, clients_per_round=1, local="w", evaluation="personal")
    state, _ = run(process, 2)
    assert {id: float(own["w"]) for id, own in state.clients.items()} == {"a": 5, "b": -4}


def test_a_client_that_forgets_its_local_weights_cannot_be_polled(quickest):
    options = {"client_update": "reconstruction-client", "local": "w"}
    with pytest.raises(fedreg.InputError, match="doesn't keep its w"):
        run(choosing(quickest, holding(a=[5, 1]), **options))


def test_too_few_candidates_are_refused(quickest):
    with pytest.raises(fedreg.InputError, match="candidates=1 is fewer than the 2"):
        run(choosing(quickest, holding(a=[1], b=[2]), candidates=1))


class Recording(Sampler):
    def init(self, sizes):
        return {"x": np.zeros(len(sizes)), "seconds": np.zeros(len(sizes)), "absent": 0}

    def sample(self, state, pool, count):
        return pool.idle if pool.simulated_s == 0 else [np.nanargmax(state["x"])]

    def observe(self, state, feedback):
        state["x"][feedback.clients] = feedback.metrics["x"]
        state["seconds"][feedback.clients] = feedback.seconds
        return state | {"absent": state["absent"] + feedback.absent.sum()}


@pytest.mark.parametrize("execution", ["lanes", "vectorized"])
def test_a_sampler_hears_what_clients_report_before_the_next_is_planned(quickest, execution):
    task = holding(a=[1, 3], b=[np.nan], c=[7], d=[50])
    devices = devices_file({"a": 1, "b": 1, "c": 3, "d": 9})
    options = {"devices": devices, "deadline": 5, "execution": execution}
    process = toy(quickest, task, sampling=Recording(), **options)
    start = process.initialize()
    state, (_, second) = process.run(start, 2)
    np.testing.assert_equal(
        state.sampler, {"x": [2, np.nan, 7, 0], "seconds": [2, 1, 3, 0], "absent": 3}
    )
    assert (second["train_x"], second["simulated_s"]) == (7, 5 + 3)
    assert not start.sampler["x"].any()


@pytest.mark.parametrize(
    ("chosen", "cause"),
    [
        ([0, 0], "chosen twice"),
        ([-1], "from 0 to 2"),
        ([3], "from 0 to 2"),
        ([0.0], "found float64"),
        ([True, False, True], "found bool"),
        (1, "flat list"),
    ],
)
def test_a_bad_choice_names_the_sampler(chosen, cause):
    class Bad(Sampler):
        def sample(self, state, pool, count):
            return chosen

    with pytest.raises(fedreg.PartError, match=f"sampling failed in sample.*{cause}"):
        cohorts(Bad(), [1, 1, 1], 1)


def test_sampling_may_not_change_the_state(quickest):
    class Counting(Recording):
        def sample(self, state, pool, count):
            state["x"][0] += 1

    with pytest.raises(fedreg.PartError, match=r"Counting failed in sample.*read-only"):
        run(toy(quickest, holding(a=[1]), sampling=Counting()))
