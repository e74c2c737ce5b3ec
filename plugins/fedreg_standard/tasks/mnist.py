"""MNIST (LeCun, Cortes and Burges), whose files are named and laid out as Fashion-MNIST's are."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

from fedreg import InputError
from fedreg.data import download, read_idx
from fedreg.protocol import Dataset, Task, warning
from fedreg_standard.tasks.fashion_mnist import FashionMNIST, copy_of, dataset_of, is_fashion

URL = "https://storage.googleapis.com/cvdf-datasets/mnist"
FILES = {
    "train-images-idx3-ubyte": "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
    "train-labels-idx1-ubyte": "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
    "t10k-images-idx3-ubyte": "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
    "t10k-labels-idx1-ubyte": "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
}
"""The SHA-256 of each published .gz file."""


class MNIST(Task):
    """70,000 handwritten digits of 28x28 pixels. Downloaded once, or from --data."""

    is_public = True
    defaults: ClassVar[Mapping[str, Any]] = FashionMNIST.defaults
    tuned, search = FashionMNIST.tuned, FashionMNIST.search
    clients = 100

    def read(self) -> Dataset:
        if self.test_data:
            raise InputError("mnist brings its own test data: leave out --test-data.")
        arrays, notes = [], []
        for name, sha256 in FILES.items():
            path = copy_of(name, self.data) or download(f"{URL}/{name}.gz", sha256, "mnist")
            arrays.append(read_idx(path))
            if is_fashion(name, arrays[-1]):
                raise InputError(f"{path} is Fashion-MNIST's. Use -t fashion-mnist.")
            if hashlib.sha256(path.read_bytes()).hexdigest() != sha256:
                notes.append(
                    warning(f"{path} is not the published .gz file, so it may not be MNIST's.")
                )
        return replace(dataset_of(arrays), notes=tuple(notes))
