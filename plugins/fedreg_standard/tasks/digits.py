"""The UCI handwritten digits (Alpaydin and Kaynak), as scikit-learn ships them."""

import importlib.metadata
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from fedreg import InputError
from fedreg.protocol import Dataset, DataSpec, Examples, Task
from fedreg_standard.tasks import tuning
from fedreg_standard.tasks.generation import DEFAULTS, Generative

FILE = "sklearn/datasets/data/digits.csv.gz"


class Digits(Task):
    """1,797 handwritten digits of 8x8 pixels. Needs no download."""

    defaults: ClassVar[Mapping[str, Any]] = {
        "run.model": "mlp",
        "bench.rounds": 200,
        "run.clients_per_round": 10,
        "client_update.batch_size": 20,
        "client_update.client_lr": 0.3,
        "flars.client_update.client_lr": 0.03,
        "flars.server_update.eeta": 0.03,
        "reconstruction.client_update.batch_size": 20,
        "reconstruction.client_update.client_lr": 0.2,
        "fedadam.client_update.client_lr": 0.03,
        "fedadam.server_update.server_lr": 0.03,
        "fedyogi.client_update.client_lr": 0.1,
        "fedyogi.server_update.server_lr": 0.003,
        "fedadagrad.client_update.client_lr": 0.1,
        "fedadagrad.server_update.server_lr": 0.03,
        "scaffold.client_update.client_lr": 0.1,
        "feddyn.client_update.client_lr": 0.1,
        "feddyn.client_update.mu": 0.001,
        "moon.client_update.mu": 0.1,
        "local-only.client_update.client_lr": 0.2,
        "fedper.client_update.client_lr": 0.2,
        "lg-fedavg.client_update.client_lr": 0.1,
        "fedrep.client_update.client_lr": 0.1,
        "fedbabu.evaluation.finetune_lr": 0.003,
        "ditto.client_update.client_lr": 0.1,
        "ditto.client_update.mu": 1.0,
        "qfedavg.client_update.client_lr": 0.2,
        "fedlc.client_update.client_lr": 0.5,
        "fedsam.client_update.client_lr": 0.2,
        "fedsam.client_update.rho": 0.05,
        "pfedme.client_update.client_lr": 0.06,
        "pfedme.client_update.personal_lr": 0.03,
        "per-fedavg.client_update.client_lr": 0.3,
        "fedproto.client_update.client_lr": 0.1,
        "fedproto.client_update.mu": 10.0,
        "fedbuff.client_update.client_lr": 0.2,
        "fedasync.client_update.client_lr": 0.2,
    }
    tuned = tuning.CLASSIFIERS
    search = tuning.CLIENT_RATES
    is_public = True
    clients = 30

    def read(self) -> Dataset:
        if self.data or self.test_data:
            raise InputError(f"The digits are built in. For your file, use -t {self.kind}.")
        # Its file is read without importing scikit-learn, which would take a second.
        package = importlib.metadata.distribution("scikit-learn")
        rows = np.loadtxt(str(package.locate_file(FILE)), np.float32, delimiter=",")
        x, y = rows[:, :-1].reshape(-1, 8, 8) / 16, rows[:, -1].astype(np.int32)
        return Dataset(DataSpec((8, 8), 10), Examples({"x": x, "y": y}))


class DigitsGan(Digits, Generative):
    """Draw handwritten digits of 8x8 pixels. Needs no download."""

    defaults: ClassVar[Mapping[str, Any]] = DEFAULTS | {
        "model.output": "sigmoid",
        "client_update.client_lr": 0.1,
    }
    clients = 20
