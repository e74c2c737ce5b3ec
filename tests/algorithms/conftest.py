import pytest


@pytest.fixture
def reference_backend(quickest):
    """The eager back end, or `tff` in TFF's environment."""
    return quickest if quickest == "torch" else "tff"
