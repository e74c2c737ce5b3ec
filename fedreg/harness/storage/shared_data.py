"""Handing data to workers: the parent writes each array once, and workers map it into memory."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg import tree
from fedreg.data.clients import Clients, FederatedData
from fedreg.protocol import DataSpec
from fedreg.protocol.arrays_option import digest


def save(data: FederatedData, folder: Path) -> dict[str, Any]:
    """Write what `folder` doesn't hold yet, and return JSON from which `load` remakes `data`."""

    def write(array: NDArray[Any]) -> str:
        name = f"{digest({'': array})}.npy"
        if not (folder / name).exists():
            np.save(folder / name, array, allow_pickle=False)
        return name

    def files(clients: Clients) -> dict[str, Any]:
        return {
            "columns": {name: write(column) for name, column in clients.columns.items()},
            "rows": write(clients.rows),
            "offsets": write(clients.offsets),
            "ids": None if clients.ids is None else write(clients.ids),
        }

    test = None if data.test is None else files(data.test)
    return {"spec": asdict(data.spec), "train": files(data.train), "test": test}


def save_weights(weights: Mapping[str, NDArray[Any]], folder: Path) -> str:
    """Write starting weights, and return the file's name."""
    name = f"{digest(weights)}.npz"
    if not (folder / name).exists():
        np.savez(folder / name, **weights)  # type: ignore[arg-type]
    return name


def files_of(stored: Mapping[str, Any]) -> list[str]:
    """Return the names of the files that `load` needs."""
    return list(tree.leaves([stored["train"], stored["test"]]))


def load(stored: Mapping[str, Any], folder: Path) -> FederatedData:
    """The inverse of `save`, without the summary."""

    def mapped(name: str) -> Any:
        return np.asarray(np.load(folder / name, mmap_mode="r"))

    def clients(files: Mapping[str, Any]) -> Clients:
        columns = {name: mapped(file) for name, file in files["columns"].items()}
        ids = None if files["ids"] is None else mapped(files["ids"])
        return Clients(columns, mapped(files["rows"]), mapped(files["offsets"]), ids)

    spec = DataSpec(**{**stored["spec"], "input_shape": tuple(stored["spec"]["input_shape"])})
    test = None if stored["test"] is None else clients(stored["test"])
    return FederatedData(spec, clients(stored["train"]), test, {})
