"""An exported run, from which its server and each of its nodes build their half of a round."""

import base64
import hashlib
import json
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import safetensors.numpy

from fedreg.config.run_config import RunConfig
from fedreg.data import cache
from fedreg.data.federated import Clients, FederatedData
from fedreg.data.new_rows.rows import Inputs, spec_in
from fedreg.errors import InputError
from fedreg.prediction import description
from fedreg.protocol import Tensors
from fedreg.registry import catalog, single_file
from fedreg.results import files
from fedreg.saving import write_whole
from fedreg.simulation.privacy.guarantee import accounted
from fedreg.simulation.privacy.seeds import Seeds
from fedreg.simulation.run import Simulation
from fedreg.simulation.setup.client_settings import settings_of
from fedreg.streams import SEED_BITS

FILE = "deployment.json"
STAND_IN_ROWS, STAND_IN_BATCHES = 256, 4
"""The least size of the one other client that a half imagines, so that batches have their width."""


class Stored(TypedDict):
    """The content of deployment.json."""

    format: int
    config: dict[str, Any]
    """As `RunConfig.to_json` gives it, with every option. Files are named from the app's folder."""
    plugins: list[str]
    code: list[str]
    """All the user's files, with the modules beside them."""
    seed: int
    clients: int
    inputs: Inputs
    init: str | None
    """Any starting weights, as a safetensors file in Base64."""
    void: str | None
    """Why a private run had no guarantee, if so."""


class App:
    """An app's folder, for a federation of some size."""

    def __init__(self, folder: Path, clients: int | None = None) -> None:
        """This runs the user's code in the folder."""
        self.stored: Stored = files.read_json(folder / FILE)
        self.inputs = self.stored["inputs"]
        self.clients = self.stored["clients"] if clients is None else clients
        if self.clients < 1:
            raise InputError(f"clients={self.clients} is not valid: expected at least 1.")
        content = [(folder / name).read_bytes() for name in (FILE, *self.stored["code"])]
        self.hash = hashlib.sha256(repr([self.clients, content]).encode()).hexdigest()
        self._catalog = catalog.load(folder / name for name in self.stored["plugins"])
        given = json.loads(json.dumps(self.stored["config"]))
        for part in given["parts"].values():
            if single_file.names_a_function(part["name"]):
                part["name"] = str(folder / part["name"])
        if init := self.stored["init"]:
            given["parts"]["run"]["values"]["init"] = safetensors.numpy.load(base64.b64decode(init))
        config = RunConfig.from_json(self._catalog, given).for_population(self.clients)
        self._ids = np.arange(self.clients).astype(str)
        self._settings = settings_of(config, self._ids.tolist(), ())
        self.config, self.guarantee = accounted(config, self.clients, settings=self._settings)

    def half(self, own: tuple[int, Tensors] | None = None) -> Simulation:
        """Build the server, or the client that has its `own` index and rows.

        Noise always comes from the operating system, and so do a private run's cohorts.
        """
        config, seed = self.config, self.stored["seed"]
        if reason := self._catalog.missing(config.backend):
            raise InputError(reason)
        device = "auto" if own else "cpu"
        backend = self._catalog.find("backend", config.backend).load()(device, owns_process=False)
        cohorts, noise = secrets.randbits(SEED_BITS), secrets.randbits(SEED_BITS)
        return Simulation(
            config,
            backend,
            FederatedData(spec_in(self.inputs), self._population(own), None, {}),
            seed,
            seeds=Seeds(cohorts if config.private else seed, noise),
            settings=self._settings,
            is_deployed=True,
        )

    def _population(self, own: tuple[int, Tensors] | None) -> Clients:
        """All other clients stand on one made-up row, which is the last."""
        arrays = self.inputs["arrays"].items()
        columns = {name: np.zeros((1, *shape), dtype) for name, (shape, dtype) in arrays}
        if spec_in(self.inputs).vocab_size:
            columns["x"] += spec_in(self.inputs).pad_id == 0  # A text of padding alone has no mean.
        index, real = own or (-1, {})
        count = len(real.get("x", ()))
        columns = {k: np.concatenate([real.get(k, v[:0]), v]) for k, v in columns.items()}
        batch = self.config.parts["client_update"].values.get("batch_size")
        rows = [np.full(1, count)] * self.clients
        size = max(STAND_IN_ROWS, STAND_IN_BATCHES * batch if isinstance(batch, int) else 0)
        rows[(index + 1) % self.clients] = np.full(size, count)
        if own:
            rows[index] = np.arange(count)
        offsets = np.cumsum([0, *map(len, rows)])
        return Clients(columns, np.concatenate(rows).astype(np.int32), offsets, self._ids)

    def save_model(self, folder: Path, weights: Mapping[str, Any], is_own: bool = False) -> None:
        """Write the three files that `fedreg predict` needs. A client's `is_own` model is whole."""
        described = json.loads(description.of_model(self.config, self.stored["seed"], self.clients))
        if is_own:
            described.pop("has_global_model", None)
        if described["source"]:
            cache.remember("trained", description.code_of(described["source"]))
        arrays = {name: np.asarray(each, order="C") for name, each in weights.items()}
        write_whole(folder / files.INPUTS, json.dumps(self.inputs).encode())
        write_whole(folder / files.MODEL, json.dumps(described).encode())
        write_whole(folder / files.WEIGHTS, safetensors.numpy.save(arrays))
