"""From a study to a list of runs. Every name and option is checked here."""

import itertools
import json
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from fedreg.config.core_options import DRAWN_DEVICES, require_device
from fedreg.config.resolve import TASK_FOR_FILES, Resolution, choose_task, resolve
from fedreg.config.run_config import RunConfig
from fedreg.config.settings import parse_key
from fedreg.config.suggestions import owners_of, unused
from fedreg.errors import InputError, NotOnBackend
from fedreg.harness.study import fairness
from fedreg.harness.study.spec import ENTRY, Candidate, Grid, Run, Settings, Study, StudyEntry
from fedreg.notes import warning
from fedreg.protocol import Task
from fedreg.protocol.options import plain
from fedreg.protocol.roles import ROLES, first_role, swappable
from fedreg.registry.catalog import Catalog, Registered, entries_of
from fedreg.registry.registration import names_or, words
from fedreg.simulation.setup import client_settings

DEFAULT_ALGORITHMS = ("fedavg", "flars", "reconstruction", "gan")
FLAG_OF = {
    "algorithm": "-a ",
    "backend": "-b ",
    "task": "-t ",
    "aggregator": "--aggregator ",
}
MOST_RUNS = 100_000


def expand(
    study: Study, catalog: Catalog, on_step: Callable[[int, int], object] = lambda done, total: None
) -> tuple[list[Run], list[str]]:
    """Return a study's runs, and a line for each plugin file that none of them uses.

    `on_step` is told how many of its settings are checked, and of how many.
    """
    require_device(study.device)
    plain_names = names_or(
        "algorithm", study.algorithms, () if study.entries else DEFAULT_ALGORITHMS
    )
    entries = [*map(StudyEntry, plain_names), *study.entries]
    backends = catalog.usable_backends(study.backends)
    if study.tasks is not None and not study.tasks:
        raise InputError("Name at least one task.")
    tasks: Sequence[Any] = study.tasks or [None]
    grids = [study.settings.joined(entry.settings, ENTRY) for entry in entries]
    sizes = (math.prod(map(len, {**g.grid, **g.tune}.values())) for g in grids)
    total = len(backends) * sum(
        n * len(e.tasks or tasks) for n, e in zip(sizes, entries, strict=True)
    )
    if total * study.seeds > MOST_RUNS:
        raise InputError(
            f"The study has over {MOST_RUNS:,} runs. Use fewer seeds or smaller grids."
        )
    algorithms, done = [entry.algorithm for entry in entries], itertools.count(1)
    expander = _Expander(
        study, catalog, algorithms, backends, lambda: on_step(min(next(done), total), total)
    )
    used: set[str] = set()
    for entry in entries:
        fitting, configs = expander.add(entry, entry.tasks or tasks)
        if idle := sorted(entry.settings.keys() - fitting):
            error = unused(catalog, idle[0], configs)
            raise InputError(f"In the entry {entry.label or entry.algorithm!r}: {error}")
        used |= fitting
    for group, rates in fairness.searches([*expander.runs.values()], catalog.recipe).items():
        expander.tune(group, rates)
    runs = list(expander.runs.values())
    for key in sorted(study.settings.keys() - used):
        is_anothers = owners_of(catalog, parse_key(key).name, swappable())
        if not (study.is_narrowed and key not in study.settings.layers and is_anothers):
            raise unused(catalog, key, [run.config for run in runs])
    client_settings.require_use(run.config for run in runs if not run.seed)
    if all(run.skipped for run in runs):
        fitting = set(catalog.backends_of(catalog.recipe(runs[0].config.algorithm)))
        hint = f" Add -b {min(fitting)}." if fitting and fitting.isdisjoint(backends) else ""
        raise InputError(f"Nothing can run. {runs[0].skipped}{hint}")
    return fairness.under_one_condition(runs, catalog.recipe), [*_idle_files(catalog, runs)]


class _Expander:
    def __init__(
        self,
        study: Study,
        catalog: Catalog,
        algorithms: Sequence[str],
        backends: Sequence[str],
        on_step: Callable[[], object],
    ) -> None:
        self._study, self._catalog = study, catalog
        self._algorithms, self._backends = algorithms, backends
        self.runs: dict[tuple[Any, ...], Run] = {}
        self._groups: list[tuple[StudyEntry, Settings, Any, dict[str, Any]]] = []
        """By tuning group, its entry, that one's settings, its task, and its values of the grid."""
        self._keys: dict[int, list[tuple[Any, ...]]] = {}
        self._on_step = on_step

    def add(self, entry: StudyEntry, tasks: Sequence[Any]) -> tuple[set[str], list[RunConfig]]:
        """Add an entry's runs. Return the keys that fit any, and their configurations."""
        settings, found = self._study.settings.joined(entry.settings, ENTRY), []
        for task, values in itertools.product(tasks, _settings_in(settings.grid)):
            self._groups.append((entry, settings, task, values))
            for backend in self._backends:
                run, trials = self._run(len(self._groups) - 1, backend, settings.tune)
                found += trials
                # A key that this algorithm lacks would otherwise repeat the run for each value.
                options = repr([each.config.options() for each in trials])
                for seed in range(run.seeds):
                    key = entry.label, entry.algorithm, run.task, options, backend, seed
                    if key not in self.runs:
                        self.runs[key] = replace(run, seed=seed)
                        self._keys.setdefault(run.tuning_group, []).append(key)
        return set[str]().union(*(each.fitting for each in found)), [each.config for each in found]

    def tune(self, group: int, rates: Grid) -> None:
        """Have a tuning group's runs choose among some rates."""
        tuned = {backend: self._run(group, backend, rates)[0] for backend in self._backends}
        for key in self._keys[group]:
            self.runs[key] = replace(tuned[self.runs[key].backend], seed=self.runs[key].seed)

    def _run(self, group: int, backend: str, tune: Grid) -> tuple[Run, list[Resolution]]:
        """Return a tuning group's first seed on a back end, and all that was settled for it."""
        entry, settings, task, values = self._groups[group]
        trials = [
            self._resolve(entry, task, backend, values | each, settings.layers)
            for each in _settings_in(tune)
        ]
        usable = [each for each, skipped in trials if not skipped]
        first, skipped = (usable[0], None) if usable else trials[0]
        candidates = _candidates(usable, tune)
        given, seeds = _given(first, values if candidates else settings.keys()), self._study.seeds
        run = Run(backend, first.config, 0, seeds, entry.label, given, skipped, candidates, group)
        return run, [each for each, _ in trials]

    def _resolve(
        self,
        entry: StudyEntry,
        asked: Task | str | None,
        backend: str,
        settings: Mapping[str, Any],
        layers: Mapping[str, int],
    ) -> tuple[Resolution, str | None]:
        """Settle one run. Also return why it must be skipped, if it must."""
        catalog, skipped = self._catalog, None
        recipe = catalog.recipe(entry.algorithm)
        default = TASK_FOR_FILES if "data" in settings else recipe.task
        task = choose_task(catalog, asked or default)
        how: dict[str, Any] = {"for_bench": True, "algorithms": self._algorithms, "layers": layers}
        try:
            found = resolve(catalog, recipe, backend, task, settings, **how)
        except NotOnBackend as error:
            skipped = str(error)
            found = resolve(catalog, recipe, None, task, settings, **how)
        self._on_step()
        _require_sendable(found.config)
        found.config.parts["bench"].make()  # Which checks its options against each other.
        return found, found.config.misfit(task) or skipped


def _settings_in(grid: Grid) -> list[dict[str, Any]]:
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]


def _given(found: Resolution, keys: Collection[str]) -> dict[str, Any]:
    """Return those of some settings that a run has, as JSON holds them."""
    given = {key: value for key, value in found.given.items() if key in keys}
    return dict(json.loads(json.dumps(given, default=str)))


def _candidates(tried: Sequence[Resolution], tuned: Collection[str]) -> list[Candidate]:
    """Return the settings that differ, if there is anything to choose among."""
    if not tuned:
        return []
    distinct: dict[str, Candidate] = {}
    for each in tried:
        distinct.setdefault(
            repr(each.config.options()), Candidate(_given(each, tuned), each.config)
        )
    if len(distinct) < 2:
        return []
    for one, other in itertools.pairwise(_conditions(each.config) for each in distinct.values()):
        if changed := sorted(name for name, _ in one ^ other):
            raise InputError(
                f"{changed[0]} can't be tuned, since it changes the test. Set it instead."
            )
    return list(distinct.values())


def _conditions(config: RunConfig) -> set[tuple[str, str]]:
    """Return what sets the problem, and so is not an algorithm's to choose."""
    of_run = ("mode", "client_settings", "client_dropout", "devices", *DRAWN_DEVICES)
    fixed = {name: getattr(config.run, name) for name in of_run}
    for privacy in config.private.values():
        fixed |= {"delta": privacy.delta, "max_epsilon": privacy.max_epsilon}
        fixed["target_epsilon"] = privacy.target_epsilon
        if not (privacy.max_epsilon or privacy.target_epsilon):  # The least noise would win.
            fixed[privacy.noise_option] = privacy.noise_multiplier
    found = {(name, repr(value)) for name, value in fixed.items()}
    for role, part in config.parts.items():
        if role == "evaluation" and config.scored_model:
            continue  # It scores every test row, with a model that is the algorithm's to make.
        if role == "bench" or (role in ROLES and not ROLES[role].is_tunable):
            found.add((role, part.name))
            # An option that follows is the algorithm's own, even in an evaluation.
            names = [name for name, option in part.options.items() if not option.follows]
            found |= {(n, repr(part.value(n))) for n in names if (role, n) != ("bench", "rounds")}
    return found


def _idle_files(catalog: Catalog, runs: Sequence[Run]) -> Iterator[str]:
    used = {("algorithm", run.config.algorithm) for run in runs}
    used |= {("backend", run.backend) for run in runs}
    for run in runs:
        for role in ("task", "partition", *run.config.roles):
            name = run.config.parts[role].name
            used |= {(ROLES[role].kind, each) for each in (name, *name.split("+"))}
    for plugin in (each for each in catalog.plugins if "file" in (each.origin or ())):
        names = [(each.kind, each.entry.name) for each in entries_of(plugin)]
        if used.isdisjoint(names):
            kind, name = min(names, key=lambda each: each[0] != "algorithm")
            flag = FLAG_OF.get(kind) or f"--set {first_role(kind).name}="
            yield warning(f"no run uses {plugin.package}. For its {words(kind)}, add {flag}{name}.")


def _require_sendable(config: RunConfig) -> None:
    objects = [r for r in config.roles if not isinstance(config.parts[r].source, Registered)]
    objects += [
        key
        for role, part in config.parts.items()
        if role not in ("task", "partition")  # These stay in this process.
        for key, value in part.values.items()
        if not isinstance(plain(value), str | int | float | None)
    ]
    if objects:
        raise InputError(
            f"{objects[0]} is a Python object, but a worker process takes parts by name. Give the "
            "part one with fedreg.register, or run it here with fedreg.get(...).build(...)."
        )
