"""From a run to a job for a worker. Bad input is found here, before any run starts."""

import copy
import math
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fedreg.config.core_options import BenchOptions
from fedreg.config.run_config import RunConfig
from fedreg.data.datasets.transforms import FROZEN
from fedreg.data.initial_weights import read_weights
from fedreg.engine.blame import Blame
from fedreg.errors import InputError, PartError, Question
from fedreg.harness import tensorboard
from fedreg.harness.messages import Assignment, RunRequest, StartMessage
from fedreg.harness.preparation import DealtClients, Preparation
from fedreg.harness.record_builder import blank_record
from fedreg.harness.storage import shared_data
from fedreg.harness.storage.fingerprint import (
    Fingerprint,
    code_of,
    has_own_scorer,
    key_of,
    place_of,
)
from fedreg.harness.study.spec import Run
from fedreg.prediction import description
from fedreg.protocol import Dataset, SampleScorer
from fedreg.registry import code_hashes, serialize
from fedreg.registry.catalog import Catalog, Registered
from fedreg.registry.discovery import Plugin
from fedreg.registry.model_function import ModelFunction
from fedreg.results.files import MODEL, PLUGINS
from fedreg.results.record import DataSummary, RunRecord
from fedreg.results.scoring import require_reachable
from fedreg.simulation.loaded_task import LoadedTask
from fedreg.simulation.privacy import seeds
from fedreg.simulation.privacy.accounting import Guarantee, OverBudget
from fedreg.simulation.privacy.guarantee import accounted, pooled_of
from fedreg.simulation.setup import build
from fedreg.simulation.setup.client_settings import Settings, settings_of
from fedreg.simulation.setup.weight_kinds import initial_weights


@dataclass(frozen=True, eq=False)
class Job:
    """A run's record, still without results, and what it takes to fill that in."""

    record: RunRecord
    assignment: Assignment | None = None
    """None if the record is already final."""
    fingerprint: Fingerprint = Fingerprint("", "", 0)  # noqa: RUF009
    scorer: SampleScorer | None = None
    accountant: Guarantee | None = None
    place: str = ""
    """A hash of the folders from which its imports are found."""
    has_own_scorer: bool = False
    kept: Mapping[str, bytes] = field(default_factory=dict)
    """By name, the files for the run's folder that are known before it runs."""
    scales: bytes = b""
    """The clients' own, if they must stay out of that folder."""

    @property
    def saves_personal(self) -> bool:
        request = self.assignment and self.assignment.request
        return bool(request and request["saves_personal"])

    @property
    def demands(self) -> tuple[bool, float]:
        """What it wants of a run, beyond its fingerprint: personal weights, and time."""
        return self.saves_personal, (self.assignment and self.assignment.time_limit) or math.inf

    @property
    def backend(self) -> str:
        return self.record["backend"]

    @property
    def third_party(self) -> frozenset[int]:
        return self.assignment.third_party if self.assignment else frozenset()

    def summary(self) -> dict[str, Any]:
        """Return the fields that say which run it is."""
        names = ("label", "algorithm", "aggregator", "backend", "task", "seed", "given", "options")
        return copy.deepcopy({name: v for name, v in self.record.items() if name in names})


class JobFactory:
    """Makes the jobs of one study, which share their data and their packed plugins."""

    def __init__(
        self,
        catalog: Catalog,
        device: str,
        folder: Path,
        device_of: Callable[[StartMessage], str] | None = None,
    ) -> None:
        """`device_of` gives the device that a back end will use, as far as that is known."""
        self._device_of = device_of or (lambda start: device)
        self._catalog, self._device, self._folder = catalog, device, folder
        self._fedreg = code_hashes.of_fedreg()
        self._packed: dict[int, Mapping[str, str]] = {}
        self._prepared = Preparation(folder)

    def population(self, run: Run) -> int:
        """Return the number of clients that a run's rows are dealt to, or 1 if its task fails."""
        try:
            data = self._prepared.clients(run, self._prepared.task(run.config)[0])
        except PartError:  # Its job will say so.
            return 1
        return data.population + data.empty

    def job(self, run: Run) -> Job:
        """Return a run's job, with its data in the folder."""
        if run.skipped:
            return _skipped(run, run.skipped)
        try:
            task, task_hash = self._prepared.task(run.config)
            data = self._prepared.clients(run, task)
            config = run.config.for_population(data.population, data.empty)
            _check_start(config, data, run.seed)
            pooled = pooled_of(config, task)
            is_tuned = bool(run.candidates) and not task.task.is_public
            settings = _settings(config, data)
            config, accountant = accounted(config, len(data.ids), pooled, is_tuned, settings)
            last_round = accountant.last_round() if accountant else None
            scorer = task.scorer
        except PartError as error:
            return Job({**blank_record(run, run.config), "error": str(error)})
        except OverBudget as error:
            return _skipped(run, str(error))
        task = task.scored_by(config.parts.get("metric"))
        if config.bench.tensorboard:
            tensorboard.require_installed()
        _check_score(run, task, config.bench)

        init = self._initial_weights(config)
        devices = self._prepared.devices(config, data, run.seed)
        of_clients = shared_data.save_arrays(settings, self._folder) if settings else None
        files = {"init": init, "devices": devices, "settings": of_clients}
        # The stored files are named by their content, so this covers the values and the partition.
        hashes = {"sha256": code_hashes.hash_of(data.stored), "source_sha256": task_hash}
        hashes |= {f"{name}_sha256": Path(file).stem for name, file in files.items() if file}
        is_secret = seeds.is_secret(config, task.task)
        record: RunRecord = {
            **blank_record(run, config),
            "data": typing.cast(DataSummary, {**data.summary, **hashes}),
            "scores": list(task.scores),
            "better": task.better,
            "privacy": {**accountant.describe(), "is_secret": is_secret} if accountant else None,
            "pooled": pooled,
        }

        backend = self._catalog.find("backend", run.backend)
        sources = [config.parts[role].source for role in config.roles]
        parts = [link for s in sources if isinstance(s, Registered) for link in s.links or [s]]
        plugins = {id(part.plugin): part.plugin for part in parts}
        of_backend, *origins = map(self._pack, (backend.plugin, *plugins.values()))
        start, transformed = self.start(run.backend), _for_a_worker(task.dataset)
        texts = [transformed["origin"][k] for k in ("source", "beside")] if transformed else []
        inputs: list[Any] = [hashes["sha256"], init, task.directions, *filter(None, [devices])]
        inputs += [{"settings": of_clients}] if of_clients else []
        inputs += accountant.keyed() if accountant else []
        inputs += ["secret"] if is_secret else filter(None, [config.run.noise_seed])
        inputs += ["scored by client"] if _is_scored_otherwise(run, config) else []
        fingerprint = Fingerprint(
            key_of(config, run.seed, inputs),
            code_of(
                task.task,
                [of_backend, *origins],
                backend.entry.requires,
                [self._fedreg, self._device_of(start), *texts],
            ),
            min(config.bench.rounds, last_round or config.bench.rounds),
        )
        is_personal = config.scored_model == "personal" and bool(data.stored["test"])
        request = RunRequest(
            plugins=origins,
            config=config.to_json(),
            seed=run.seed,
            rounds=fingerprint.rounds,
            key=fingerprint.key,
            data=data.stored,
            tested=data.tested,
            init=init,
            devices=devices,
            settings=of_clients,
            samples=scorer.count if scorer else 0,
            directions=task.directions,
            saves_personal=is_personal and config.bench.save_personal and not run.is_trial,
            beside_personal=run.beside_personal,
            seeds=seeds.seeds_of(config, task.task, run.seed, lambda: str(fingerprint[:2])),
            transformed=transformed,
            is_inquiry=False,
        )
        assignment = Assignment(
            start,
            request,
            config.bench.time_limit,
            frozenset(key for key, plugin in plugins.items() if not plugin.is_built_in),
            ", ".join(str(part) for part in parts if not part.plugin.is_built_in),
            [*shared_data.files_of(data.stored), *filter(None, files.values())],
        )
        place, is_own = place_of(task.task, [of_backend, *origins]), has_own_scorer(task.task)
        kept = {**data.kept, MODEL: description.of_model(config, run.seed, len(data.ids))}
        redrawn = "a node has no random transform to draw. Set random_transform=frozen"
        kept[PLUGINS] = description.of_plugins(origins, redrawn if transformed else None)
        return Job(
            record, assignment, fingerprint, scorer, accountant, place, is_own, kept, data.scales
        )

    def start(self, backend: str) -> StartMessage:
        """Return what starts a worker for a back end."""
        found = self._catalog.find("backend", backend)
        return StartMessage(
            backend=backend,
            device=self._device,
            plugin=self._pack(found.plugin),
            fedreg=self._fedreg,
            python=found.entry.python,
        )

    def _initial_weights(self, config: RunConfig) -> str | None:
        """Return the name of the shared file with a run's `init`, if it has one."""
        if not config.run.init:
            return None
        assert isinstance(config.run.init, Path)
        return shared_data.save_arrays(read_weights(config.run.init), self._folder)

    def _pack(self, plugin: Plugin) -> Mapping[str, str]:
        if id(plugin) not in self._packed:
            self._packed[id(plugin)] = serialize.pack(plugin)
        return self._packed[id(plugin)]


def _settings(config: RunConfig, data: DealtClients) -> Settings:
    if config.run.client_settings is None:
        return {}
    return settings_of(config, data.ids.tolist(), data.known_ids)


def _for_a_worker(dataset: Dataset) -> dict[str, Any] | None:
    if not (transformed := dataset.transformed):
        return None
    if not transformed.items.origin:
        raise Question(
            "A worker can't draw the random transform of a Dataset that is only in this program's "
            'memory. Return it from a function in a file, and give data="FILE.py:FUNCTION".',
            FROZEN,
        )
    return {"origin": transformed.items.origin, "how": transformed.how}


def _is_scored_otherwise(run: Run, config: RunConfig) -> bool:
    """Return whether a global model's main score changes since it stands beside personal ones."""
    metric = config.parts.get("metric")
    differs = "attack" in config.parts or bool(metric and metric.declaration.ranks)
    return differs and run.beside_personal and config.scored_model != "personal"


def _skipped(run: Run, reason: str) -> Job:
    return Job({**blank_record(run, run.config), "status": "skipped", "error": reason})


def _check_score(run: Run, task: LoadedTask, options: BenchOptions) -> None:
    if not (run.is_trial or options.score == "best" or options.target is not None):
        return
    if not task.dataset.test:
        raise InputError("Tuning, target and score=best need rows to score on, but there are none.")
    metric = run.config.parts.get("metric")
    require_reachable(task.scores[0], options.target, metric.declaration.bounds if metric else None)
    if task.better is None:
        raise InputError(
            f"Tuning, target and score=best must know which way {task.scores[0]} improves. Give "
            f"{task.label} the attribute better = {{{task.scores[0]!r}: 'higher'}}, or 'lower'."
        )


def _check_start(config: RunConfig, data: DealtClients, seed: int) -> None:
    options = config.run
    build.cohort_size(options, data.population)
    model = config.parts["model"]
    assert isinstance(model.source, Registered)
    # Any other model may start its framework, which must not happen outside a worker.
    is_plain = model.source.entry.declaration or model.source.backend is None
    if is_plain and not issubclass(model.declaration, ModelFunction):
        initial_weights(model.declared(), Blame(config.labels), data.spec, options, seed)
