"""inputs.json and model.json: what a run saves, beside its weights, so that it can predict."""

import json
import typing
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, Literal, NotRequired, TypedDict

import numpy as np

from fedreg.config.run_config import RunConfig
from fedreg.data import cache
from fedreg.data.clients import FederatedData
from fedreg.data.encoding import Encoding
from fedreg.data.labels import class_names_of
from fedreg.protocol import Dataset, Task, TaskKind
from fedreg.protocol.options import plain
from fedreg.registry.catalog import Registered
from fedreg.results.files import FORMAT


class Inputs(TypedDict):
    """The content of inputs.json."""

    format: int
    kind: TaskKind
    spec: dict[str, Any]
    class_names: list[str]
    arrays: dict[str, tuple[list[int], str]]
    """For each column of a batch, one row's shape and its type."""
    range: tuple[float, float] | None
    """Of `x` in the training rows, once it is scaled, if it is floats."""
    clients: Literal["own", "replaced", "made"]
    """Whether they are the data's own, a partition in place of those, or a partition alone."""
    encoding: Encoding
    is_beside_personal: NotRequired[bool]
    """Its usual metrics were then taken as a personal run's are."""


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
    run: NotRequired[Origin]


def of_inputs(task: Task, dataset: Dataset, data: FederatedData, beside_personal: bool) -> bytes:
    """Describe how raw rows become a batch, and what the outputs stand for.

    For an unpooled task it holds nothing that was computed from the rows. The clients' scales are
    then kept in the user's cache.
    """
    columns, encoding = data.train.columns, typing.cast(Encoding, dict(dataset.encoding))
    if data.scaling:
        encoding["scaling"] = data.scaling
    span, x = None, columns.get("x")
    if x is not None and x.dtype.kind == "f" and x.size:
        span = float(np.fmin.reduce(x, None)), float(np.fmax.reduce(x, None))
    is_own, has_own = data.summary["partition"] == "own", dataset.train.clients is not None
    inputs: Inputs = {
        "format": FORMAT,
        "kind": task.kind,
        "spec": asdict(data.spec),
        "class_names": class_names_of(dataset),
        "arrays": {name: (list(each.shape[1:]), each.dtype.name) for name, each in columns.items()},
        "range": span,
        "clients": "own" if is_own else "replaced" if has_own else "made",
        "encoding": encoding,
    }
    if beside_personal:
        inputs["is_beside_personal"] = True
    if task.unpooled:
        inputs["range"], inputs["spec"]["baseline"] = None, None
        if data.scaling:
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
    if source := described["source"]:
        cache.remember("trained", code_of(source))
    return json.dumps(described).encode()


def code_of(source: Mapping[str, str]) -> bytes:
    """Return all that runs of a single file: its text and its neighbours'."""
    return json.dumps([source["source"], source["beside"]]).encode()
