"""UCI Heart Disease (Janosi, Steinbrunn, Pfisterer and Detrano; CC BY 4.0), as FLamby splits it."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from fedreg import InputError
from fedreg.data import download
from fedreg.protocol import Arrays, Dataset, Task, option
from fedreg_standard.tasks import tuning
from fedreg_standard.tasks.user_data import Classification

URL = "https://archive.ics.uci.edu/ml/machine-learning-databases/heart-disease"
HOSPITALS = {
    "cleveland": "a74b7efa387bc9d108d7d0115d831fe9b414b29ae7124f331b622b4efa0427c8",
    "hungarian": "d1ad108f785768cd3d7e82dc522e6f5a61eea93cccfb3a46ee8076f73fc3d796",
    "switzerland": "834a405ccf5b66ab4056bb77794adc8df0b7125186454c0a1d002d33c6c3b314",
    "va": "e7c93d8d0d2acdadfa4c5e8de768e2191e7f618b952e29623f1f0d5949ff6b8f",
}
"""The SHA-256 of each one's file."""
COLUMNS = "age sex cp trestbps chol fbs restecg thalach exang oldpeak".split()
"""The first ten. The next three are mostly missing, and the last is the diagnosis."""
LEVELS = {"cp": (2, 3, 4), "restecg": (1, 2)}
"""The categories that get a column each, which is all but the first."""
USUAL = {
    "age": (55, 10),
    "trestbps": (130, 20),
    "chol": (200, 100),
    "thalach": (140, 25),
    "oldpeak": (1, 1),
}
"""Round values and spreads for adult patients. Every other column is 0 or 1."""
TRAINING_SHARE, SPLIT_STATE = 0.66, 43


class HeartDisease(Task):
    """740 patients of four hospitals, each a client. Downloaded once, unless --data has a copy."""

    defaults: ClassVar[Mapping[str, Any]] = {
        "run.model": "linear",
        "bench.rounds": 50,
        "bench.eval_every": 5,
        "run.clients_per_round": "all",
        "client_update.batch_size": 20,
        "client_update.client_lr": 0.2,
    }
    tuned = ("fedavg",)
    search = tuning.CLIENT_RATES
    is_public = True

    scaling: Literal["auto", "pooled", "client", "public", "none"] = option(
        "auto",
        "Standardize the columns over all hospitals, or within each, as FLamby does, or by usual "
        "clinical values. auto is pooled, unless the run is private.",
    )

    def read(self) -> Dataset:
        if self.test_data:
            raise InputError("heart-disease brings its own test data: leave out --test-data.")
        tables = [self._table(hospital) for hospital in HOSPITALS]
        columns = Arrays({name: np.concatenate([t[name] for t in tables]) for name in tables[0]})
        dataset = Classification(data=columns, scaling=self.scaling).read()
        names = (column["name"] for column in dataset.encoding["columns"])
        return replace(dataset, notes=(), known_scale=[USUAL.get(n, (0.5, 0.5)) for n in names])

    def _table(self, hospital: str) -> dict[str, NDArray[Any]]:
        from sklearn.model_selection import train_test_split  # It takes a second to import.

        rows = np.genfromtxt(self._lines(hospital), delimiter=",")
        rows = rows[~np.isnan(rows[:, : len(COLUMNS)]).any(axis=1)]
        given, label = dict(zip(COLUMNS, rows.T, strict=False)), (rows[:, -1] > 0).astype(int)
        table = {name: values for name, values in given.items() if name not in LEVELS}
        for name, levels in LEVELS.items():
            table |= {f"{name}{level}": 1.0 * (given[name] == level) for level in levels}
        # Switzerland has a single healthy patient, who can't be in both parts.
        strata = label if np.bincount(label).min() > 2 else None
        places = np.arange(len(rows))
        train, _ = train_test_split(
            places, train_size=TRAINING_SHARE, random_state=SPLIT_STATE, stratify=strata
        )
        split = np.where(np.isin(places, train), "train", "test")
        return table | {"label": label, "client": np.repeat(hospital, len(rows)), "split": split}

    def _lines(self, hospital: str) -> list[bytes]:
        name, sha256 = f"processed.{hospital}.data", HOSPITALS[hospital]
        path = self.data / name if self.data else download(f"{URL}/{name}", sha256, "heart-disease")
        if not path.is_file():
            raise InputError(f"{self.data} must be a folder that holds {name}.")
        # A checkout on Windows changes the ends of the lines.
        content = path.read_bytes().replace(b"\r\n", b"\n")
        if hashlib.sha256(content).hexdigest() != sha256:
            raise InputError(
                f"{path} is not UCI's {name}: its checksum differs. For data of your own, leave "
                "out -t heart-disease."
            )
        return content.splitlines()
