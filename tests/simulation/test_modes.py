import pytest

from tests.toys import holding, run, toy


@pytest.mark.parametrize(("mode", "id", "mean"), [("central", "central", 4), ("local", "a", 2)])
def test_a_baseline_is_one_client_whatever_the_cohort(quickest, mode, id, mean):
    process = toy(quickest, holding(b=[4, 8], a=[1, 3]), mode=mode, clients_per_round=2)
    state, metrics = run(process)
    assert (process.client_ids, metrics["clients"]) == ((id,), 1)
    assert float(state.weights["w"]) == mean
