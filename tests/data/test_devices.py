import numpy as np
import pytest

from fedreg import InputError
from fedreg.data.devices_file import read_devices
from tests.data.reading import write

HEADER = "client,seconds_per_example,up_mbps\n"


@pytest.mark.parametrize(
    "content",
    [
        HEADER + "Zürich,0.5,\n7,2,1.25\n",
        HEADER + "held out,,\n7,2,1.25\nZürich,0.5,n/a\n",
        "Phone;Client ID;Seconds per example;Up (Mbps)\r\nX;7;2;1,25\r\nY;Zürich;0,5;\r\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_rows_are_found_by_id_and_a_missing_rate_is_infinite(tmp_path, content, encoding):
    (tmp_path / "d.csv").write_bytes(content.encode(encoding))
    found = read_devices(tmp_path / "d.csv", ["Zürich", "7"])
    expected = {"seconds_per_example": [0.5, 2], "up_mbps": [np.inf, 1.25], "down_mbps": np.inf}
    np.testing.assert_equal(found, expected)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (HEADER + "a,1,1\n", "no row for 1 of the 2 training clients"),
        (HEADER + "a,1,1\nb,1,1\na,2,1\n", "line 4.*listed twice"),
        (HEADER + "a,1,1\nb,,1\n", "line 3.*at least 0"),
        (HEADER + "a,-1,1\nb,1,1\n", "line 2.*at least 0"),
        (HEADER + "a,1,0\nb,1,1\n", "line 2.*above 0"),
        (HEADER + "a,fast,1\nb,1,1\n", "'fast' is not a number"),
        ("client,speed\na,1\nb,1\n", "no column seconds_per_example"),
        (
            "client,seconds_per_example,upload_kbps\na,1,1\nb,1,1\n",
            "'upload_kbps', which isn't read",
        ),
        ("", "is empty"),
    ],
)
def test_a_fault_is_named(tmp_path, content, cause):
    write(tmp_path / "d.csv", content)
    with pytest.raises(InputError, match=cause):
        read_devices(tmp_path / "d.csv", ["a", "b"])


def test_a_misspelt_word_is_no_file(tmp_path):
    with pytest.raises(InputError, match="neither lognormal nor a file"):
        read_devices(tmp_path / "log-normal", ["a"])
