"""The UCI handwritten digits (Alpaydin and Kaynak), as scikit-learn ships them."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from fedreg import InputError
from fedreg.protocol import Dataset, DataSpec, Examples, Task
from fedreg_standard.tasks.generation import DEFAULTS, Generative


class Digits(Task):
    """1,797 handwritten digits of 8x8 pixels. Needs no download."""

    defaults: ClassVar[Mapping[str, Any]] = {
        "model": "mlp",
        "rounds": 200,
        "clients_per_round": 10,
        "batch_size": 20,
        "client_lr": 0.3,
        "flars.client_lr": 0.03,
        "flars.eeta": 0.03,
        "reconstruction.batch_size": 20,
        "reconstruction.client_lr": 0.2,
        "fedadam.client_lr": 0.03,
        "fedadam.server_lr": 0.03,
        "fedyogi.client_lr": 0.1,
        "fedyogi.server_lr": 0.003,
        "fedadagrad.client_lr": 0.1,
        "fedadagrad.server_lr": 0.03,
        "scaffold.client_lr": 0.1,
    }
    clients = 30

    def read(self) -> Dataset:
        from sklearn.datasets import load_digits  # Slow to import, and absent from some workers.

        if self.data or self.test_data:
            raise InputError(f"The digits are built in. For your file, use -t {self.kind}.")
        digits = load_digits()
        columns = {
            "x": (digits.images / 16).astype(np.float32),
            "y": digits.target.astype(np.int32),
        }
        return Dataset(DataSpec((8, 8), 10), Examples(columns))


class DigitsGan(Digits, Generative):
    """Draw handwritten digits of 8x8 pixels. Needs no download."""

    defaults: ClassVar[Mapping[str, Any]] = DEFAULTS | {
        "output": "sigmoid",
        "client_lr": 0.1,
    }
    clients = 20
