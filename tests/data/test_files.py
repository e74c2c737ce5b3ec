"""IDX files, downloads and starting weights."""

import gzip
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

from fedreg import InputError
from fedreg.data import download, read_idx
from fedreg.data.initial_weights import replace_weights

IDX = bytes.fromhex("00000b02 00000001 00000002 0102 fffe")


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_idx_values_are_big_endian(pack):
    Path("file").write_bytes(pack(IDX))
    assert read_idx(Path("file")).tolist() == [[258, -2]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "IDX header"),
        (b"<html>", "IDX header"),
        (IDX[:9], "header is cut short"),
        (IDX[:-1], "it is cut short"),
        (IDX + b"!", "goes on past"),
        (gzip.compress(IDX, mtime=0)[:-9], "ended before"),
        (IDX[:4] + b"\xff" * 8, "over the limit"),
    ],
)
def test_a_damaged_idx_file_is_refused(content, message):
    Path("file").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_idx(Path("file"))


def test_a_download_happens_once(server):
    sha256 = server.publish("a.gz", b"first")
    download(f"{server.url}/a.gz", sha256, "set")
    server.publish("a.gz", b"second")
    assert download(f"{server.url}/a.gz", sha256, "set").read_bytes() == b"first"


@pytest.mark.parametrize(("name", "cause"), [("a.gz", "checksum is wrong"), ("absent.gz", "404")])
def test_a_failed_download_says_where_to_put_the_file(server, name, cause):
    server.publish("a.gz", b"altered")
    with pytest.raises(InputError, match=f"save it as .*cache.set.{name}.*{cause}"):
        download(f"{server.url}/{name}", "0" * 64, "set")
    assert list(Path("cache/set").iterdir()) == []


@pytest.mark.parametrize(
    ("init", "message"),
    [
        ({}, "holds no weights"),
        ({"layer/bais": [1, 2]}, "Did you mean 'layer/bias'"),
        ({"layer/bias": [[1, 2]]}, r"\(1, 2\), but the model's has \(2,\)"),
        ({"layer/bias": [1, np.nan]}, "finite"),
        ({"layer/bias": [1, 1e300]}, "finite"),
        ({"layer/bias": ["1", "2"]}, "finite"),
        (Path("weights.pkl"), r"\.npz, \.safetensors or \.pt"),
        (Path("damaged.safetensors"), "can't be read"),
    ],
)
def test_starting_weights_must_fit_the_model(init, message):
    Path("damaged.safetensors").write_bytes(b"not weights")
    with pytest.raises(InputError, match=message):
        replace_weights({"layer/bias": np.zeros(2, np.float32)}, init, {}, [])


def test_starting_weights_may_be_bfloat16():
    weights = {"layer/bias": np.array([1.5, -0.375], ml_dtypes.bfloat16)}
    safetensors.numpy.save_file(weights, "w.safetensors")
    np.savez("w.npz", **weights)
    for init in (weights, Path("w.safetensors"), Path("w.npz")):
        found, _ = replace_weights({"layer/bias": np.zeros(2, np.float32)}, init, {}, [])
        assert found["layer/bias"].tolist() == [1.5, -0.375]


def test_a_mirror_is_tried_under_the_same_checksum(server):
    server.publish("other.zip", b"other")
    sha256 = server.publish("copy.zip", b"right")
    mirrors = [f"{server.url}/other.zip", f"{server.url}/copy.zip"]
    assert download(f"{server.url}/gone.zip", sha256, "set", mirrors).read_bytes() == b"right"
