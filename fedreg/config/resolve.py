"""Choosing a run's parts, and giving each setting to the option that it is meant for."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from fedreg.config import defaults
from fedreg.config.core_options import CORE, WITH_A_FLAG, idle_without
from fedreg.config.run_config import PartConfig, RunConfig
from fedreg.config.settings import OptionId, Setting, parse_settings
from fedreg.config.suggestions import partitions_with, require_known_default
from fedreg.errors import InputError, suggest
from fedreg.protocol import Recipe, Task
from fedreg.protocol.method_typos import require_right_spelling
from fedreg.protocol.model import GROUP
from fedreg.protocol.options import options_of, plain, values_of
from fedreg.protocol.roles import (
    LOCAL_EVALUATION,
    PERSONAL_EVALUATION,
    ROLES,
    Role,
    role_of,
    swappable,
)
from fedreg.registry.catalog import Catalog, Registered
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

    usual = catalog.built_in("metric")
    config = RunConfig(recipe.name, backend or "", {}, recipe.mirrors, usual_metrics=usual)
    for role in swappable().values():
        preset = _weakest_first(config, recipe, general, special)
        if part := _choose(catalog, config, role, task, [*preset, *users]):
            config = config.with_part(role.name, part)
    config = replace(config, usual_client=recipe.client_update)
    config = _with_implied(catalog, config, [*general, *special, *users])
    config = config.with_part("run", PartConfig("run", CORE["run"]))
    if for_bench:
        config = config.with_part("bench", PartConfig("bench", CORE["bench"]))
        config = config.with_part("task", task)
    config = config.with_part("partition", choose_partition(catalog, task, users))
    kin = defaults.nearest(catalog, config, task, [*special, *users])
    inherited = defaults.of_kin(config, task, kin.name) if kin else []
    preset = _weakest_first(config, recipe, general, [*inherited, *special])
    is_swapped = any(each.name in swappable() for each in users)
    config = _with_defaults(catalog, config, task, preset, is_swapped)
    config, fitting, winners = _with_users(catalog, config, users)
    config = _with_followers(config)

    notes = [*_namesakes(catalog, config, task), *defaults.replaced(config, general)]
    tuned = {_option_of(config, each): each for each in (*general, *inherited, *mirrored, *own)}
    notes += defaults.reset(config, {option: each for option, each in tuned.items() if option})
    notes += _bypassed(config, winners)
    given = {each.key: _as_given(config, option, each.value) for option, each in winners.items()}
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
        each for each in settings if each.name == role.name and _option_of(config, each) == choice
    ]
    if chosen:
        part, author = chosen[-1].value, chosen[-1].author
        is_ours = bool(author and author.is_built_in)
    if role.is_optional and _is_none(part):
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


def _with_implied(catalog: Catalog, config: RunConfig, settings: Sequence[Setting]) -> RunConfig:
    """Swap in each part that a changed option implies, unless the user has chosen that role's."""
    chosen = {each.name for each in settings if not each.author}
    for role in (ROLES[name] for name in config.roles if name not in chosen):
        for entry, name, setting in _implying(catalog, role, config, settings):
            if _is_changed(entry, name, setting.value):
                own = catalog.name_of(entry)
                found = catalog.find(role.kind, own, config.backend or None)
                config = config.with_part(role.name, PartConfig(own, found))
    return config


def _implying(
    catalog: Catalog, role: Role, config: RunConfig, settings: Sequence[Setting]
) -> Iterator[tuple[Registered, str, Setting]]:
    """Yield each part's option that `implies_part`, with its last setting, if no part has it."""
    for entry in catalog.entries(role.kind):
        part, prefixes = entry.known_class, (None, role.name, entry.entry.name)
        for name, option in options_of(part).items() if part else ():
            if part and option.implies_part and role_of(role.kind, part) == role.name:
                meant = [each for each in settings if each.name == name and each.part in prefixes]
                if meant and not config.named(name, meant[-1].part):
                    yield entry, name, meant[-1]


def _is_changed(entry: Registered, name: str, value: Any) -> bool:
    part = PartConfig(entry.entry.name, entry)
    return bool(part.with_value(name, value).value(name) != part.value(name))


def _is_none(value: Any) -> bool:
    return str(value).strip().lower() == "none"


def _with_defaults(
    catalog: Catalog,
    config: RunConfig,
    task: PartConfig,
    settings: Sequence[Setting],
    is_swapped: bool,
) -> RunConfig:
    """Apply defaults. A part that the user gave as an object keeps the values that it has."""
    for default in settings:
        option = _option_of(config, default)
        if option is None or option.role == "task":
            require_known_default(catalog, config, task, default, is_swapped)
        elif _is_choice(option) or defaults.is_outranked(config, default, option):
            continue
        elif option.role in CORE or isinstance(config.parts[option.role].source, Registered):
            config = config.with_value(option, default.value)
    return config


def _with_users(
    catalog: Catalog, config: RunConfig, settings: Sequence[Setting]
) -> tuple[RunConfig, frozenset[str], dict[OptionId, Setting]]:
    """Apply the user's settings. Also return the keys that fit, and each option's last setting."""
    winners: dict[OptionId, Setting] = {}
    fitting = set()
    for setting in settings:
        option, role = _option_of(config, setting), setting.name
        if option and _is_choice(option):  # It has been applied.
            is_met = role in config.parts or (ROLES[role].is_optional and _is_none(setting.value))
            option = option if is_met else None
        elif option:
            config = config.with_value(option, setting.value, is_users=True)
        else:  # At its default, an option that would imply a part asks for a run without that.
            for each in config.roles:
                for entry, name, _ in _implying(catalog, ROLES[each], config, [setting]):
                    if not _is_changed(entry, name, setting.value):
                        default = options_of(entry.declaration())[name].default
                        option, setting = OptionId("run", name), replace(setting, value=default)
        if option:
            winners[option] = setting
            fitting.add(setting.key)
    # So a grid over partitions has no runs that differ in name only. If no run uses such an
    # option, its key fits none, which is an error.
    for option in [each for each in winners if _is_idle(catalog, config, each)]:
        part = config.parts[option.role]
        values = {k: v for k, v in part.values.items() if k != option.name}
        config = config.with_part(option.role, replace(part, values=values))
        fitting.remove(winners.pop(option).key)
    return config, frozenset(fitting), winners


def _is_idle(catalog: Catalog, config: RunConfig, option: OptionId) -> bool:
    """Return whether another option has a value under which this one does nothing."""
    if option.role == "run":
        return bool(idle_without(config.parts["run"].values, option.name))
    is_unread = option.role == "task" and option.name not in config.parts["partition"].options
    return is_unread and bool(partitions_with(catalog, option.name))


def _is_choice(option: OptionId) -> bool:
    return option.role == "run" and option.name in swappable()


def _option_of(config: RunConfig, setting: Setting) -> OptionId | None:
    """Return the one option that a setting is for, if the run has it."""
    name, author = setting.name, setting.author
    if setting.key == "epsilon" and not author and config.private:
        raise InputError(
            "epsilon is no privacy budget: that is max_epsilon or target_epsilon. For an "
            "optimizer's constant, write server_update.epsilon."
        )
    found = config.claimants(name, setting.part)
    if author and not found:  # An option that would have followed takes the default itself.
        followers = (each for each in config.named(name) if config.declared(each).follows)
        found = [each for each in followers if ROLES[each.role].leader == setting.part][:1]
    if not setting.part and WITH_A_FLAG.get(name) in found:
        return WITH_A_FLAG[name]
    if len(found) > 1:
        spelt = " or ".join(f"{role}.{name}" for role, name in found)
        whose = f", a default of {author.label}," if author else ""
        raise InputError(
            f"{setting.key}{whose} is an option of several parts of {config.algorithm}. "
            f"Write {spelt}."
        )
    return found[0] if found else None


def _with_followers(config: RunConfig) -> RunConfig:
    """Give each option that follows, and that nobody set, its leader's value."""
    for role in config.roles:
        part = config.parts[role]
        for name in part.options.keys() - part.values.keys():
            if config.follows(option := OptionId(role, name)):
                try:
                    config = config.with_value(option, config.parts[ROLES[role].leader].value(name))
                except InputError as error:
                    raise InputError(f"{error} Set {role}.{name} as well.") from None
    return config


def _namesakes(catalog: Catalog, config: RunConfig, task: PartConfig) -> Iterator[str]:
    used = [("algorithm", config.algorithm), ("backend", config.backend), ("task", task.name)]
    used += [(ROLES[role].kind, config.parts[role].name) for role in ("partition", *config.roles)]
    for kind, name in used:
        if note := catalog.namesake_note(kind, name):
            yield note


def _bypassed(config: RunConfig, winners: Mapping[OptionId, Setting]) -> Iterator[str]:
    """Yield a note for each plugin's option whose name the user set, but as that of a flag."""
    for name, flagged in WITH_A_FLAG.items():
        if flagged not in winners or winners[flagged].part:
            continue
        for role, _ in (each for each in config.named(name) if each not in winners):
            yield (
                f"The option {name} of {config.parts[role].name} stays "
                f"{plain(config.parts[role].value(name))}. To change it, set {role}.{name}."
            )


def _as_given(config: RunConfig, option: OptionId, typed: Any) -> Any:
    parsed = config.parts[option.role].values.get(option.name)
    if isinstance(parsed, float) and re.fullmatch(r"\s*[-+]?\d+\s*", str(typed)):
        return int(parsed)  # So that a label says 1, as the user did, and not 1.0.
    return parsed if isinstance(parsed, int | float) else plain(typed)
