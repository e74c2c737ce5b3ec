import pytest

import fedreg_flower  # noqa: F401  Before Flower itself, so that its telemetry is off.


@pytest.fixture(autouse=True)
def _with_a_home_of_its_own(tmp_path, monkeypatch):
    """Flower's default configuration lists its hosted service."""
    monkeypatch.setenv("FLWR_HOME", str(tmp_path / "flwr"))
