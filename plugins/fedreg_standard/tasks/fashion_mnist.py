"""Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017; MIT licence) and MNIST (LeCun, Cortes and Burges).

Their files are named and laid out alike.
"""

import hashlib
import struct
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedreg import InputError
from fedreg.data import download, read_idx
from fedreg.protocol import Dataset, DataSpec, Examples, Task, warning
from fedreg_standard.tasks import tuning
from fedreg_standard.tasks.generation import DEFAULTS, Generative

DEBIAN_COPY = Path("/usr/share/datasets/fashion-mnist")
URL = "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com"


class Checksums(NamedTuple):
    """SHA-256 of the published .gz file, and of its content: Debian compresses it differently."""

    download: str
    content: str


FILES = {
    "train-images-idx3-ubyte": Checksums(
        "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
        "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
    ),
    "train-labels-idx1-ubyte": Checksums(
        "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
        "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
    ),
    "t10k-images-idx3-ubyte": Checksums(
        "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
        "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
    ),
    "t10k-labels-idx1-ubyte": Checksums(
        "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
        "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
    ),
}


class FashionMNIST(Task):
    """70,000 pictures of clothes, 28x28 pixels. Downloaded once, unless a copy is at hand."""

    defaults: ClassVar[Mapping[str, Any]] = {
        "run.model": "mlp",
        "bench.rounds": 200,
        "run.clients_per_round": 20,
        "client_update.batch_size": 32,
        "client_update.client_lr": 0.1,
        "flars.client_update.client_lr": 0.1,
        "flars.server_update.eeta": 0.03,
        "reconstruction.client_update.batch_size": 32,
        "reconstruction.client_update.client_lr": 0.2,
        "fedsgd.client_update.client_lr": 0.2,
        "scaffold.client_update.client_lr": 0.05,
        "feddyn.client_update.client_lr": 0.03,
        "feddyn.client_update.mu": 0.1,
        "moon.client_update.mu": 0.1,
        "local-only.client_update.client_lr": 0.05,
        "lg-fedavg.client_update.client_lr": 0.02,
        "fedbn.client_update.client_lr": 0.3,
        "fedbabu.client_update.client_lr": 0.3,
        "fedbabu.evaluation.finetune_lr": 0.003,
        "qfedavg.client_update.client_lr": 0.05,
        "fedsam.client_update.rho": 0.01,
        "pfedme.client_update.client_lr": 0.06,
        "pfedme.client_update.personal_lr": 0.03,
        "per-fedavg.client_update.client_lr": 0.1,
        "per-fedavg.client_update.finetune_lr": 0.05,
        "fedproto.client_update.client_lr": 0.03,
        "fedproto.client_update.mu": 10.0,
        "fedrod.client_update.client_lr": 0.05,
    }
    tuned = tuning.CLASSIFIERS
    search = tuning.CLIENT_RATES
    is_public = True
    clients = 100

    def read(self) -> Dataset:
        if self.test_data:
            raise InputError("fashion-mnist brings its own test data: leave out --test-data.")
        return dataset_of([self._array(name) for name in FILES])

    def _array(self, name: str) -> NDArray[Any]:
        if (path := copy_of(name, self.data, DEBIAN_COPY)) is None:
            return read_idx(download(f"{URL}/{name}.gz", FILES[name].download, "fashion-mnist"))
        # MNIST's files have the same names and shapes, and would give a far better score.
        if not is_fashion(name, array := read_idx(path)):
            raise InputError(f"{path} is not Fashion-MNIST's {name}: its checksum differs.")
        return array


def copy_of(name: str, given: Path | None, usual: Path | None = None) -> Path | None:
    """Return one of the four files, from the folder that was given or else from the usual one."""
    folder = given or usual
    copies = [folder / file for file in (f"{name}.gz", name)] if folder else []
    path = next((copy for copy in copies if copy.is_file()), None)
    if path is None and given:
        raise InputError(f"{given} must be a folder that holds {name}.gz or {name}.")
    return path


def is_fashion(name: str, array: NDArray[Any]) -> bool:
    """Return whether an array is that of Fashion-MNIST's file of this name."""
    header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
    return hashlib.sha256(header + array.tobytes()).hexdigest() == FILES[name].content


def dataset_of(arrays: Sequence[NDArray[Any]]) -> Dataset:
    """Return the data set of the four files' arrays."""
    x_train, y_train, x_test, y_test = arrays
    train = Examples({"x": x_train, "y": y_train.astype(np.int32)})
    test = Examples({"x": x_test, "y": y_test.astype(np.int32)})
    return Dataset(DataSpec((28, 28), 10), train, test)


class FashionMNISTGan(FashionMNIST, Generative):
    """Draw pictures of clothes, 28x28 pixels. Downloaded once, unless a copy is at hand."""

    defaults: ClassVar[Mapping[str, Any]] = DEFAULTS | {
        "run.model": "gan-conv",
        "model.output": "sigmoid",
        "client_update.client_optimizer": "adam",
        "client_update.client_lr": 0.001,
    }
    samples = 5000


MNIST_URL = "https://storage.googleapis.com/cvdf-datasets/mnist"
MNIST_FILES = {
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
        for name, sha256 in MNIST_FILES.items():
            path = copy_of(name, self.data) or download(f"{MNIST_URL}/{name}.gz", sha256, "mnist")
            arrays.append(read_idx(path))
            if is_fashion(name, arrays[-1]):
                raise InputError(f"{path} is Fashion-MNIST's. Use -t fashion-mnist.")
            if hashlib.sha256(path.read_bytes()).hexdigest() != sha256:
                notes.append(
                    warning(f"{path} is not the published .gz file, so it may not be MNIST's.")
                )
        return replace(dataset_of(arrays), notes=tuple(notes))
