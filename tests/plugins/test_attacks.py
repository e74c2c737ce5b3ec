from dataclasses import replace

import numpy as np
import pytest
from pytest import approx

import fedreg
from fedreg.errors import NotOnBackend
from fedreg.protocol import Attack
from tests.toys import (
    aggregate_of,
    assert_close,
    examples,
    rated,
    ratings_task,
    run,
    sending,
    task_of,
)


def attacked(backend, honest, bad, **options):
    """Build a process whose attackers would send `bad`, and whose other clients send `honest`."""
    options["attackers"] = len(bad) / (len(honest) + len(bad))
    attackers = sending(backend, [*honest, *bad], **options).attacker_ids
    honest, bad = list(honest), list(bad)
    count = len(honest) + len(bad)
    rows = [(bad if str(client) in attackers else honest).pop() for client in range(count)]
    return sending(backend, rows, **options)


def test_sign_flip_changes_the_attackers_whole_update_and_no_other(quickest):
    process = attacked(quickest, [[1, 2]] * 3, [[4, 1]], attack="sign-flip", attack_scale=10)
    assert aggregate_of(process) == approx([(3 - 40) / 4, (6 - 10) / 4])
    assert run(process, 3)[0].counters["num_attacker_updates"] == 3


def test_an_aggregator_gets_the_update_after_the_attack(quickest):
    options = {"attack": "sign-flip", "attack_scale": 100, "aggregator": "clip", "clip": 5}
    assert aggregate_of(attacked(quickest, [[1, 0]], [[0.3, 0.4]], **options)) == approx([-1, -2])


def test_nan_is_dropped_and_counted(quickest):
    process = attacked(quickest, [[1, 2], [3, 4]], [[9, 9]], attack="nan")
    assert aggregate_of(process) == [2, 3]
    assert run(process)[1]["dropped"] == 1


def test_noise_has_its_scale_and_is_new_in_each_round(quickest):
    process = attacked(quickest, [[1] * 5000], [[7] * 5000], attack="noise", attack_scale=4)
    first = np.array(aggregate_of(process))
    second = aggregate_of(process, state=replace(process.initialize(), round=1))
    assert (first.mean(), first.std()) == approx((0.5, 2), abs=0.1)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.05


def test_label_flip_equals_training_on_flipped_labels(quickest):
    rng = np.random.default_rng(0)
    x, y, owners = rng.normal(size=(35, 4)), rng.integers(4, size=35), np.arange(35) % 5

    def build(labels, **options):
        algorithm = fedreg.get("fedavg", quickest, model="linear", batch_size=3, **options)
        return algorithm.build(task_of(examples(x, labels, owners), classes=4))

    process = build(y, attack="label-flip", attackers=0.4)
    flipped = np.where(np.isin(owners.astype(str), process.attacker_ids), 3 - y, y)
    assert len(process.attacker_ids) == 2
    assert_close(run(process, 2)[0].weights, run(build(flipped), 2)[0].weights, 1e-6)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        # The honest mean is (2, 5) and the deviation (1, 0), so both attackers send (5, 5).
        ({"aggregator": "mean"}, [3.5, 5]),
        ({"aggregator": "median"}, [4, 5]),
        ({"aggregator": "dp", "noise_multiplier": 0, "clip": 100}, [3.5, 5]),
    ],
)
def test_alie_sends_the_honest_mean_plus_some_deviations(quickest, options, expected):
    honest, bad = [[1, 5], [3, 5]], [[70, 70], [90, 90]]
    process = attacked(quickest, honest, bad, attack="alie", attack_scale=3, **options)
    assert aggregate_of(process) == approx(expected)


def test_alie_takes_its_authors_z_even_for_one_attacker_and_needs_an_honest_update(quickest):
    process = attacked(quickest, [[1, 0]] * 4 + [[-1, 0]] * 4, [[6, 6]], attack="alie")
    assert aggregate_of(process)[0] * 9 == approx(1.5)
    assert aggregate_of(process, process.attacker_ids) == [6, 6]


def test_collusion_voids_epsilon(quickest):
    (note,) = sending(quickest, [[1, 2]] * 5, attack="alie", aggregator="dp").notes
    assert "there is no epsilon" in note


def test_an_attack_may_claim_a_weight_and_a_faulty_one_is_named(quickest):
    class Heavy(Attack):
        def corrupt(self, ctx, update, weight):
            return {name: 0 * value for name, value in update.items()}, 6

    class Faulty(Attack):
        def corrupt(self, ctx, update, weight):
            return {}, weight

    assert aggregate_of(sending(quickest, [[1, 2]] * 5, attack=Heavy())) == approx([0.4, 0.8])
    with pytest.raises(fedreg.PartError, match="the attack Faulty failed in corrupt"):
        sending(quickest, [[1, 2]] * 5, attack=Faulty())


def test_an_attack_reaches_the_rows_of_a_table_that_its_client_never_uses(quickest):
    task = ratings_task(rated([0, 1], [0, 1], [5, 3]))
    process = fedreg.get("fedavg", quickest, attack="noise", attackers=0.5).build(task)
    before = process.initialize().weights["items/embedding"]
    assert np.all(np.asarray(run(process)[0].weights["items/embedding"] != before))


def test_attackers_follow_the_seed_alone_and_a_larger_share_keeps_a_smaller(quickest):
    def ids(**options):
        return set(sending(quickest, [[0, 0]] * 30, **{"attack": "nan"} | options).attacker_ids)

    few = ids(attackers=0.15)
    assert len(few) == 5
    assert few < ids(attackers=0.5, attack="sign-flip", clients_per_round=3)
    assert few != ids(attackers=0.15, seed=1)


def test_a_share_that_is_no_client_is_skipped(quickest):
    with pytest.raises(NotOnBackend, match=r"attackers=0\.2 of 2 is no client"):
        sending(quickest, [[1, 2]] * 2, attack="alie")


@pytest.mark.slow
def test_a_dropout_gets_the_broadcast_and_sends_nothing(quickest):
    process = sending(quickest, np.eye(20, 21), client_dropout=0.25)
    state, heard = process.initialize(), []
    for _ in range(100):
        state, metrics = process.next(state)
        heard.append(np.asarray(state.weights["w"]) > 0)
        assert (metrics["clients"], metrics["updates"]) == (20, heard[-1].sum())
        assert metrics["absent"] == 20 - metrics["updates"]
    counters = state.counters
    assert counters["num_absent_clients"] == approx(500, abs=60)
    assert (counters["bytes_down"], counters["bytes_up"]) == (2000 * 80, np.sum(heard) * 84)
    assert np.mean(heard, axis=0) == approx([0.75] * 20, abs=0.15)
