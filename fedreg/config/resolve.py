"""Choosing a run's parts, and giving each setting to the option that it is meant for."""

import contextlib
import inspect
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from fedreg.config import defaults, kinship
from fedreg.config.core_options import CONDITIONS, CORE, WITH_A_FLAG
from fedreg.config.run_config import PartConfig, RunConfig
from fedreg.config.settings import OptionId, Setting, parse_settings
from fedreg.config.suggestions import require_known_default
from fedreg.errors import InputError, suggest
from fedreg.protocol import Recipe, Task
from fedreg.protocol.method_typos import require_right_spelling
from fedreg.protocol.model import GROUP
from fedreg.protocol.options import Part, options_of, plain, values_of
from fedreg.protocol.roles import (
    FINETUNING,
    LOCAL_EVALUATION,
    PERSONAL_EVALUATION,
    ROLES,
    Role,
    swappable,
)
from fedreg.registry.catalog import Catalog, Registered
from fedreg.registry.model_function import model_of
from fedreg.registry.reserved import is_reserved

TASK_FOR_FILES = "classification"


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
    taken: Collection[str] = (),
) -> Resolution:
    """Settle one run.

    Only a run `for_bench` takes the task's and the harness's options. `algorithms` are the study's:
    a key that starts with another is not for this run, even if a part has that name. A key with a
    higher number in `layers` overrides one with a lower. `taken` are the names of the options that
    the study's plugins have. Such a bare name reaches nothing that yields, in any of its runs.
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
    free = [each for each in users if each.key not in taken or is_reserved("role", each.key)]
    for role in swappable().values():
        preset = [*general, *special]
        if not is_reserved("role", role.name):  # An aggregator may choose these, as dp its sampler.
            preset = _weakest_first(config, recipe, general, special)
        if part := _choose(catalog, config, role, task, [*preset, *free]):
            config = config.with_part(role.name, part)
    config = _with_implied_evaluation(catalog, config, task, [*general, *special], free)
    config = config.with_part("run", PartConfig("run", CORE["run"]))
    if for_bench:
        config = config.with_part("bench", PartConfig("bench", CORE["bench"]))
        config = config.with_part("task", task)
    free_keys = {each.key for each in free}
    users = [
        each for each in users if each.key in free_keys or _has_older_option(config, each.name)
    ]

    kin = kinship.nearest(catalog, config, task, [*special, *users])
    inherited = defaults.of_kin(config, task, kin.name) if kin else []
    preset = _weakest_first(config, recipe, general, [*inherited, *special])
    is_swapped = any(_role_set_by(config, each) for each in users)
    config = _with_defaults(catalog, config, task, preset, is_swapped)
    config, fitting, winners = _with_users(config, users)
    config = _with_followers(config)

    notes = [*_namesakes(catalog, config, task), *defaults.replaced(config, general)]
    notes += defaults.reset(catalog, config, [*general, *inherited, *mirrored, *own])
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
            name = each.entry.name
            if each.plugin.is_built_in:
                name = catalog.built_in_name("task", name)
    return PartConfig(name, made, values_of(task))


def plugins_options(catalog: Catalog, recipe: Recipe, settings: Sequence[Setting]) -> set[str]:
    """Return the options' names of the third parties' parts that a recipe or some settings name."""
    names: set[str] = set()
    for each in (*defaults.of_recipe(catalog, recipe), *settings):
        if each.name in ROLES and isinstance(each.value, str):
            with contextlib.suppress(InputError):  # Its own run will say what is wrong.
                found = catalog.find(ROLES[each.name].kind, each.value)
                if not found.plugin.is_built_in:
                    options = options_of(found.declaration()).values()
                    names.update(option.name for option in options if not option.yields)
    return names


def _weakest_first(
    config: RunConfig, recipe: Recipe, general: Sequence[Setting], special: Sequence[Setting]
) -> list[Setting]:
    """An algorithm's defaults were chosen with its own aggregator in mind, but with no other."""
    of_aggregator = defaults.of_aggregator(config, recipe)
    if config.parts["aggregator"].name == recipe.aggregator:
        return [*general, *of_aggregator, *special]
    return [*general, *special, *of_aggregator]


def _has_older_option(config: RunConfig, name: str) -> bool:
    return any(not config.declared(option).yields for option in config.named(name))


def _role_set_by(config: RunConfig, setting: Setting) -> str | None:
    """Return the role whose part a setting chooses, if it is such a setting."""
    if setting.name not in swappable():
        return None
    if setting.part:
        is_choice = setting.part == "run" and not is_reserved("role", setting.name)
    else:
        is_built_in = setting.author is not None and setting.author.is_built_in
        is_choice = is_built_in or config.role_key(setting.name) == setting.name
    return setting.name if is_choice else None


def _choose(
    catalog: Catalog, config: RunConfig, role: Role, task: PartConfig, settings: Sequence[Setting]
) -> PartConfig | None:
    """Return the part that the strongest of `settings` puts in a role, if the run has one."""
    if task.declaration.kind in role.absent_in:
        return None
    with_task = config.with_part("task", task)
    part: Any = _default_part(role, settings)
    is_ours = True
    for setting in settings:
        if _role_set_by(with_task, setting) == role.name:
            part, is_ours = setting.value, bool(setting.author and setting.author.is_built_in)
    if role.is_optional and _is_none(part):
        return None
    if role.needs and not issubclass(config.parts[role.leader].declaration, role.needs):
        return None
    if isinstance(part, str):
        if role.was_option and part not in (names := catalog.names(role.kind)):
            # An option's word may be in capitals.
            part = part.strip().lower() if part.strip().lower() in names else part
        name = catalog.built_in_name(role.kind, part, config.backend) if is_ours else part
        return PartConfig(name, catalog.find(role.kind, name, config.backend or None))
    is_network_class = inspect.isclass(part) and not issubclass(part, Part)
    if role.name == "model" and (inspect.isfunction(part) or is_network_class):
        part = model_of(part)()
    if not isinstance(part, role.bases):
        wanted = f"a name or an instance of {' or '.join(base.__name__ for base in role.bases)}"
        hint = " For a Keras, Flax or PyTorch model, give a function that makes it."
        raise InputError(
            f"{role.name} must be {wanted}, not {part!r}.{hint if role.name == 'model' else ''}"
        )
    return PartConfig(type(part).__name__, type(part), values_of(part))


def _default_part(role: Role, settings: Sequence[Setting]) -> str | None:
    local = [s.value for s in settings if s.name == "local" and s.part in (None, "run")]
    if role.name == "evaluation" and local and options_of(CORE["run"])["local"].parse(local[-1]):
        return PERSONAL_EVALUATION if GROUP in local[-1] else LOCAL_EVALUATION
    return role.default


def _with_implied_evaluation(
    catalog: Catalog,
    config: RunConfig,
    task: PartConfig,
    preset: Sequence[Setting],
    users: Sequence[Setting],
) -> RunConfig:
    """Fine-tuning or an own model makes the evaluation personal, unless another is chosen."""
    with_task = config.with_part("task", task)
    asked = [each for each in (*preset, *users) if _is_unclaimed_finetuning(with_task, each)]
    is_chosen = any(_role_set_by(with_task, each) == "evaluation" for each in users)
    is_default = not any(_role_set_by(with_task, each) == "evaluation" for each in preset)
    has_own_model = config.parts["client_update"].declaration.has_own_model
    is_implied = asked and not _is_zero(asked[-1].value)
    if is_chosen or not (
        is_implied or (has_own_model and is_default and "evaluation" in config.parts)
    ):
        return config
    name = catalog.built_in_name(ROLES["evaluation"].kind, PERSONAL_EVALUATION)
    found = catalog.find(ROLES["evaluation"].kind, name, config.backend or None)
    return config.with_part("evaluation", PartConfig(name, found))


def _is_unclaimed_finetuning(config: RunConfig, setting: Setting) -> bool:
    parts = None, "evaluation", PERSONAL_EVALUATION
    is_meant = setting.name == FINETUNING and setting.part in parts
    return is_meant and "evaluation" in config.parts and not config.named(FINETUNING, setting.part)


def _is_none(value: Any) -> bool:
    return str(value).strip().lower() == "none"


def _is_zero(value: Any) -> bool:
    return str(value).strip() == "0"


def _with_defaults(
    catalog: Catalog,
    config: RunConfig,
    task: PartConfig,
    settings: Sequence[Setting],
    is_swapped: bool,
) -> RunConfig:
    """Apply defaults. A part that the user gave as an object keeps the values that it has."""
    for default in settings:
        if _role_set_by(config, default):
            continue
        if all(each.role == "task" for each in config.named(default.name, default.part)):
            require_known_default(catalog, config, task, default, is_swapped)
        for option in defaults.targets(catalog, config, default):
            if option.role in CORE or isinstance(config.parts[option.role].source, Registered):
                config = config.with_value(option, default.value)
    return config


def _with_users(
    config: RunConfig, settings: Sequence[Setting]
) -> tuple[RunConfig, frozenset[str], dict[OptionId, Setting]]:
    """Apply the user's settings. Also return the keys that fit, and each option's last setting."""
    winners: dict[OptionId, Setting] = {}
    fitting = set()
    for setting in settings:
        if role := _role_set_by(config, setting):
            # It has been applied. A choice of part counts as an option of the run.
            is_met = role in config.parts or (ROLES[role].is_optional and _is_none(setting.value))
            option = OptionId("run", role) if is_met else None
        elif option := _option_of(config, setting):
            config = config.with_value(option, setting.value, is_users=True)
        elif _is_unclaimed_finetuning(config, setting) and _is_zero(setting.value):
            option, setting = OptionId("run", FINETUNING), replace(setting, value=0)
        if option:
            winners[option] = setting
            fitting.add(setting.key)
    # So a grid over partitions has no runs that differ in name only. If no run uses such an
    # option, its key fits none, which is an error.
    for option, (decider, holds, _) in CONDITIONS.items():
        if option in winners and not holds((part := config.parts[option.role]).value(decider)):
            values = {k: v for k, v in part.values.items() if k != option.name}
            config = config.with_part(option.role, replace(part, values=values))
            fitting.remove(winners.pop(option).key)
    return config, frozenset(fitting), winners


def _option_of(config: RunConfig, setting: Setting) -> OptionId | None:
    """Return the one option that a user's setting is for, if the run has it."""
    if setting.key == "epsilon" and config.named("max_epsilon"):  # The budget of a `Privacy`.
        raise InputError(
            "epsilon is no privacy budget: that is max_epsilon or target_epsilon. For an "
            "optimizer's constant, write server_update.epsilon."
        )
    found = config.claimants(setting.name, setting.part)
    if not setting.part and WITH_A_FLAG.get(setting.name) in found:
        return WITH_A_FLAG[setting.name]
    if len(found) > 1:
        spelt = " or ".join(f"{role}.{name}" for role, name in found)
        raise InputError(
            f"{setting.key} is an option of several parts of {config.algorithm}. Write {spelt}."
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
    used += [(swappable()[role].kind, config.parts[role].name) for role in config.roles]
    for kind, name in used:
        if note := catalog.namesake_note(kind, name):
            yield note


def _bypassed(config: RunConfig, winners: Mapping[OptionId, Setting]) -> Iterator[str]:
    """Yield a note for each plugin's option whose name the user set, but as that of a flag."""
    for name, flagged in WITH_A_FLAG.items():
        if flagged not in winners or winners[flagged].part:
            continue
        for role, _ in (each for each in config.claimants(name) if each not in winners):
            yield (
                f"The option {name} of {config.parts[role].name} stays "
                f"{plain(config.parts[role].value(name))}. To change it, set {role}.{name}."
            )


def _as_given(config: RunConfig, option: OptionId, typed: Any) -> Any:
    parsed = config.parts[option.role].values.get(option.name)
    if isinstance(parsed, float) and re.fullmatch(r"\s*[-+]?\d+\s*", str(typed)):
        return int(parsed)  # So that a label says 1, as the user did, and not 1.0.
    return parsed if isinstance(parsed, int | float) else plain(typed)
