"""Handing data to workers: the parent writes each array once, and workers map it into memory."""

import weakref
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg import tree
from fedreg.data.datasets.transforms import Redraw, Transformed
from fedreg.data.federated import Clients, FederatedData, Tested
from fedreg.protocol import DataSpec
from fedreg.protocol.option_types import digest
from fedreg.results.migrations import keyed_spec
from fedreg.saving import naming


class Writer:
    """Writes into one folder. The columns that all seeds share are hashed only once."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._names: dict[int, str] = {}
        """By the identity of each array that is written and still alive."""

    def save(self, data: FederatedData) -> dict[str, Any]:
        """Write what the folder lacks, and return JSON from which `load` remakes `data`."""
        test = None if data.test is None else self._files(data.test)
        spec = keyed_spec(asdict(data.spec))
        stored: dict[str, Any] = {"spec": spec, "train": self._files(data.train), "test": test}
        if data.federation is not None:
            stored["federation"] = self._write(data.federation)
        if redraw := data.train.redraw:
            stored["places"] = self._write(redraw.places)
        return stored | ({"server": self._files(data.server)} if data.server else {})

    def _files(self, clients: Clients) -> dict[str, Any]:
        return {
            "columns": {name: self._write(column) for name, column in clients.columns.items()},
            "rows": self._write(clients.rows),
            "offsets": self._write(clients.offsets),
            "ids": None if clients.ids is None else self._write(clients.ids),
        }

    def _write(self, array: NDArray[Any]) -> str:
        if id(array) not in self._names:
            path = self._folder / f"{digest({'': array})}.npy"
            if not path.exists():
                with naming(path):
                    np.save(path, array, allow_pickle=False)
            self._names[id(array)] = path.name
            weakref.finalize(array, self._names.pop, id(array))
        return self._names[id(array)]


def save_arrays(arrays: Mapping[str, NDArray[Any]], folder: Path) -> str:
    """Write starting weights, devices or settings, and return the file's name."""
    name = f"{digest(arrays)}.npz"
    if not (folder / name).exists():
        with naming(folder / name):
            np.savez(folder / name, **arrays)  # type: ignore[arg-type]
    return name


def files_of(stored: Mapping[str, Any]) -> list[str]:
    """Return the names of the files that `load` needs."""
    return list(tree.leaves([files for name, files in stored.items() if name != "spec"]))


def load(
    stored: Mapping[str, Any], folder: Path, tested: Tested, transformed: Transformed | None = None
) -> FederatedData:
    """The inverse of `Writer.save`, without the summary. The last two arguments aren't stored."""

    def mapped(name: str) -> Any:
        return np.asarray(np.load(folder / name, mmap_mode="r"))

    def clients(files: Mapping[str, Any]) -> Clients:
        columns = {name: mapped(file) for name, file in files["columns"].items()}
        ids = None if files["ids"] is None else mapped(files["ids"])
        return Clients(columns, mapped(files["rows"]), mapped(files["offsets"]), ids)

    spec = DataSpec(**{**stored["spec"], "input_shape": tuple(stored["spec"]["input_shape"])})
    test = None if stored["test"] is None else clients(stored["test"])
    federation = mapped(stored["federation"]) if "federation" in stored else None
    server = clients(stored["server"]) if "server" in stored else None
    train = clients(stored["train"])
    if transformed:
        train = replace(train, redraw=Redraw(mapped(stored["places"]), transformed))
    return FederatedData(spec, train, test, {}, tested, federation=federation, server=server)
