"""The schedule that shares unequal clients' steps out among a chunk's slots."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fedreg.engine.executors.slots import choose_slots, schedule


def test_a_client_that_is_cut_in_two_takes_its_first_steps_first():
    found = schedule(np.array([3, 2, 3]), slots=2, devices=1, most_ticks=6)
    assert found.ticks == 4
    assert found.clients[:4].T.tolist() == [[0, 0, 0, 1], [1, 2, 2, 2]]
    assert found.steps.T.tolist() == [[0, 1, 2, 4, -1, -1], [3, 5, 6, 7, -1, -1]]


@given(st.data(), st.integers(1, 3), st.integers(1, 9))
def test_each_step_is_taken_once_in_order_and_in_the_fewest_ticks(data, devices, group):
    size, own = devices * group, data.draw(st.integers(1, group))
    counts = np.array(data.draw(st.lists(st.integers(0, 9), min_size=size, max_size=size)))
    ticks, clients, steps = schedule(counts, own * devices, devices, most_ticks=81)
    shares = counts.reshape(devices, group)
    assert ticks == max(counts.max(), np.ceil(shares.sum(axis=1) / own).max())
    assert (steps[ticks:] == -1).all()
    for client, end in enumerate(np.cumsum(counts)):
        taken = steps[(clients == client) & (steps >= 0)]
        assert taken.tolist() == list(range(end - counts[client], end))
    for tick in clients[:ticks]:
        assert len(set(tick)) == len(tick)
        assert (tick // group == np.arange(len(tick)) // own).all()


def test_equal_clients_get_a_slot_each_and_one_long_client_means_fewer():
    assert choose_slots(np.full((1, 10), 5), devices=1) == 10
    # 65 steps in 20 ticks are 81% of four slots, and in 22 ticks they are 98% of three.
    assert choose_slots(np.array([[20] + [5] * 9]), devices=1) == 3
