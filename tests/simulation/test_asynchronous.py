"""Asynchronous rounds. Each client's delta is the mean of its numbers, unless a test says not."""

import gc
import pickle
import weakref
from math import sqrt

import numpy as np
import pytest
from pytest import approx

import fedreg
from fedreg.errors import NotOnBackend
from fedreg.protocol import (
    Buffer,
    CohortAggregator,
    CohortAttack,
    Combined,
)
from tests.toys import (
    EveryKind,
    Quadratic,
    SendMean,
    assert_close,
    holding,
    racing,
    random_task,
    run,
    toy,
)


def path(process, rounds):
    state, found = process.initialize(), []
    for _ in range(rounds):
        state, metrics = process.next(state)
        found.append(metrics | {"w": float(np.ravel(state.weights["w"])[0])})
    return {name: [each.get(name) for each in found] for name in found[-1]}


def test_arrivals_count_alike_and_a_tie_goes_by_client_order(quickest):
    found = path(racing(quickest, buffer_size=2), 4)
    # At 5, fast fills the third buffer, and slow opens the fourth.
    steps = [1, (10 / sqrt(2) + 1) / 2, 1, (10 / sqrt(3) + 1) / 2]
    assert found["w"] == approx(np.cumsum(steps).tolist())
    assert found["simulated_s"] == [2, 3, 5, 6]
    assert found["staleness"] == [0, 0.5, 0, 1]
    assert (found["bytes_down"], found["bytes_up"]) == ([12, 8, 8, 8], [8] * 4)


def test_fedasync_mixes_in_the_clients_model_and_not_its_delta(quickest):
    options = {"client_update": "local-sgd", "client_lr": 1, "model": Quadratic()}
    found = path(racing(quickest, buffer="fedasync-buffer", mixing_rate=0.5, **options), 4)
    w, expected = 0, []
    # One step at the rate 1 ends at the client's own number.
    for trained, staleness in ((1, 0), (1, 0), (10, 2), (1, 1)):
        share = 0.5 / sqrt(1 + staleness)
        expected.append(w := (1 - share) * w + share * trained)
    assert found["w"] == approx(expected)


class Counting(SendMean):
    """Sends how many rounds it has had."""

    def init(self, ctx, weights):
        return 0.0

    def begin(self, ctx, broadcast, state):
        return super().begin(ctx, broadcast, state), state

    def step(self, ctx, broadcast, carry, batch):
        return super().step(ctx, broadcast, carry[0], batch), carry[1]

    def end(self, ctx, broadcast, carry):
        output, rounds = super().end(ctx, broadcast, carry[0]), carry[1] + 1
        return output._replace(delta={"w": rounds + 0 * output.delta["w"]}, state=rounds)


@pytest.mark.parametrize("execution", ["lanes", "vectorized"])
def test_a_client_goes_on_from_its_state_which_shows_only_once_it_has_arrived(quickest, execution):
    options = {"client_update": Counting(), "execution": execution}
    process = racing(quickest, buffer=Buffer(buffer_size=5), **options)
    state, _ = run(process)
    assert float(state.weights["w"]) == approx((1 + 2 + 1 + 3 + 4) / 5)
    assert state.clients == {"fast": 4, "slow": 1}  # slow is at work again.
    state = pickle.loads(pickle.dumps(state))
    assert (
        process.next(state)[0].clients == process.next(state)[0].clients == {"fast": 7, "slow": 3}
    )


def test_a_client_that_starts_twice_from_the_same_weights_gets_other_batches(quickest):
    class First(CohortAggregator):
        def combine(self, ctx, state, cohort):
            rows = cohort.updates["w"]
            return Combined({"w": rows[0]}, metrics={"spread": ctx.xp.std(rows)})

    options = {"client_update": "local-sgd", "model": Quadratic(), "batch_size": 1, "steps": 1}
    process = toy(quickest, holding(a=range(50)), buffer=Buffer(), aggregator=First(), **options)
    assert run(process)[1]["aggregator_spread"] > 0.5


def test_a_stale_statistic_is_mixed_in_and_stays_positive(quickest):
    task = holding(**{f"c{n}": [0.0, 0.2] for n in range(8)})
    options = {"model": EveryKind(), "client_update": "local-sgd", "buffer_size": 1}
    process = toy(quickest, task, buffer="fedbuff-buffer", **options)
    # All 8 fetch a variance of 1 and find 0.01. Their deltas would add up to about -4.
    state, _ = run(process, 8)
    assert float(state.weights["variance"]) == approx(0.01, rel=1e-4)


def test_a_late_client_is_replaced_at_the_deadline_and_a_broken_one_is_dropped(quickest):
    state, metrics = run(racing(quickest, buffer_size=5, deadline=2))
    assert (float(state.weights["w"]), metrics["simulated_s"], metrics["absent"]) == (1, 5, 2)
    state, metrics = run(racing(quickest, holding(fast=[1], slow=[np.nan]), buffer_size=3))
    assert (float(state.weights["w"]), metrics["updates"], metrics["dropped"]) == (1, 2, 1)


@pytest.mark.parametrize("options", [{"deadline": 0.5}, {"client_dropout": 1}])
def test_a_round_in_which_nobody_answers_comes_to_an_end(quickest, options):
    state, metrics = run(racing(quickest, buffer_size=1, **options))
    assert (metrics["absent"], state.counters["num_empty_rounds"]) == (100, 1)


class Doubling(CohortAttack):
    def forge(self, ctx, honest, attackers):
        return {"w": 2 * honest.updates["w"][0]}


@pytest.mark.parametrize("rebases", [False, True])
def test_colluders_see_the_deltas_in_the_buffer(quickest, rebases):
    buffer = type("Plain", (Buffer,), {"rebases": rebases})(buffer_size=3)
    options = {"attack": Doubling(attackers=0.5), "buffer": buffer, "init": {"w": 100.0}}
    process = racing(quickest, **options)
    expected = {"fast": (20 + 20 + 10) / 3, "slow": (1 + 1 + 2) / 3}[process.attacker_ids[0]]
    assert float(run(process)[0].weights["w"]) == approx(100 + expected)


@pytest.mark.parametrize("options", [{"attack": "alie", "attackers": 0.5}, {"aggregator": "krum"}])
def test_a_buffer_of_one_skips_the_parts_that_need_several(quickest, options):
    with pytest.raises(NotOnBackend, match="one update"):
        racing(quickest, buffer_size=1, **options)


def test_without_devices_a_small_client_sends_no_more_than_a_large_one(quickest):
    options = {"model": Quadratic(), "buffer_size": 2, "clients_per_round": 2}
    process = fedreg.get("fedbuff", quickest, **options).build(holding(a=[1], b=[2] * 99))
    state, _ = process.run(process.initialize(), 5)
    assert state.counters["num_train_examples"] == 5 * (1 + 99)


@pytest.mark.slow
def test_only_the_updates_in_flight_are_kept(quickest):
    options = {"model": "linear", "clients_per_round": 4, "buffer_size": 2, "devices": "lognormal"}
    process = fedreg.get("fedbuff", quickest, **options).build(random_task([3] * 12))
    state, seen = process.initialize(), {}
    for _ in range(30):
        state, _ = process.next(state)
        for flight in state.in_flight:
            seen[flight.round, flight.key] = weakref.ref(flight.parcel.update["dense0/kernel"])
    del flight
    gc.collect()
    assert len(seen) > 20
    assert sum(each() is not None for each in seen.values()) == len(state.in_flight) == 3


def test_with_one_client_at_work_and_a_buffer_of_one_it_is_fedavg(quickest):
    options = {"model": "linear", "clients_per_round": 1, "compressor": "topk", "keep_share": 0.5}
    one, other = (
        run(fedreg.get(name, quickest, **options, **more).build(random_task([3, 5, 4])), 5)[0]
        for name, more in (("scaffold", {}), ("scaffold", {"buffer": Buffer(buffer_size=1)}))
    )
    assert_close(one.weights, other.weights, 1e-6)


def test_what_it_cannot_do_is_refused(quickest):
    with pytest.raises(fedreg.InputError, match="Set sampling=fixed"):
        racing(quickest, sampling="poisson")
    process = racing(quickest)
    with pytest.raises(fedreg.InputError, match="leave out client_ids"):
        process.next(process.initialize(), ["fast"])
