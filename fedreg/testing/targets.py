"""From a name or a file to what is checked: algorithms, and parts in a host algorithm."""

import typing
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fedreg.errors import InputError, suggest
from fedreg.protocol import Recipe, TaskKind
from fedreg.protocol.roles import recipe_roles, role_of
from fedreg.registry import catalog, single_file
from fedreg.registry.catalog import Catalog, Registered, entries_of
from fedreg.registry.registration import kinds, words

KINDS: tuple[TaskKind, ...] = typing.get_args(TaskKind)


@dataclass(frozen=True)
class Target:
    """What is checked, and the run that exercises it."""

    of: Registered
    recipe: Recipe
    task_kind: TaskKind
    roles: frozenset[str]
    """The roles in which its own code runs."""
    settings: Mapping[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        host = "" if self.of.kind == "algorithm" else f", in {self.recipe.name}"
        return f"{words(self.of.kind)} {self.of.entry.name}{host}"


def find(name: str, plugins: Sequence[str | Path]) -> tuple[Catalog, list[Target]]:
    """Return the targets that a plugin's file, or any name of `fedreg list`, stands for."""
    is_file = name.endswith(".py")
    known = catalog.load([*plugins, name] if is_file else plugins)
    if is_file:
        file = str(Path(name).expanduser().resolve())
        (plugin,) = (each for each in known.plugins if (each.origin or {}).get("file") == file)
        entries = entries_of(plugin)
    else:
        entries = _named(known, name)
    unique = {(each.kind, each.entry.name): each for each in entries}
    recipes = [each.entry for each in unique.values() if each.kind == "algorithm"]
    # A part is checked along with an algorithm that uses it.
    covered = {(role.kind, getattr(r, role.name)) for r in recipes for role in recipe_roles()}
    for key in unique:
        known.forms(*key)  # Refuses a name that is registered twice.
    return known, [_target(known, each) for key, each in unique.items() if key not in covered]


def _named(known: Catalog, name: str) -> list[Registered]:
    if single_file.names_a_function(name):
        return [known.find("model", name)]
    found = [known.find(kind, name) for kind in kinds() if name in known.names(kind)]
    for plugin in (each for each in known.plugins if name in (each.name, each.package)):
        if plugin.error:
            raise InputError(f"The {plugin} failed to load: {plugin.error}")
        # The built-in tasks would be downloaded.
        found += [e for e in entries_of(plugin) if not (plugin.is_built_in and e.kind == "task")]
    if not found:
        names = [each for kind in kinds() for each in known.names(kind)]
        hint = suggest(name, [*names, *(plugin.name for plugin in known.plugins)])
        raise InputError(f"Unknown name {name!r}. {hint}{known.failures()}")
    return found


def _target(known: Catalog, of: Registered) -> Target:
    name = known.name_of(of)
    if of.kind in ("algorithm", "backend"):
        recipe = known.recipe(name) if of.kind == "algorithm" else _host(known, "classification")
        roles = frozenset(role.name for role in recipe_roles())
        return Target(of, recipe, _kind_of(known, recipe), roles)
    declared = of.declaration()
    if of.kind == "task":
        return Target(of, _host(known, declared.kind), declared.kind, frozenset())
    if of.kind == "partition":
        settings = {"partition": name}
        return Target(of, _host(known, "classification"), "classification", frozenset(), settings)
    role = role_of(of.kind, declared)
    for recipe in _own_recipes(known, of):
        if getattr(recipe, role, None) == name:
            return Target(of, recipe, _kind_of(known, recipe), frozenset([role]))
    if not (fitting := [kind for kind in KINDS if kind in declared.task_kinds]):
        raise InputError(f"The task_kinds of {of} must hold one of {', '.join(KINDS)}.")
    settings = {role: name, **declared.checked_with}
    return Target(of, _host(known, fitting[0]), fitting[0], frozenset([role]), settings)


def _host(known: Catalog, kind: TaskKind) -> Recipe:
    name = "gan" if kind == "generation" else "fedavg"
    return known.recipe(known.built_in_name("algorithm", name))


def _own_recipes(known: Catalog, of: Registered) -> Iterator[Recipe]:
    for plugin in known.plugins:
        if plugin.package == of.plugin.package:
            yield from plugin.entries.get("algorithm", ())


def _kind_of(known: Catalog, recipe: Recipe) -> TaskKind:
    kind: TaskKind = known.find("task", recipe.task).declaration().kind
    return kind
