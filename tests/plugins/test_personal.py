import pytest

from tests.toys import assert_matches

REFERENCES = ["ditto", "fedper", "fedrep", "moon", "feddyn", "fedavg-finetune"]


@pytest.mark.slow_except("tf-.*-lanes|jax-(ditto|fedavg-finetune)-vectorized")
@pytest.mark.parametrize("execution", ["lanes", "sequential", "vectorized"])
@pytest.mark.parametrize("name", REFERENCES)
def test_the_weights_and_each_clients_test_loss_match_the_reference(name, execution, backend):
    assert_matches(name, backend, execution=execution)
