import itertools

import numpy as np

from fedreg.streams import Purpose, Streams


def test_a_stream_is_numpys_philox_at_its_key_whatever_was_drawn_before():
    streams = Streams(7)
    streams.at(Purpose.COHORT).integers(10, size=3, dtype=np.int32)
    fresh = np.random.Generator(np.random.Philox(key=[7, 5], counter=[0, 0, 3, 9]))
    found = streams.at(Purpose.BATCHES, 3, 9).random(9, dtype=np.float32)
    assert found.tolist() == fresh.random(9, dtype=np.float32).tolist()


def test_no_two_keys_share_a_value():
    keys = list(itertools.product(range(3), Purpose, range(3), range(3)))
    values = {x for seed, *key in keys for x in Streams(seed).at(*key).random(20).tolist()}
    assert len(values) == 20 * len(keys)
