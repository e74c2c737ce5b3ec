from dataclasses import replace

import numpy as np
import pytest

import fedreg
from fedreg_standard.optimizers import Adam
from tests.toys import SMALL_GAN, assert_close, generation_task, run


def two_clients(size=8, shape=(1,)):
    return generation_task(
        np.random.default_rng(0).random((2 * size, *shape)), np.arange(2 * size) % 2
    )


def test_counters_also_in_a_new_process(quickest):
    algorithm = fedreg.get("gan", quickest, **SMALL_GAN, batch_size=8, steps=2, generator_steps=3)
    names = ["num_rounds", "num_discriminator_train_examples", "num_generator_train_examples"]
    state, _ = run(algorithm.build(two_clients()), 2)
    assert [state.counters[name] for name in names] == [2, 64, 48]
    state, metrics = algorithm.build(two_clients()).next(state)
    assert [state.counters[name] for name in names] == [3, 96, 72]
    assert int(state.server["generator"]["steps"]) == 9
    assert (metrics["bytes_up"], metrics["bytes_down"]) == (2 * 4 * 16, 2 * 4 * (16 + 26))


def test_anchors_pull_both_networks_and_are_refreshed_every_other_round(quickest):
    options = SMALL_GAN | {"steps": 1, "generator_optimizer": "sgd", "generator_lr": 0.1}
    options |= {"client_lr": 0.1, "gradient_penalty": 1}
    free, held = (
        fedreg.get("gan", quickest, anchor_strength=strength, **options).build(two_clients())
        for strength in (0, 2)
    )
    states = [held.initialize()]
    for _ in range(4):
        state, metrics = held.next(states[-1])
        states.append(state)
    assert metrics["bytes_down"] == 2 * 2 * 4 * (16 + 26)
    for round, anchor in ((1, 0), (2, 0), (3, 2), (4, 2)):
        assert_close(states[round].server["anchor"], states[anchor].weights, 0)

    start, first, second = (state.weights for state in states[:3])
    unpulled = free.next(replace(states[1], server=free.initialize().server))[0].weights
    expected = {k: unpulled[k] - 0.1 * 2 * (first[k] - start[k]) for k in first}
    for name in (name for name in first if name.startswith("discriminator")):
        np.testing.assert_allclose(second[name], expected[name], atol=1e-6)

    # With the discriminator held still, the generator's own gradient is the same in both.
    options |= {"client_lr": 0}
    free, held = (
        fedreg.get("gan", quickest, anchor_strength=strength, **options).build(two_clients())
        for strength in (0, 2)
    )
    first, unpulled, pulled = (run(*each)[0].weights for each in ((free, 1), (free, 2), (held, 2)))
    assert_close(pulled, {k: unpulled[k] - 0.2 * (first[k] - start[k]) for k in first}, 1e-6)


def test_adam_by_hand():
    adam, weights = Adam(0.1, 0.5, 0.9, epsilon=0), {"w": np.zeros(1)}
    weights, state = adam.step(np, weights, {"w": np.array([2.0])}, adam.init(np, weights))
    assert weights["w"] == pytest.approx(-0.1)
    weights, _ = adam.step(np, weights, {"w": np.array([-4.0])}, state)
    assert weights["w"] == pytest.approx(-0.1 + 0.1 * (1.5 / 0.75) / np.sqrt(1.96 / 0.19))


def test_adam_on_clients_and_server_takes_first_steps_of_the_rates_size(quickest):
    for options in ({"client_optimizer": "adam"}, {"server_optimizer": "adam", "server_lr": 0.05}):
        algorithm = fedreg.get("gan", quickest, **SMALL_GAN, steps=1, client_lr=0.05, **options)
        process = algorithm.build(two_clients())
        start, name = process.initialize(), "discriminator/dense1/kernel"
        moved = abs(process.next(start, [0])[0].weights[name] - start.weights[name])
        assert moved.max() == pytest.approx(0.05, abs=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "gan-conv"}, "multiples of 4"),
        ({"model": "mlp"}, "mlp is for classification or regression tasks"),
        ({"local": "generator/*"}, "neither local weights"),
        ({"client_update.anchor_strength": 1, "server_update.anchor_strength": 0}, "no anchor"),
        ({"server_optimizer": "adam", "server_momentum": 0.9}, "Adam's is beta1"),
    ],
)
def test_what_cannot_work_is_refused(quickest, options, message):
    with pytest.raises(fedreg.InputError, match=message):
        fedreg.get("gan", quickest, **options).build(two_clients())


def test_a_server_that_would_never_train_the_generator_is_refused(quickest):
    with pytest.raises(
        fedreg.InputError, match="server-adam is for classification or regression or ratings"
    ):
        fedreg.get("gan", quickest, server_update="server-adam").build("gaussian-mixture")
