"""What a run starts from. Most of it needs no framework, so the harness can check it first."""

import fnmatch
import typing
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg.data.federated import FederatedData, federate
from fedreg.data.weights import replace_weights
from fedreg.engine.backend import Backend
from fedreg.engine.checks import blame
from fedreg.engine.client import EXTRAS
from fedreg.engine.parts import Parts
from fedreg.errors import InputError, suggest
from fedreg.protocol import Dataset, DataSpec, Kind, Model, Task
from fedreg.registry.model_function import ModelFunction
from fedreg.registry.run_options import RunOptions
from fedreg.registry.setup import Setup
from fedreg.streams import Purpose, Streams


def require_seed(seed: Any) -> int:
    """Return `seed` if it can key the streams."""
    if isinstance(seed, bool) or not isinstance(seed, int | np.integer) or not 0 <= seed < 2**63:
        raise InputError(f"seed={seed!r} is not valid: expected a whole number, at least 0.")
    return int(seed)


def clients_of(setup: Setup, task: Task, dataset: Dataset, seed: int) -> FederatedData:
    """Return the clients that a run trains and is scored on."""
    mode = setup.choices["run"].value("mode")
    return federate(task, dataset, require_seed(seed), mode, setup.needs_test_clients)


def cohort_size(options: RunOptions, population: int) -> int:
    """Return the expected number of clients a round."""
    if options.clients_per_round == "all":
        return population
    if options.clients_per_round > population:
        raise InputError(
            f"clients_per_round={options.clients_per_round}, but there are only {population} "
            "clients. Lower it, or set clients_per_round=all."
        )
    return options.clients_per_round


def parts_of(setup: Setup, backend: Backend, data: DataSpec, seed: int) -> Parts:
    """Make the parts that train."""
    labels, parts = setup.labels, {}
    for role in (role for role in setup.slots if role != "evaluation"):
        with blame(labels[role], "its constructor"):
            parts[role] = setup.part(role)
    if isinstance(parts["model"], ModelFunction):
        with blame(labels["model"], "being made"):
            parts["model"] = parts["model"].build(
                labels["model"], backend, setup.backend, data, seed
            )
    return Parts(**parts, labels=labels)


def initial_weights(
    model: Model, label: str, data: DataSpec, options: RunOptions, seed: int
) -> tuple[dict[str, NDArray[Any]], dict[str, Kind]]:
    """Return the weights before the first round, and the kind of each."""
    weights, kinds = {}, {}
    with blame(label, "init"):
        for name, value in model.init(data, Streams(seed).at(Purpose.WEIGHTS)).items():
            array = np.asarray(value)
            weights[name] = array.astype(np.int32 if array.dtype.kind in "iu" else np.float32)
            kinds[name] = kind = model.kind(name)
            if kind not in typing.get_args(Kind):
                hint = suggest(str(kind), typing.get_args(Kind))
                raise ValueError(f"{name} has the unknown kind {kind!r}. {hint}")
            if name.startswith(EXTRAS):
                raise ValueError(f"a weight's name may not start with {EXTRAS!r}")
    for pattern in options.local.split("+") if options.local else ():
        matches = [name for name in kinds if fnmatch.fnmatchcase(name, pattern.strip())]
        if not matches:
            raise InputError(f"local={pattern} matches no weight of {label}: {', '.join(kinds)}.")
        kinds.update((name, "local") for name in matches if kinds[name] == "trainable")
    if options.init is not None:
        local = {name for name, kind in kinds.items() if kind == "local"}
        weights = replace_weights(weights, options.init, optional=local)
    return weights, kinds
