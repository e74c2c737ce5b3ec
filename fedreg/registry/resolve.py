"""Giving each `KEY=VALUE` to the part that it is meant for.

A key is `[ALGORITHM.][PART.]OPTION`, where PART is a role or a part's name. A later layer of
settings overrides an earlier one, and within a layer the longer key wins.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

from fedreg.errors import InputError, suggest
from fedreg.protocol import Recipe, Task
from fedreg.protocol.options import Part, options_of, values_of
from fedreg.registry.catalog import BASES, RECIPE_ROLES, Catalog, words
from fedreg.registry.setup import CORE, SLOTS, Choice, Setup

DEFAULT_MODEL = "mlp"


def resolve(
    catalog: Catalog,
    recipe: Recipe,
    backend: str | None,
    task: Choice,
    settings: Mapping[str, Any],
    *,
    for_bench: bool,
    rivals: Collection[str] = (),
) -> tuple[Setup, set[str]]:
    """Return a run's setup, and the keys of `settings` that fit it.

    Only a setup `for_bench` takes the task's and the harness's options. `rivals` are the study's
    other algorithms: a key that starts with one is not for this run, even if a part has that name.
    """
    assert issubclass(task.declaration, Task)
    tuned = task.declaration.defaults
    layers = [
        {key: value for key, value in tuned.items() if "." not in key},
        {role: getattr(recipe, role) for role in RECIPE_ROLES} | dict(recipe.defaults),
        {key: value for key, value in tuned.items() if key.startswith(f"{recipe.name}.")},
        {key: value for key, value in settings.items() if not _is_for_another(key, recipe, rivals)},
    ]
    entries = [
        (layer is layers[-1], key, key.removeprefix(f"{recipe.name}."), layer[key])
        for layer in layers
        for key in sorted(
            layer, key=lambda key: (key.startswith(f"{recipe.name}."), key.count("."))
        )
    ]
    slots = {"model": DEFAULT_MODEL} | {name: v for _, _, name, v in entries if name in SLOTS}
    choices = {role: _choose(catalog, role, slots[role], backend) for role in SLOTS}
    ready_made = {role for role in SLOTS if isinstance(slots[role], Part)}
    choices["run"] = Choice("run", CORE["run"], {})
    if for_bench:
        choices |= {"bench": Choice("bench", CORE["bench"], {}), "task": task}

    used = set()
    for is_users, key, name, value in entries:
        if name in SLOTS:
            used |= {key} if is_users else set()
            continue
        roles = _claimants(choices, name)
        if is_users and len(roles) > 1:
            option = name.rpartition(".")[2]
            spelt = " or ".join(f"{role}.{option}" for role in roles)
            raise InputError(
                f"{key} is an option of several parts of {recipe.name}. Write {spelt}."
            )
        for role in roles if is_users else [r for r in roles if r not in ready_made]:
            choices[role] = _set(choices[role], name.rpartition(".")[2], value, is_users)
            used |= {key} if is_users else set()
    return Setup(recipe.name, backend or "", choices), used


def choose_task(catalog: Catalog, task: str | Task) -> Choice:
    """Return the choice for a task, given by name or as an object."""
    if isinstance(task, str):
        return Choice(task, catalog.find("task", task), {})
    if not isinstance(task, Task):
        raise InputError(f"A task must be a name or come from fedreg.task(), not be {task!r}.")
    name = type(task).__name__
    for plugin in catalog.plugins:
        for entry in plugin.entries.get("task", ()):
            if entry.target in (type(task), f"{type(task).__module__}:{type(task).__qualname__}"):
                name = entry.name
    return Choice(name, type(task), values_of(task))


def unused(catalog: Catalog, key: str, setups: Iterable[Setup]) -> InputError:
    """Return the error for a key that fits none of `setups`."""
    known, prefixes = set(SLOTS), set()
    for setup in setups:
        prefixes |= {setup.algorithm, *setup.choices, *(c.name for c in setup.choices.values())}
        for choice in setup.choices.values():
            known |= options_of(choice.declaration).keys()
    *qualifiers, option = key.split(".")
    for qualifier in qualifiers:
        if qualifier not in prefixes:
            hint = suggest(qualifier, prefixes)
            return InputError(f"In {key!r}, {qualifier!r} is no algorithm or part here. {hint}")
    if option in known:
        return InputError(
            f"{'.'.join(qualifiers)} has no option {option!r}, though another part has."
        )
    if option in options_of(CORE["bench"]):
        return InputError(f"{option} is an option of fedreg.bench, not of an algorithm.")
    if option in options_of(Task):
        return InputError(f"{option} is an option of the task: give it to fedreg.task().")
    if owners := owners_of(catalog, option):
        return InputError(f"{option} fits no run here. It is an option of {', '.join(owners)}.")
    return InputError(f"Unknown option {key!r}. {suggest(option, known)}")


def owners_of(catalog: Catalog, option: str, kinds: Iterable[str] = SLOTS.values()) -> list[str]:
    """Name the installed parts that have an option, as far as is known without importing them."""
    owners = {
        f"the {words(kind)} {entry.name!r}"
        for plugin in catalog.plugins
        for kind in set(kinds)
        for entry in plugin.entries.get(kind, ())
        if option in getattr(entry.declaration or entry.target, "__dataclass_fields__", ())
    }
    return sorted(owners)


def _is_for_another(key: str, recipe: Recipe, algorithms: Collection[str]) -> bool:
    first, dot, _ = key.partition(".")
    return bool(dot) and first != recipe.name and first in algorithms


def _choose(catalog: Catalog, role: str, part: Any, backend: str | None) -> Choice:
    if isinstance(part, str):
        return Choice(part, catalog.find(SLOTS[role], part, backend), {})
    if not isinstance(part, BASES[SLOTS[role]]):
        bases = " or ".join(base.__name__ for base in BASES[SLOTS[role]])
        raise InputError(f"{role} must be a name or an instance of {bases}, not {part!r}.")
    return Choice(type(part).__name__, type(part), values_of(part))


def _claimants(choices: Mapping[str, Choice], key: str) -> list[str]:
    part, _, option = key.rpartition(".")
    return [
        role
        for role, choice in choices.items()
        if part in ("", role, choice.name) and option in options_of(choice.declaration)
    ]


def _set(choice: Choice, option: str, value: Any, is_users: bool) -> Choice:
    values = {**choice.values, option: options_of(choice.declaration)[option].parse(value)}
    return replace(choice, values=values, given=choice.given | ({option} if is_users else set()))
