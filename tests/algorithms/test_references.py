"""Every reference file: the weights after each round, and any clock or clients' test losses."""

import pytest

from tests.references import ON_PEFT, REFERENCES, assert_matches


def test_no_file_is_missing():
    assert len(REFERENCES) >= 41


@pytest.mark.parametrize("name", REFERENCES)
def test_it_matches(reference_backend, name):
    if (reference_backend, name) == ("tff", "fedbuff"):
        pytest.skip("TFF has no asynchronous rounds")
    if reference_backend == "tff" and name.startswith((*ON_PEFT, "fltrust", "feddf", "ifca")):
        pytest.skip("TFF has no stacked channels, and no rows on the server")
    assert_matches(name, reference_backend)
