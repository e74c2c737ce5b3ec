from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

import fedreg
from fedreg import tree
from fedreg.protocol import Sampler
from fedreg.simulation.storage import checkpoint
from fedreg.testing.toys import WithAdapter
from tests.toys import everything, random_task, rated, ratings_task, run

FILE = Path("checkpoint")


@pytest.fixture
def build(quickest):
    def made(name="scaffold", task=None, **options):
        options = {"model": "linear", "clients_per_round": 2} | options
        process = fedreg.get(name, quickest, **options).build(task or random_task([3, 5, 4, 6]))
        return process._simulation

    return made


SERVED = random_task([3, 5, 9, 12], server_data=4)
RATINGS = ratings_task(rated(np.arange(24) % 3, np.arange(24) % 9, np.arange(24) % 5))


class InTurns(Sampler):
    def init(self, sizes):
        return np.zeros(len(sizes))

    def sample(self, state, pool, count):
        return pool.draw(count, 1 / (1 + 9 * state))

    def observe(self, state, feedback):
        return state + np.bincount(feedback.clients, minlength=len(state))


IN_FLIGHT = {"buffer_size": 2, "clients_per_round": 3, "devices": "lognormal", "deadline": 0.2}
IN_FLIGHT |= {"compressor": "quantize", "error_feedback": True, "sampling": InTurns()}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("fedadam", {"client_lr_schedule": "from:3:0.5", "compressor": "quantize"}),
        ("fedbuff", IN_FLIGHT | {"client_dropout": 0.3, "aggregator": "centered-clip"}),
        (
            "dp-sgd",
            {"task": SERVED, "aggregator": "fltrust", "attack": "backdoor", "noise_seed": 0}
            | {"client_settings": "target_epsilon:2+none", "target_rounds": 5, "batch_size": 2},
        ),
        ("heterofl", {"model": "mlp", "hidden": 4, "client_settings": "width_share:0.5+1"}),
        ("ifca", {"shift": "noise"}),
        ("feddf", {"task": SERVED, "distill_steps": 2}),
        ("flora", {"model": WithAdapter(), "client_settings": "rank:1+3"}),
        ("flexlora", {"model": WithAdapter(), "client_settings": "rank:1+3"}),
        ("flars", {"model": "mlp", "hidden": 4, "dropout": 0.5}),
        ("reconstruction", {"model": "mf", "task": RATINGS, "batch_size": 2}),
    ],
)
def test_another_process_goes_on_from_it_bit_for_bit(build, name, options):
    first, second = build(name, **options), build(name, **options)
    checkpoint.save(first, run(first, 2)[0], {"more": 1}, FILE)
    state, stored = checkpoint.restore(second, FILE)
    for _ in range(3):
        state, _ = second.next(state)
    assert everything(state) == everything(run(first, 5)[0])
    assert stored["more"] == 1


def test_clients_states_go_by_rows_into_an_ordinary_safetensors_file(build, monkeypatch):
    monkeypatch.setattr("fedreg.simulation.storage.stacked_file.BLOCK_VALUES", 30)
    process = build(clients_per_round=3)
    state, _ = run(process)
    checkpoint.save(process, state, {}, FILE)
    kernels = [tree.leaves(each)[1] for each in state.clients.values()]
    assert np.shape(kernels) == (3, 4, 3)
    np.testing.assert_array_equal(safetensors.numpy.load_file(FILE)["clients/1"], kernels)
    assert everything(checkpoint.restore(process, FILE)[0]) == everything(state)


def test_any_damage_is_noticed(build):
    process = build()
    checkpoint.save(process, run(process)[0], {}, FILE)
    whole, expected = FILE.read_bytes(), everything(checkpoint.restore(process, FILE)[0])

    @given(st.integers(0, len(whole) - 1), st.integers(0, 255))
    def check(at, flip):
        flipped = whole[:at] + bytes([whole[at] ^ flip]) + whole[at + 1 :]
        FILE.write_bytes(flipped if flip else whole[:at])
        try:
            assert everything(checkpoint.restore(process, FILE)[0]) == expected
        except fedreg.InputError as error:
            assert str(FILE) in str(error)

    check()


def test_one_of_other_parts_or_of_a_later_release_is_refused(build):
    process = build()
    checkpoint.save(process, run(process)[0], {}, FILE)
    with pytest.raises(fedreg.InputError, match="doesn't fit this run"):
        checkpoint.restore(build("fedavg"), FILE)
    safetensors.numpy.save_file({}, FILE, {"format": "2"})
    with pytest.raises(fedreg.InputError, match=r"format 2.*newer fedreg"):
        checkpoint.restore(process, FILE)
