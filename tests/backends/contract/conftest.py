import pytest


@pytest.fixture
def own_engine(backend):
    """A back end that trains with fedreg's own engines. TFF has an executor in their place."""
    if backend == "tff":
        pytest.skip("TFF has one way to run a round, which is synchronous")
    return backend


@pytest.fixture(autouse=True)
def _without_spinning(one_torch_thread):
    pass
