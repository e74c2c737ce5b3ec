"""From what the user asked for to a list of runs. Every name and option is checked here."""

import itertools
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fedreg.errors import InputError, NotOnBackend
from fedreg.protocol import Task
from fedreg.protocol.options import plain
from fedreg.registry.catalog import Catalog, Registered, entries_of
from fedreg.registry.kinds import names_or, words
from fedreg.registry.resolve import choose_task, resolve
from fedreg.registry.run_options import require_device
from fedreg.registry.setup import SLOTS, Setup
from fedreg.registry.unknown import unused

DEFAULT_ALGORITHMS = ("fedavg", "flars", "reconstruction", "gan")
TASK_FOR_FILES = "classification"
FLAGS = {"algorithm": "-a ", "backend": "-b ", "task": "-t ", "aggregator": "--aggregator "}


@dataclass(frozen=True)
class Study:
    """A comparison. Each key of `grid` has one value or several."""

    algorithms: Sequence[str] | None
    backends: Sequence[str] | None
    task: Task | str | None
    grid: Mapping[str, Sequence[Any]]
    seeds: int
    device: str
    plugins: Sequence[str | os.PathLike[str]] = ()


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
    """Return a study's runs, and a line for each back end or plugin file that it does without."""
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
    algorithms = names_or("algorithm", study.algorithms, DEFAULT_ALGORITHMS)
    backends, notes = catalog.usable_backends(study.backends)
    runs: dict[tuple[Any, ...], Run] = {}
    used: set[str] = set()
    for algorithm in algorithms:
        for values in itertools.product(*study.grid.values()):
            settings = dict(zip(study.grid, values, strict=True))
            for run, keys in _runs(study, catalog, algorithm, algorithms, backends, settings):
                used |= keys
                # A key that this algorithm lacks would otherwise repeat the run for each value.
                options = repr(run.setup.options())
                runs.setdefault((algorithm, options, run.backend, run.seed), run)
    for key in sorted(study.grid.keys() - used):
        raise unused(catalog, key, [run.setup for run in runs.values()])
    if all(run.skipped for run in runs.values()):
        raise InputError(f"Nothing can run. {next(iter(runs.values())).skipped}")
    return list(runs.values()), [*notes, *_idle_files(catalog, list(runs.values()))]


def _idle_files(catalog: Catalog, runs: Sequence[Run]) -> Iterator[str]:
    used = {("algorithm", run.setup.algorithm) for run in runs}
    used |= {("backend", run.backend) for run in runs}
    used |= {
        (SLOTS.get(role, role), c.name) for run in runs for role, c in run.setup.choices.items()
    }
    for plugin in (each for each in catalog.plugins if "file" in (each.origin or ())):
        names = [(each.kind, each.entry.name) for each in entries_of(plugin)]
        if used.isdisjoint(names):
            kind, name = min(names, key=lambda each: each[0] != "algorithm")
            flag = FLAGS.get(kind, f"--set {kind}=")
            yield f"Warning: no run uses {plugin.package}. For its {words(kind)}, add {flag}{name}."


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
    objects += [
        key
        for role, choice in setup.choices.items()
        if role != "task"  # It stays in this process.
        for key, value in choice.values.items()
        if not isinstance(plain(value), str | int | float | None)
    ]
    if objects:
        raise InputError(
            f"{objects[0]} is a Python object, but a worker process takes parts by name. Give the "
            "part one with fedreg.register, or run it here with fedreg.get(...).build(...)."
        )
