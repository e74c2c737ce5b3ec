import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fedreg.engine.executors.packing import assign


@given(st.lists(st.integers(0, 50), max_size=40), st.integers(1, 5))
def test_each_client_gets_one_lane_and_no_lane_is_a_whole_client_ahead(steps, lanes):
    assigned = assign(np.array(steps, int).reshape(-1, 1), lanes)
    assert sorted(member for lane in assigned for member in lane) == list(range(len(steps)))
    loads = [sum(steps[member] + 1 for member in lane) for lane in assigned]
    assert max(loads) - min(loads) <= max(steps, default=0) + 1
