"""Looking up what the plugins registered."""

import contextlib
import importlib.util
import os
import pkgutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedreg.errors import InputError, NotOnBackend, suggest
from fedreg.protocol import Recipe
from fedreg.registry import discovery, files
from fedreg.registry.kinds import BASES, names_or, words
from fedreg.registry.plugin import Plugin

DEFAULT_BACKENDS = ("jax", "tf")
RECIPE_ROLES = {
    "client_update": "client_update",
    "aggregator": "aggregator",
    "server_update": "server_update",
    "evaluation": "client_update",
}
"""The roles that a recipe fills, and the kind of part in each."""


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

    def clashes(self, other: "Registered") -> bool:
        """Return whether both would answer to one name on some back end."""
        is_namesake = (self.kind, self.entry.name) == (other.kind, other.entry.name)
        return is_namesake and (
            self.backend == other.backend or None in (self.backend, other.backend)
        )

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
        self.plugins: list[Plugin] = []
        self._entries: dict[str, dict[str, list[Registered]]] = {}
        for plugin in plugins:
            self._add(plugin)

    def _add(self, plugin: Plugin) -> None:
        self.plugins.append(plugin)
        for each in entries_of(plugin):
            self._entries.setdefault(each.kind, {}).setdefault(each.entry.name, []).append(each)

    def names(self, kind: str) -> list[str]:
        """Return the names of one kind, sorted."""
        return sorted(self._entries.get(kind, ()))

    def forms(self, kind: str, name: str) -> list[Registered]:
        """Return what is registered under a name: one entry, or one for each of some back ends."""
        if kind == "model" and files.names_a_model(name) and name not in self.names(kind):
            self._add(files.model(files.read_model(name)))
        found = self._entries.get(kind, {}).get(name)
        if not found:
            hint = suggest(str(name), self.names(kind))
            raise InputError(f"Unknown {words(kind)} {name!r}. {hint}{self.failures()}")
        for index, one in enumerate(found):
            for other in found[:index]:
                if one.clashes(other):
                    raise InputError(
                        f"The {words(kind)} {name!r} is registered twice: by {other.plugin} and by "
                        f"{one.plugin}. Uninstall or rename one."
                    )
        return found

    def find(self, kind: str, name: str, backend: str | None = None) -> Registered:
        """Return the entry that serves a back end; without one, any."""
        forms = self.forms(kind, name)
        if backend is None:
            return forms[0]
        for wanted in self._served_by(backend):
            for form in forms:
                if form.backend == wanted:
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
        backends = self.names("backend")
        return [b for b in backends if all(each & {*self._served_by(b)} for each in served)]

    def _served_by(self, backend: str) -> list[str | None]:
        """Return whose parts a back end runs, the first choice first."""
        forms = self._entries.get("backend", {}).get(backend, ())
        return [backend, *(form.entry.framework for form in forms), None]

    def missing(self, backend: str) -> str | None:
        """Return how to get a back end that isn't installed, or None if it is."""
        entry = self.find("backend", backend).entry
        absent = [module for module in entry.requires if importlib.util.find_spec(module) is None]
        if not absent:
            return None
        how = f"To get it: {entry.install}" if entry.install else f"It needs {', '.join(absent)}."
        return f"The {backend} back end is not installed. {how}"

    def usable_backends(self, named: Sequence[str] | None) -> tuple[list[str], list[str]]:
        """Return the back ends to use, and a line for each default one that isn't installed."""
        missing = {b: self.missing(b) for b in names_or("backend", named, DEFAULT_BACKENDS)}
        notes = [reason for reason in missing.values() if reason]
        if notes and (named or len(notes) == len(missing)):
            raise InputError(" ".join(notes))
        return [backend for backend, reason in missing.items() if not reason], notes

    def failures(self) -> str:
        """Return a sentence on each plugin that failed, as it may have held a missing name."""
        return "".join(f" The {p} failed to load: {p.error}" for p in self.plugins if p.error)


def entries_of(plugin: Plugin) -> list[Registered]:
    """Return all that a plugin registered."""
    return [Registered(kind, e, plugin) for kind, each in plugin.entries.items() for e in each]


def load(paths: Iterable[str | os.PathLike[str]] = (), *, strict: bool = True) -> Catalog:
    """Return what is installed, what some plugin files register, and what the program has.

    If `strict`, a file that fails to load is an error, since the user named it.
    """
    origins = {origin["file"]: origin for origin in (files.read(Path(path)) for path in paths)}
    with _environment_kept():
        installed = discovery.installed()
        lone = [files.plugin(origin) for origin in origins.values()]
    for plugin in lone if strict else ():
        if plugin.error:
            raise InputError(f"{plugin.package} failed to load: {plugin.error}")
    return Catalog([*installed, *lone, *discovery.in_memory({*map(Path, origins)})])


@contextlib.contextmanager
def _environment_kept() -> Iterator[None]:
    """Undo what an import does to the environment variables, which every worker would inherit."""
    before = dict(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before.items() - os.environ.items())
