"""Reading each run's data, and finding what is wrong with its input before any run starts."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from fedreg.data.federated import FederatedData
from fedreg.data.holdout import with_test_data
from fedreg.data.weights import read_weights
from fedreg.engine.checks import blame
from fedreg.errors import PartError
from fedreg.harness import store
from fedreg.harness.study import Run
from fedreg.protocol import Dataset, SampleScorer, Task
from fedreg.protocol.options import values_of
from fedreg.registry import handover
from fedreg.registry.catalog import Registered
from fedreg.registry.model_function import ModelFunction
from fedreg.registry.setup import Setup
from fedreg.simulation import start
from fedreg.simulation.judge import Judge, judge_of, scorer_of

_PARTITION_OPTIONS = ("partition", "clients", "alpha", "min_client_size")


@dataclass(frozen=True)
class Job:
    """A run's record, still without results, and the request that has a worker fill it in."""

    record: dict[str, Any]
    request: Mapping[str, Any] | None
    """None if the record is already final."""
    judge: Judge = field(default_factory=Judge)
    time_limit: float | None = None
    suspects: str = ""
    """The third-party parts, to name if the worker is lost and can't say which was at fault."""
    guests: frozenset[int] = frozenset()
    """The third-party plugins that the worker loads for it, by identity."""


def prepare(runs: Sequence[Run], scratch: Path) -> list[Job]:
    """Return a job for each run, with its data in `scratch`."""
    data = _Data(scratch)
    packed: dict[int, Mapping[str, str]] = {}
    return [_job(run, data, packed) for run in runs]


class _Source(NamedTuple):
    """A data set as read, with what judges a run on it."""

    dataset: Dataset
    scores: Sequence[str]
    scorer: SampleScorer | None


class _Data:
    """Reads each data set once, and partitions it once for each setting and seed."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._read: dict[str, _Source] = {}
        self._federated: dict[str, tuple[FederatedData, dict[str, Any]]] = {}

    def get(self, setup: Setup, seed: int) -> tuple[_Source, FederatedData, dict[str, Any]]:
        task: Task = setup.part("task")
        source = self._source(task, setup.labels["task"])
        mode = setup.choices["run"].value("mode")
        key = repr((type(task), values_of(task), seed, mode, setup.needs_test_clients))
        if key not in self._federated:
            with blame(setup.labels["task"], "read"):
                data = start.clients_of(setup, task, source.dataset, seed)
            self._federated[key] = data, store.save(data, self._scratch)
        return source, *self._federated[key]

    def _source(self, task: Task, label: str) -> _Source:
        values = [v for k, v in values_of(task).items() if k not in _PARTITION_OPTIONS]
        key = repr((type(task), values))
        if key not in self._read:
            with blame(label, "read"):
                dataset = with_test_data(task, task.read())
                self._read[key] = _Source(dataset, task.scores(dataset), scorer_of(task, dataset))
        return self._read[key]


def _job(run: Run, cache: _Data, packed: dict[int, Mapping[str, str]]) -> Job:
    if run.skipped:
        return Job({**_record(run, run.setup), "status": "skipped", "error": run.skipped}, None)
    try:
        source, data, stored = cache.get(run.setup, run.seed)
        setup = run.setup.for_population(len(data.train))
        _check_start(setup, data, run.seed)
        judge = judge_of(setup, len(data.train), source.scorer)
    except PartError as error:
        return Job({**_record(run, run.setup), "error": str(error)}, None)
    record = _record(run, setup)
    # The stored files are named by their content, so this covers the values and the partition.
    fingerprint = hashlib.sha256(json.dumps(stored, sort_keys=True).encode()).hexdigest()
    record["data"] = {**data.summary, "sha256": fingerprint}
    record |= {"scores": list(source.scores), "privacy": judge.privacy}
    if init := setup.choices["run"].value("init"):
        record["data"]["init_sha256"] = store.digest(read_weights(init))
    parts = [s for role in setup.slots if isinstance(s := setup.choices[role].source, Registered)]
    plugins = {id(part.plugin): part.plugin for part in parts}
    packed |= {key: handover.pack(plugins[key]) for key in plugins.keys() - packed.keys()}
    request = {
        "plugins": [packed[key] for key in plugins],
        "setup": setup.to_json(),
        "seed": run.seed,
        "data": stored,
        "judge": judge.terms(),
    }
    suspects = ", ".join(str(part) for part in parts if not part.plugin.is_built_in)
    guests = frozenset(key for key, plugin in plugins.items() if not plugin.is_built_in)
    return Job(record, request, judge, setup.choices["bench"].value("time_limit"), suspects, guests)


def _check_start(setup: Setup, data: FederatedData, seed: int) -> None:
    options = setup.part("run")
    start.cohort_size(options, len(data.train))
    model = setup.choices["model"]
    assert isinstance(model.source, Registered)
    # Any other model may start its framework, which must not happen outside a worker.
    is_plain = model.source.entry.declaration or model.source.backend is None
    if is_plain and not issubclass(model.declaration, ModelFunction):
        declared: Any = model.declaration(**model.values)
        start.initial_weights(declared, setup.labels["model"], data.spec, options, seed)


def _record(run: Run, setup: Setup) -> dict[str, Any]:
    return {
        "id": None,
        "algorithm": setup.algorithm,
        "aggregator": setup.choices["aggregator"].name,
        "backend": run.backend,
        "task": setup.choices["task"].name,
        "seed": run.seed,
        "device": None,
        "status": "failed",
        "error": None,
        "options": json.loads(json.dumps(setup.options(), default=_name_of)),
        "weighted": _is_weighted(setup),
        "given": dict(run.given),
        "data": {},
        "rounds": 0,
        "scores": [],
        "metrics": {},
        "history": [],
        "counters": {},
        "timing": {},
        "runtime": {},
        "privacy": None,
        "notes": setup.overridden(),
        "weights": None,
        "picture": None,
    }


def _name_of(value: Any) -> str:
    return str(getattr(value, "__name__", value))


def _is_weighted(setup: Setup) -> bool | None:
    """Return whether clients count by their weights, if the aggregator says."""
    aggregator: Any = setup.choices["aggregator"].declaration
    weighted: bool | None = aggregator.weighted
    return False if setup.options().get("weighting") == "uniform" else weighted
