"""Federated EMNIST (Caldas et al., 2018, from NIST's Special Database 19), as TFF publishes it."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np

from fedreg import InputError
from fedreg.data import FileTask, download
from fedreg.protocol import Dataset, Task, option, warning
from fedreg_standard.tasks.fashion_mnist import FashionMNISTGan
from fedreg_standard.tasks.generation import Generative

URL = "https://storage.googleapis.com/tff-datasets-public/emnist_all.sqlite.lzma"
TFF_COPY = "~/.tff/emnist_all.sqlite"
WRITERS = {"digits_only": 3383, "all": 3400}


class EMNIST(Task):
    """Handwriting of 28x28 pixels, by writer. Downloaded once, unless a copy is at hand."""

    is_public = True
    defaults: ClassVar[Mapping[str, Any]] = {
        "run.model": "mlp",
        "bench.rounds": 500,
        "bench.eval_every": 50,
        "run.clients_per_round": 10,
        "client_update.batch_size": 20,
        "client_update.client_lr": 0.1,
    }

    subset: Literal["digits_only", "all"] = option(
        "digits_only", "The 10 digits, or all 62 digits and letters."
    )

    def read(self) -> Dataset:
        if self.test_data:
            raise InputError("emnist brings its own test data: leave out --test-data.")
        copy = Path(TFF_COPY).expanduser()
        path = self.data or (copy if copy.is_file() else download(URL, None, "emnist"))
        dataset = FileTask(data=path, subset=self.subset, input_shape=(28, 28)).read()
        if dataset.test is None or dataset.train.clients is None:
            raise InputError(f"{path} lacks the split {self.subset}_test.")
        for pixels in (dataset.train.columns["x"], dataset.test.columns["x"]):
            if pixels.dtype != np.float32 or pixels.min() < 0 or pixels.max() > 1:
                raise InputError(f"{path} is not EMNIST: its pixels are not from 0 to 1.")
            np.subtract(1, pixels, out=pixels)  # The file has 1 for the background.
        # No checksum is published, so this is all that vouches for the file.
        found, expected = len(np.unique(dataset.train.clients)), WRITERS[self.subset]
        note = warning(f"{path} has {found:,} writers, but EMNIST has {expected:,}.")
        return replace(dataset, notes=(note,) if found != expected else ())


class EMNISTGan(EMNIST, Generative):
    """Draw handwriting of 28x28 pixels. Downloaded once, unless a copy is at hand."""

    defaults: ClassVar[Mapping[str, Any]] = FashionMNISTGan.defaults
    samples = 5000
