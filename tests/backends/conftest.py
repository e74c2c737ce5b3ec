import sys

import pytest


@pytest.fixture
def one_torch_thread(monkeypatch):
    """A lone lane splits each operation among all the cores, and on toys those only spin."""
    if "torch" in sys.modules:
        monkeypatch.setattr("fedreg_torch.executors.cores", lambda: 1)
