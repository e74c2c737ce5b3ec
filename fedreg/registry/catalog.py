"""Looking up what the plugins registered."""

import functools
import importlib.util
import pkgutil
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fedreg.engine.backend import Backend
from fedreg.errors import InputError, suggest
from fedreg.protocol import (
    Attack,
    ClientUpdate,
    CohortAggregator,
    Model,
    Recipe,
    ServerUpdate,
    StreamingAggregator,
    Task,
)
from fedreg.registry.discovery import Plugin, installed_plugins

BASES: dict[str, tuple[type[Any], ...]] = {
    "client_update": (ClientUpdate,),
    "aggregator": (StreamingAggregator, CohortAggregator),
    "server_update": (ServerUpdate,),
    "attack": (Attack,),
    "model": (Model,),
    "task": (Task,),
    "backend": (Backend,),
}
RECIPE_ROLES = {
    "client_update": "client_update",
    "aggregator": "aggregator",
    "server_update": "server_update",
    "evaluation": "client_update",
}
"""The roles that a recipe fills, and the kind of part in each."""


class NotOnBackend(InputError):
    """A part exists, but has no form for this back end."""


@dataclass(frozen=True)
class Registered:
    """An entry, with the plugin that it came from."""

    kind: str
    entry: Any
    plugin: Plugin

    def __str__(self) -> str:
        return f"the {words(self.kind)} {self.entry.name!r} ({self.plugin})"

    @property
    def backend(self) -> str | None:
        """The one back end that it is written for, if any."""
        return getattr(self.entry, "backend", None)

    def load(self) -> type[Any]:
        """Import the class, and so perhaps a framework."""
        target = self.entry.target
        try:
            target = pkgutil.resolve_name(target) if isinstance(target, str) else target
        except Exception as error:
            raise InputError(f"Can't import {self}: {type(error).__name__}: {error}") from error
        if not isinstance(target, type) or not issubclass(target, BASES[self.kind]):
            bases = " or ".join(base.__name__ for base in BASES[self.kind])
            raise InputError(f"Can't use {self}: it must be a subclass of {bases}.")
        return target

    def declaration(self) -> type[Any]:
        """Return the class that holds the options, without a framework where that is possible."""
        return self.entry.declaration or self.load()

    @property
    def summary(self) -> str:
        """The first line of its description, if that is known without an import."""
        if isinstance(self.entry, Recipe):
            return self.entry.description
        known = self.entry.declaration or self.entry.target
        return "" if isinstance(known, str) else (known.__doc__ or "").partition("\n")[0]


class Catalog:
    """Everything that a set of plugins registered."""

    def __init__(self, plugins: Sequence[Plugin]) -> None:
        self.plugins = plugins
        self._entries: dict[str, dict[str, list[Registered]]] = {}
        for plugin in plugins:
            for kind, entries in plugin.entries.items():
                by_name = self._entries.setdefault(kind, {})
                for entry in entries:
                    by_name.setdefault(entry.name, []).append(Registered(kind, entry, plugin))

    def names(self, kind: str) -> list[str]:
        """Return the names of one kind, sorted."""
        return sorted(self._entries.get(kind, ()))

    def forms(self, kind: str, name: str) -> list[Registered]:
        """Return what is registered under a name: one entry, or one for each of some back ends."""
        found = self._entries.get(kind, {}).get(name)
        if not found:
            hint = suggest(str(name), self.names(kind))
            raise InputError(f"Unknown {words(kind)} {name!r}. {hint}{self.failures()}")
        for index, one in enumerate(found):
            for other in found[:index]:
                if one.backend == other.backend or None in (one.backend, other.backend):
                    raise InputError(
                        f"The {words(kind)} {name!r} is registered twice: by {other.plugin} and by "
                        f"{one.plugin}. Uninstall or rename one."
                    )
        return found

    def find(self, kind: str, name: str, backend: str | None = None) -> Registered:
        """Return the entry that serves a back end; without one, any."""
        forms = self.forms(kind, name)
        for form in forms:
            if backend is None or form.backend in (None, backend):
                return form
        only = ", ".join(str(form.backend) for form in forms)
        raise NotOnBackend(f"The {words(kind)} {name!r} is written for {only}, not for {backend}.")

    def recipe(self, name: str) -> Recipe:
        """Return an algorithm's recipe."""
        recipe: Recipe = self.find("algorithm", name).entry
        return recipe

    def backends_of(self, recipe: Recipe) -> list[str]:
        """Return the back ends, installed or not, that have all of a recipe's parts."""
        served = [
            {form.backend for form in self.forms(kind, getattr(recipe, role))}
            for role, kind in RECIPE_ROLES.items()
            if getattr(recipe, role)
        ]
        return [b for b in self.names("backend") if all(each & {b, None} for each in served)]

    def missing(self, backend: str) -> str | None:
        """Return how to get a back end that isn't installed, or None if it is."""
        entry = self.find("backend", backend).entry
        absent = [module for module in entry.requires if importlib.util.find_spec(module) is None]
        if not absent:
            return None
        how = f"To get it: {entry.install}" if entry.install else f"It needs {', '.join(absent)}."
        return f"The {backend} back end is not installed. {how}"

    def failures(self) -> str:
        """Return a sentence on each plugin that failed, as it may have held a missing name."""
        return "".join(f" The {p} failed to load: {p.error}" for p in self.plugins if p.error)


def words(kind: str) -> str:
    """Return a kind as it is written in a sentence."""
    return "back end" if kind == "backend" else kind.replace("_", " ")


@functools.cache
def installed() -> Catalog:
    """Return the catalog of the installed plugins."""
    return Catalog(installed_plugins())
