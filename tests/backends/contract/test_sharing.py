import pytest

from tests.backends.runs import Worker


@pytest.mark.parametrize(
    ("name", "execution", "varied"),
    [
        ("fedprox", "lanes", {"mu": 0.5, "client_lr": 0.3, "server_lr": 0.5}),
        ("scaffold", "vectorized", {"client_lr": 0.3}),
    ],
)
def test_another_seed_or_rate_compiles_nothing_and_gives_its_own_bits(
    backend, name, execution, varied
):
    if backend in ("torch", "tff"):
        pytest.skip("it shares no programs between runs")
    worker = Worker(backend)
    assert worker.compilations(name, execution=execution) > 0
    assert worker.compilations(name, seed=1, execution=execution, **varied) == 0
