"""From what the user asked for to a list of runs. Every name and option is checked here."""

import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fedreg.errors import InputError
from fedreg.protocol import Task
from fedreg.protocol.options import plain
from fedreg.registry.catalog import Catalog, NotOnBackend, Registered
from fedreg.registry.resolve import choose_task, resolve
from fedreg.registry.run_options import require_device
from fedreg.registry.setup import Setup
from fedreg.registry.unknown import unused

DEFAULT_ALGORITHMS = ("fedavg", "flars", "reconstruction", "gan")
DEFAULT_BACKENDS = ("jax", "tf")
TASK_FOR_FILES = "classification"


@dataclass(frozen=True)
class Study:
    """A comparison. Each key of `grid` has one value or several."""

    algorithms: Sequence[str] | None
    backends: Sequence[str] | None
    task: Task | str | None
    grid: Mapping[str, Sequence[Any]]
    seeds: int
    device: str


@dataclass(frozen=True)
class Run:
    """One algorithm, with one setting and seed, on one back end."""

    backend: str
    setup: Setup
    seed: int
    given: Mapping[str, Any]
    """The user's settings that it runs with."""
    skipped: str | None


def expand(study: Study, catalog: Catalog) -> tuple[list[Run], list[str]]:
    """Return a study's runs, and a line for each default back end that isn't installed."""
    require_device(study.device)
    if isinstance(study.seeds, bool) or not isinstance(study.seeds, int) or study.seeds < 1:
        raise InputError(f"seeds={study.seeds!r} is not valid: expected a count, at least 1.")
    for key, values in study.grid.items():
        if not values:
            raise InputError(f"{key} is an empty list: give it at least one value.")
        if any(repr(value) in map(repr, values[:index]) for index, value in enumerate(values)):
            raise InputError(
                f"{key} has a value twice, but several values are a grid, with a run for each. "
                "Layers' widths are written 64x64."
            )
    algorithms = _names("algorithm", study.algorithms, DEFAULT_ALGORITHMS)
    backends, notes = _backends(study, catalog)
    runs: dict[tuple[Any, ...], Run] = {}
    used: set[str] = set()
    for algorithm in algorithms:
        for values in itertools.product(*study.grid.values()):
            settings = dict(zip(study.grid, values, strict=True))
            for run, keys in _runs(study, catalog, algorithm, algorithms, backends, settings):
                used |= keys
                # A key that this algorithm lacks would otherwise repeat the run for each value.
                options = json.dumps(run.setup.options())
                runs.setdefault((algorithm, options, run.backend, run.seed), run)
    for key in sorted(study.grid.keys() - used):
        raise unused(catalog, key, [run.setup for run in runs.values()])
    if all(run.skipped for run in runs.values()):
        raise InputError(f"Nothing can run. {next(iter(runs.values())).skipped}")
    return list(runs.values()), notes


def _names(kind: str, given: Sequence[str] | None, default: Sequence[str]) -> list[str]:
    if given is not None and not given:
        raise InputError(f"Name at least one {kind}.")
    return list(dict.fromkeys(given or default))


def _backends(study: Study, catalog: Catalog) -> tuple[list[str], list[str]]:
    missing = {b: catalog.missing(b) for b in _names("back end", study.backends, DEFAULT_BACKENDS)}
    notes = [reason for reason in missing.values() if reason]
    if notes and (study.backends or len(notes) == len(missing)):
        raise InputError(" ".join(notes))
    return [backend for backend, reason in missing.items() if not reason], notes


def _runs(
    study: Study,
    catalog: Catalog,
    algorithm: str,
    rivals: Sequence[str],
    backends: Sequence[str],
    settings: Mapping[str, Any],
) -> Iterator[tuple[Run, set[str]]]:
    recipe = catalog.recipe(algorithm)
    task = choose_task(
        catalog, study.task or (TASK_FOR_FILES if "data" in settings else recipe.task)
    )
    for backend in backends:
        skipped = None
        try:
            setup, used = resolve(
                catalog, recipe, backend, task, settings, for_bench=True, rivals=rivals
            )
        except NotOnBackend as error:
            skipped = str(error)
            setup, used = resolve(
                catalog, recipe, None, task, settings, for_bench=True, rivals=rivals
            )
        skipped = setup.misfit(task) or skipped
        _require_sendable(setup)
        given = {key: plain(value) for key, value in settings.items() if used.get(key)}
        given = json.loads(json.dumps(given, default=str))
        for seed in range(study.seeds):
            yield Run(backend, setup, seed, given, skipped), set(used)


def _require_sendable(setup: Setup) -> None:
    objects = [r for r in setup.slots if not isinstance(setup.choices[r].source, Registered)]
    plain_types = (str, int, float, type(None))
    objects += [k for k, value in setup.options().items() if not isinstance(value, plain_types)]
    if objects:
        raise InputError(
            f"{objects[0]} is a Python object, which can't be sent to a worker process. Give a "
            "name or a file, or run it in this process with fedreg.get(...).build(...)."
        )
