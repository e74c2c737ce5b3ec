import gzip
import shutil

import numpy as np
import pytest

import fedreg
from fedreg_standard.tasks import fashion_mnist

needs_debian_copy = pytest.mark.skipif(
    not fashion_mnist.DEBIAN_COPY.exists(), reason="needs Debian's dataset-fashion-mnist"
)


def test_digits_are_all_there_and_scaled():
    x, y = fedreg.task("digits").dataset.train.columns.values()
    assert (x.shape, x.min(), x.max()) == ((1797, 8, 8), 0, 1)
    assert np.unique(y).tolist() == list(range(10))


@needs_debian_copy
def test_fashion_mnist_is_the_full_set():
    dataset = fedreg.task("fashion-mnist").dataset
    assert dataset.train.columns["x"].shape == (60_000, 28, 28)
    assert np.bincount(dataset.train.columns["y"]).tolist() == [6000] * 10
    assert np.bincount(dataset.test.columns["y"]).tolist() == [1000] * 10


@needs_debian_copy
def test_a_local_copy_may_be_unzipped_but_not_altered(tmp_path):
    copy = shutil.copytree(fashion_mnist.DEBIAN_COPY, tmp_path / "copy")
    zipped = copy / "t10k-labels-idx1-ubyte.gz"
    labels = gzip.decompress(zipped.read_bytes())
    zipped.unlink()
    zipped.with_suffix("").write_bytes(labels)
    assert len(fedreg.task("fashion-mnist", data=copy).read().test) == 10_000
    zipped.with_suffix("").write_bytes(labels[:-1] + bytes([labels[-1] ^ 1]))
    with pytest.raises(fedreg.InputError, match=r"t10k-labels.*checksum"):
        fedreg.task("fashion-mnist", data=copy).read()


def test_fashion_mnist_is_downloaded_where_there_is_no_copy(server, tmp_path, monkeypatch):
    files = {}
    for name in fashion_mnist.FILES:
        sizes = [2, 28, 28] if "images" in name else [2]
        header = bytes([0, 0, 8, len(sizes)]) + np.array(sizes, ">u4").tobytes()
        sha256 = server.publish(f"{name}.gz", gzip.compress(header + b"\7" * np.prod(sizes)))
        files[name] = fashion_mnist.Checksums(sha256, "")
    monkeypatch.setattr(fashion_mnist, "FILES", files)
    monkeypatch.setattr(fashion_mnist, "URL", server.url)
    monkeypatch.setattr(fashion_mnist, "DEBIAN_COPY", tmp_path / "absent")
    assert fedreg.task("fashion-mnist").read().test.columns["y"].tolist() == [7, 7]
