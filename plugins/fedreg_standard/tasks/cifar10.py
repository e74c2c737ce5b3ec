"""CIFAR-10 (Krizhevsky, 2009), in its publisher's binary version."""

import hashlib
import tarfile
import zlib
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any, ClassVar

import numpy as np

from fedreg import InputError
from fedreg.data import download
from fedreg.protocol import Dataset, DataSpec, Examples, Task

URL = "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz"
MIRRORS = (
    "https://mindspore-website.obs.cn-north-4.myhuaweicloud.com/notebook/datasets/"
    "cifar-10-binary.tar.gz",
)
"""MindSpore's copy."""
SHA256 = "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"
FILES = {
    "data_batch_1.bin": "cee916563c9f80d84e3cc88e17fdc0941787f1244f00a67874d45b261883ada5",
    "data_batch_2.bin": "a591ca11fa1708a91ee40f54b3da4784ccd871ecf2137de63f51ada8b3fa57ed",
    "data_batch_3.bin": "bbe8596564c0f86427f876058170b84dac6670ddf06d79402899d93ceea26f67",
    "data_batch_4.bin": "014e562d6e23c72197cc727519169a60359f5eccd8945ad5a09d710285ff4e48",
    "data_batch_5.bin": "755304fc0b379caeae8c14f0dac912fbc7d6cd469eb67a1029a08a39453a9add",
    "test_batch.bin": "8e2eb146ae340b09e24670f29cabc6326dba54da8789dab6768acf480273f65b",
}
"""The SHA-256 of each file in the archive. The last has the test images."""
CLASSES = tuple("airplane automobile bird cat deer dog frog horse ship truck".split())


class Cifar10(Task):
    """60,000 colour photos of 32x32 pixels, in ten classes. Downloaded once, or from --data."""

    is_public = True
    defaults: ClassVar[Mapping[str, Any]] = {
        "run.model": "resnet8",
        "run.augment": "crop+flip",
        "bench.rounds": 300,
        "bench.eval_every": 20,
        "run.clients_per_round": 10,
        "client_update.batch_size": 20,
        "client_update.client_lr": 0.1,
    }
    clients = 100

    def read(self) -> Dataset:
        if self.test_data:
            raise InputError("cifar10 brings its own test data: leave out --test-data.")
        path = self.data or download(URL, SHA256, "cifar10", MIRRORS)
        try:
            contents = _in_folder(path) if path.is_dir() else _in_archive(path)
        except (OSError, EOFError, tarfile.TarError, zlib.error) as error:
            cause = getattr(error, "strerror", None) or "it is damaged, or no tar archive"
            raise InputError(f"{path} can't be read as CIFAR-10: {cause}.") from error
        for name, sha256 in FILES.items():
            if name not in contents:
                raise InputError(
                    f"{path} lacks {name}. It must be CIFAR-10's binary version, not the Python "
                    "one that torchvision downloads. Leave out --data to download it."
                )
            if hashlib.sha256(contents[name]).hexdigest() != sha256:
                raise InputError(f"{name} in {path} is not CIFAR-10's: its checksum differs.")
        *train, test = (contents[name] for name in FILES)
        splits = _examples(b"".join(train)), _examples(test)
        return Dataset(DataSpec((32, 32, 3), 10), *splits, class_names=CLASSES)


def _in_folder(folder: Path) -> dict[str, bytes]:
    places = [each / name for each in (folder / "cifar-10-batches-bin", folder) for name in FILES]
    return {path.name: path.read_bytes() for path in places if path.is_file()}


def _in_archive(path: Path) -> dict[str, bytes]:
    with tarfile.open(path) as archive:
        return {
            name: file.read()
            for member in archive
            if (name := PurePosixPath(member.name).name) in FILES
            and (file := archive.extractfile(member))
        }


def _examples(content: bytes) -> Examples:
    """A row is a label, and then the red, the green and the blue plane."""
    rows = np.frombuffer(content, np.uint8).reshape(-1, 1 + 3 * 32 * 32)
    x = np.ascontiguousarray(rows[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1))
    return Examples({"x": x, "y": rows[:, 0].astype(np.int32)})
