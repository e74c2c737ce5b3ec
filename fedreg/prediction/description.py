"""What a run saves beside its weights, so that it can predict and be exported."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NotRequired, TypedDict

import numpy as np

from fedreg.config.run_config import RunConfig
from fedreg.data import cache
from fedreg.data.federated import FederatedData
from fedreg.data.new_rows.rows import inputs_of
from fedreg.protocol import Dataset, Task
from fedreg.protocol.options import plain
from fedreg.registry.catalog import Registered
from fedreg.results.files import FORMAT


class Origin(TypedDict):
    """What a model must know of its run. An older run has it only in results.json."""

    backend: str
    seed: int
    clients: int


class Description(TypedDict):
    """The content of model.json."""

    format: int
    name: str
    options: dict[str, Any]
    plugin: dict[str, str]
    """Its `package` and `version`."""
    source: dict[str, str] | None
    """For a model from a single file, that file's text and its neighbours'."""
    local: str | None
    frozen: NotRequired[str | None]
    padding: bool
    is_personal: bool
    has_global_model: NotRequired[bool]
    """It is there only if it is false."""
    run: NotRequired[Origin]


def of_inputs(task: Task, dataset: Dataset, data: FederatedData, beside_personal: bool) -> bytes:
    """Describe how raw rows become a batch, and what the outputs stand for.

    For an unpooled task it holds nothing that was computed from the rows. The clients' scales are
    then kept in the user's cache.
    """
    inputs = inputs_of(task.kind, dataset)
    columns, encoding = data.train.columns, inputs["encoding"]
    inputs["arrays"] = {k: (list(each.shape[1:]), each.dtype.name) for k, each in columns.items()}
    if data.scaling:
        encoding["scaling"] = data.scaling
    if (x := columns.get("x")) is not None and x.dtype.kind == "f" and x.size:
        inputs["range"] = float(np.fmin.reduce(x, None)), float(np.fmax.reduce(x, None))
    if dataset.train.clients is not None:
        inputs["clients"] = "own" if data.summary["partition"] == "own" else "replaced"
    if beside_personal:
        inputs["is_beside_personal"] = True
    if task.unpooled:
        inputs["range"], inputs["spec"]["baseline"] = None, None
        if data.scaling and dataset.scaling != "public":
            encoding["scaling"] = {**data.scaling, "default": None, "clients": {}}
            encoding["scaling"]["rescales"] = dataset.scaling == "client"
    return json.dumps(inputs).encode()


def of_model(config: RunConfig, seed: int, clients: int) -> bytes:
    """Describe how to make a run's model again."""
    model = config.parts["model"]
    assert isinstance(model.source, Registered)
    plugin, origin = model.source.plugin, dict(model.source.plugin.origin or {})
    described: Description = {
        "format": FORMAT,
        "name": model.name,
        "options": {name: plain(value) for name, value in model.values.items()},
        "plugin": {"package": plugin.package, "version": plugin.version},
        "source": origin if "file" in origin else None,
        "local": config.run.local,
        "frozen": config.run.frozen,
        "padding": config.run.padding,
        "is_personal": config.scored_model == "personal",
        "run": {"backend": config.backend, "seed": seed, "clients": clients},
    }
    if not config.parts["client_update"].declaration.has_global_model:
        described["has_global_model"] = False
    return json.dumps(described).encode()


def of_plugins(origins: Sequence[Mapping[str, str]], obstacle: str | None) -> bytes:
    """Keep the single files that a run's parts are from, and any obstacle to exporting it."""
    sources = [dict(each) for each in origins if "file" in each]
    for source in sources:
        cache.remember("trained", code_of(source))
    if any("pickle" in each for each in origins):
        obstacle = "one of its parts was only in a program's memory. Put it in a file, for --plugin"
    described = {"format": FORMAT, "sources": sources, "obstacle": obstacle}
    return json.dumps(described).encode() if sources or obstacle else b""


def code_of(source: Mapping[str, str]) -> bytes:
    """Return all that runs of a single file: its text and its neighbours'."""
    return json.dumps([source["source"], source["beside"]]).encode()
