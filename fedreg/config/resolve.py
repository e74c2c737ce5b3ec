"""Settling a run: choosing its parts, and the order in which its settings apply."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from fedreg.config import defaults, values
from fedreg.config.core_options import CORE
from fedreg.config.implied import with_implied
from fedreg.config.run_config import PartConfig, RunConfig
from fedreg.config.settings import OptionId, Setting, parse_settings
from fedreg.errors import InputError, suggest
from fedreg.protocol import Recipe, Task
from fedreg.protocol.method_typos import require_right_spelling
from fedreg.protocol.model import GROUP
from fedreg.protocol.options import options_of, values_of
from fedreg.protocol.roles import LOCAL_EVALUATION, PERSONAL_EVALUATION, ROLES, Role, swappable
from fedreg.registry.catalog import Catalog
from fedreg.registry.registration import FUNCTIONS, is_function, part_of

TASK_FOR_FILES = "classification"
AUTO = Task.partition


class Resolution(NamedTuple):
    """A run's configuration, and what became of the user's settings."""

    config: RunConfig
    fitting: frozenset[str]
    """The keys that reach an option of this run, even if another key then overrides them."""
    given: dict[str, Any]
    """The settings that it runs with, by key. A number is a number, even if it came as text."""


def resolve(
    catalog: Catalog,
    recipe: Recipe,
    backend: str | None,
    task: PartConfig,
    settings: Mapping[str, Any],
    *,
    for_bench: bool,
    algorithms: Collection[str] = (),
    layers: Mapping[str, int] | None = None,
) -> Resolution:
    """Settle one run.

    Only a run `for_bench` takes the task's and the harness's options. `algorithms` are the study's:
    a key that starts with another is not for this run, even if a part has that name. A key with a
    higher number in `layers` overrides one with a lower.
    """
    users = [
        each
        for each in parse_settings(settings, defaults.names_of(recipe))
        if each.algorithm or not each.part or each.part.partition(".")[0] not in algorithms
    ]
    users.sort(key=lambda each: (layers or {}).get(each.key, 0))
    general, mirrored, own = defaults.of_task(catalog, recipe, task)
    special = [*mirrored, *defaults.of_recipe(catalog, recipe), *own]

    config = RunConfig(recipe.name, backend or "", {}, recipe.mirrors)
    for role in swappable().values():
        preset = _weakest_first(config, recipe, general, special)
        if part := _choose(catalog, config, role, task, [*preset, *users]):
            config = config.with_part(role.name, part)
    config = replace(
        config, usual_client=recipe.client_update, usual_metrics=catalog.built_in("metric")
    )
    config = with_implied(catalog, config, [*general, *special, *users])
    config = config.with_part("run", PartConfig("run", CORE["run"]))
    if for_bench:
        config = config.with_part("bench", PartConfig("bench", CORE["bench"]))
        config = config.with_part("task", task)
    config = config.with_part("partition", choose_partition(catalog, task, users))
    kin = defaults.nearest(catalog, config, task, [*special, *users])
    inherited = defaults.of_kin(config, task, kin.name) if kin else []
    preset = _weakest_first(config, recipe, general, [*inherited, *special])
    is_swapped = any(each.name in swappable() for each in users)
    config = values.with_defaults(catalog, config, task, preset, is_swapped)
    config, fitting, winners = values.with_users(catalog, config, users)
    config = values.with_followers(config)

    notes = [*_namesakes(catalog, config, task), *defaults.replaced(config, general)]
    tuned = {
        values.option_for(config, each): each for each in (*general, *inherited, *mirrored, *own)
    }
    notes += defaults.reset(config, {option: each for option, each in tuned.items() if option})
    notes += values.bypassed(config, winners)
    given = {
        each.key: values.as_given(config, option, each.value) for option, each in winners.items()
    }
    in_order = {key: given[key] for key in settings if key in given}
    is_tuned = bool(mirrored or own or recipe.mirrors in task.declaration.tuned)
    is_tuned |= bool(kin and kin.name in task.declaration.tuned and kin.is_same_as(config))
    for part in config.parts.values():
        declared: Any = part.declaration
        require_right_spelling(declared)
    return Resolution(replace(config, notes=tuple(notes), is_tuned=is_tuned), fitting, in_order)


def make_task(catalog: Catalog, name: str, options: Mapping[str, Any]) -> Task:
    """Return a task with these options."""
    declared = catalog.find("task", name).load()
    if unknown := sorted(options.keys() - options_of(declared).keys()):
        hint = suggest(unknown[0], options_of(declared))
        raise InputError(f"The task {name} has no option {unknown[0]!r}. {hint}")
    made: Task = declared(**options)
    return made


def choose_task(catalog: Catalog, task: str | Task) -> PartConfig:
    """Return the configuration of a task that is given by name or as an object."""
    if isinstance(task, str):
        return PartConfig(task, catalog.find("task", task))
    if not isinstance(task, Task):
        raise InputError(f"A task must be a name or come from fedreg.task(), not be {task!r}.")
    name, made = type(task).__name__, type(task)
    for each in catalog.entries("task"):
        if each.entry.target in (made, f"{made.__module__}:{made.__qualname__}"):
            name = catalog.name_of(each)
    return PartConfig(name, made, values_of(task))


def choose_partition(catalog: Catalog, task: PartConfig, settings: Sequence[Setting]) -> PartConfig:
    """Return the partition that a task names, or that the last of some settings has it name."""
    name = task.values.get("partition", task.declaration.partition)
    for setting in settings if "partition" in task.options else ():
        if setting.name == "partition" and setting.part in (None, "task", task.name):
            name = setting.value
    if name == AUTO:
        name = catalog.built_in_name("partition", name)
    return PartConfig(name, catalog.find("partition", name))


def _weakest_first(
    config: RunConfig, recipe: Recipe, general: Sequence[Setting], special: Sequence[Setting]
) -> list[Setting]:
    """An algorithm's defaults were chosen with its own aggregator in mind, but with no other."""
    if "aggregator" not in config.parts:
        return [*general, *special]
    of_aggregator = defaults.of_aggregator(config, recipe)
    if config.parts["aggregator"].name == recipe.aggregator:
        return [*general, *of_aggregator, *special]
    return [*general, *special, *of_aggregator]


def _choose(
    catalog: Catalog, config: RunConfig, role: Role, task: PartConfig, settings: Sequence[Setting]
) -> PartConfig | None:
    """Return the part that the strongest setting puts in a role, if the run has one."""
    if task.declaration.kind in role.absent_in:
        return None
    config = config.with_part("task", task)
    part: Any = _default_part(config, role, settings)
    is_ours, choice = True, OptionId("run", role.name)
    chosen = [
        each
        for each in settings
        if each.name == role.name and values.option_for(config, each) == choice
    ]
    if chosen:
        part, author = chosen[-1].value, chosen[-1].author
        is_ours = bool(author and author.is_built_in)
    if role.is_optional and values.is_none(part):
        return None
    if role.needs and not issubclass(config.parts[role.leader].declaration, role.needs):
        return None
    if role.replaced_by and issubclass(config.parts[role.leader].declaration, role.replaced_by):
        return None
    if isinstance(part, str):
        name = catalog.built_in_name(role.kind, part) if is_ours else part
        return PartConfig(name, catalog.find(role.kind, name, config.backend or None))
    if role.name in FUNCTIONS and is_function(role.name, part):
        made = part_of(role.name, part)
        return PartConfig(made.__name__, made)
    if not isinstance(part, role.bases):
        wanted = f"a name or an instance of {' or '.join(base.__name__ for base in role.bases)}"
        hint = " For a Keras, Flax or PyTorch model, give a function that makes it."
        raise InputError(
            f"{role.name} must be {wanted}, not {part!r}.{hint if role.name == 'model' else ''}"
        )
    return PartConfig(type(part).__name__, type(part), values_of(part))


def _default_part(config: RunConfig, role: Role, settings: Sequence[Setting]) -> str | None:
    """The server can't be scored without the weights that clients keep."""
    if role.name != "evaluation":
        return role.default
    if config.parts["client_update"].declaration.has_own_model:
        return PERSONAL_EVALUATION
    local = [s.value for s in settings if s.name == "local" and s.part in (None, "run")]
    if local and options_of(CORE["run"])["local"].parse(local[-1]):
        return PERSONAL_EVALUATION if GROUP in local[-1] else LOCAL_EVALUATION
    return role.default


def _namesakes(catalog: Catalog, config: RunConfig, task: PartConfig) -> Iterator[str]:
    used = [("algorithm", config.algorithm), ("backend", config.backend), ("task", task.name)]
    used += [(ROLES[role].kind, config.parts[role].name) for role in ("partition", *config.roles)]
    for kind, name in used:
        if note := catalog.namesake_note(kind, name):
            yield note
