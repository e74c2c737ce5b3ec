"""Preparing a study's data for its workers, in the temporary folder."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from fedreg.config.core_options import DRAWN_DEVICES
from fedreg.config.resolve import AUTO
from fedreg.config.run_config import RunConfig
from fedreg.data.federated import Tested
from fedreg.data.spread import spread_of
from fedreg.engine.blame import blame
from fedreg.harness.storage import shared_data
from fedreg.harness.storage.fingerprint import (
    has_own_scorer,
)
from fedreg.harness.study.spec import Run
from fedreg.prediction import description
from fedreg.protocol import Dataset, DataSpec, Task
from fedreg.protocol.option_types import digest
from fedreg.protocol.options import values_of
from fedreg.registry import code_hashes, own_modules
from fedreg.results.files import INPUTS, PARTITION
from fedreg.simulation.loaded_task import LoadedTask, load_task
from fedreg.simulation.rounds.clock import devices_of
from fedreg.simulation.setup import build

_OF_THE_PARTITION = ("partition", "clients", "alpha", "shards_per_client", "min_client_size")


class DealtClients(NamedTuple):
    """What is kept of one seed's clients once their rows are in the folder."""

    spec: DataSpec
    ids: NDArray[Any]
    """Of the training clients."""
    summary: Mapping[str, Any]
    stored: dict[str, Any]
    tested: Tested
    kept: Mapping[str, bytes]
    scales: bytes
    population: int
    empty: int
    known_ids: Sequence[NDArray[Any]]
    """These three are as in `FederatedData`."""


class Preparation:
    """Reads each data set once, and partitions it once for each setting and seed."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._shared = folder, shared_data.Writer(folder)
        self._read: dict[str, tuple[LoadedTask, str]] = {}
        self._dealt: dict[str, DealtClients] = {}
        self._devices_files: dict[tuple[Any, ...], str | None] = {}

    def task(self, config: RunConfig) -> tuple[LoadedTask, str]:
        """Return a run's task with its data, and a hash of that."""
        task: Task = config.parts["task"].make()
        # Another's `read` may use any option, so only ours are known to read the same.
        unused = _OF_THE_PARTITION if config.parts["task"].is_built_in else ()
        values = [v for k, v in values_of(task).items() if k not in unused]
        # But they ask what a folder's files mean only while those may become the clients.
        key = repr((type(task), values, task.partition == AUTO))
        if key not in self._read:
            if has_own_scorer(task):
                own_modules.watch()
            loaded = load_task(task, config.labels["task"])
            self._read[key] = loaded, _hash(loaded.dataset)
        return self._read[key]

    def clients(self, run: Run, loaded: LoadedTask) -> DealtClients:
        """Return a run's clients, with their rows in the folder."""
        config, task = run.config, run.config.parts["task"].make()
        scoring = config.needs_test_clients, config.scored_model == "personal", run.beside_personal
        shift = config.parts.get("shift")
        partition = config.parts["partition"].values, shift and (shift.name, shift.values)
        key = repr((type(task), values_of(task), partition, run.seed, config.run.mode, scoring))
        if key not in self._dealt:
            with blame(loaded.label, "read"):
                data = build.clients_of(config, task, loaded.dataset, run.seed, run.beside_personal)
            stored, spread = self._shared.save(data), spread_of(loaded.dataset, data.train)
            kept = {
                INPUTS: description.of_inputs(task, loaded.dataset, data, run.beside_personal),
                PARTITION: json.dumps(spread.for_picture()).encode(),
            }
            is_secret = task.unpooled and data.scaling and loaded.dataset.scaling != "public"
            scales = json.dumps(data.scaling).encode() if is_secret else b""
            assert data.train.ids is not None
            self._dealt[key] = DealtClients(
                data.spec,
                data.train.ids,
                data.summary,
                stored,
                data.tested,
                kept,
                scales,
                data.population,
                data.empty,
                data.known_ids,
            )
        return self._dealt[key]

    def devices(self, config: RunConfig, data: DealtClients, seed: int) -> str | None:
        """Return the name of the shared file with a run's devices, if it has any."""
        options = config.run
        key = id(data), *(getattr(options, name) for name in ("devices", *DRAWN_DEVICES))
        if key not in self._devices_files or options.devices is None:
            found = devices_of(options, data.ids, seed)
            name = found and shared_data.save_arrays(found._asdict(), self._folder)
            self._devices_files[key] = name
        return self._devices_files[key]


def _hash(dataset: Dataset) -> str:
    splits = [each for each in (dataset.train, dataset.test, dataset.server) if each]
    ids = [{} if each.clients is None else {"": each.clients.astype(str)} for each in splits]
    return code_hashes.hash_of(
        [digest({**s.columns, **i}) for s, i in zip(splits, ids, strict=True)]
    )
