"""personal.safetensors: the weights that each client's model has in place of the server's."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from numpy.typing import NDArray

from fedreg.protocol import ArraySpec
from fedreg.results.files import FORMAT
from fedreg.simulation.scoring.evaluation import Evaluator
from fedreg.simulation.state import State
from fedreg.simulation.storage import stacked_file

WEIGHTS = "weights/"


def save(evaluator: Evaluator, state: State, path: Path) -> None:
    """Write the models one by one. Clients that are known to have the same share one row."""
    models = evaluator.personal
    owners = models.alike(state, evaluator.roster.owners)
    places = {client: row for row, client in enumerate(dict.fromkeys(owners.values()))}
    shared = {k: np.asarray(v) for k, v in models.replaced(state, [*places]).items()}
    stacked = {WEIGHTS + k: ArraySpec((len(places), *v.shape), v.dtype) for k, v in shared.items()}
    index = json.dumps({id: places[client] for id, client in owners.items()})
    rows = (
        [np.asarray(own.get(name, weight), weight.dtype) for name, weight in shared.items()]
        for own in models.each(state, [*places])
    )
    arrays = {"json": np.frombuffer(index.encode(), np.uint8)}
    stacked_file.write(path, arrays, stacked, rows, {"format": str(FORMAT)})


def index_of(path: Path) -> tuple[dict[str, int], list[str]]:
    """Return each client's row, and the names of the weights."""
    with safetensors.safe_open(path, "np") as file:
        names = [name.removeprefix(WEIGHTS) for name in file.keys() if name != "json"]  # noqa: SIM118
        return json.loads(file.get_tensor("json").tobytes()), names


def read_row(path: Path, names: list[str], row: int) -> dict[str, NDArray[Any]]:
    """Return one model's weights."""
    with safetensors.safe_open(path, "np") as file:
        return {
            name: np.asarray(file.get_slice(WEIGHTS + name)[row : row + 1][0]) for name in names
        }
