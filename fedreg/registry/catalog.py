"""Looking up what the plugins registered."""

import contextlib
import functools
import importlib.util
import itertools
import os
import pkgutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fedreg.errors import InputError, NotOnBackend, suggest
from fedreg.hookspecs import Entry
from fedreg.protocol import Recipe
from fedreg.protocol.roles import ROLES, first_role, recipe_roles, swappable
from fedreg.registry import discovery, single_file
from fedreg.registry.discovery import Plugin
from fedreg.registry.model_function import ModelFunction
from fedreg.registry.registration import FUNCTIONS, bases, names_or, words

DEFAULT_BACKENDS = ("jax", "tf")
STANDARD = "standard"


@dataclass(frozen=True)
class Registered:
    """An entry, with the plugin that it came from."""

    kind: str
    entry: Any
    plugin: Plugin
    links: tuple["Registered", ...] = ()
    """For a chain such as `crop+flip`, the entries that it is made of."""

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
            problem = f"Can't import {self}: {type(error).__name__}: {error}"
            if install := getattr(self.entry, "install", None):
                problem += f" (to get libraries that fit it: {install})"
            raise InputError(problem) from error
        if not isinstance(target, type) or not issubclass(target, bases()[self.kind]):
            names = " or ".join(base.__name__ for base in bases()[self.kind])
            raise InputError(f"Can't use {self}: it must be a subclass of {names}.")
        return target

    def declaration(self) -> type[Any]:
        """Return the class that holds the options, without a framework where that is possible."""
        return self.entry.declaration or self.load()

    @property
    def known_class(self) -> type[Any] | None:
        """The class that holds the options, if that takes no import."""
        known = self.entry.declaration or self.entry.target
        return known if isinstance(known, type) else None

    @property
    def summary(self) -> str:
        """The first line of its description, if that is known without an import."""
        if isinstance(self.entry, Recipe):
            return self.entry.description
        known = self.known_class
        return (known.__doc__ or "").partition("\n")[0] if known else ""


class Catalog:
    """Everything that a set of plugins registered.

    A name may have a form for each of several back ends, and `PLUGIN:NAME` is one plugin's. A
    third party's name shadows a built-in's, which `standard:NAME` still reaches.
    """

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
        names = self._entries.get(kind, {})
        return sorted({*names, *(self.built_in_name(kind, name) for name in names)})

    def entries(self, kind: str) -> list[Registered]:
        """Return every form of every name of one kind."""
        return [form for forms in self._entries.get(kind, {}).values() for form in forms]

    def built_in(self, kind: str) -> tuple[Registered, ...]:
        """Return fedreg's own entries of one kind."""
        return tuple(form for form in self.entries(kind) if form.plugin.is_built_in)

    def built_in_name(self, kind: str, name: str) -> str:
        """Return the name by which fedreg's own entry is reached, even if it is shadowed."""
        if self._is_chain(kind, name):
            return "+".join(self.built_in_name(kind, link) for link in name.split("+"))
        forms = self._entries.get(kind, {}).get(name, [])
        return name if self._unshadowed(forms) == forms else f"{STANDARD}:{name}"

    def name_of(self, form: Registered) -> str:
        """Return the name that reaches an entry."""
        name: str = form.entry.name
        return self.built_in_name(form.kind, name) if form.plugin.is_built_in else name

    def _unshadowed(self, forms: list[Registered]) -> list[Registered]:
        """A form for a third party's own back end is a port of the built-in, and hides nothing."""
        theirs = [form for form in forms if not form.plugin.is_built_in]
        ours = {None, *(each.entry.name for each in self.built_in("backend"))}
        return theirs if any(form.backend in ours for form in theirs) else forms

    def namesake_note(self, kind: str, name: str) -> str | None:
        """Return a sentence to say so, if a third party's entry has taken a built-in's name."""
        if self._is_chain(kind, name):
            notes = (self.namesake_note(kind, each.strip()) for each in name.split("+"))
            return " ".join(filter(None, notes)) or None
        if (ours := self.built_in_name(kind, name)) == name:
            return None
        return f"This is {self.find(kind, name)}. For fedreg's own, write {ours}."

    def forms(self, kind: str, name: str) -> list[Registered]:
        """Return what is registered under a name: one entry, or one for each of some back ends."""
        is_function = kind in FUNCTIONS and single_file.names_a_function(name)
        if is_function and name not in self.names(kind):
            self._add(single_file.function_plugin(single_file.read_function(kind, name)))
        by_name = self._entries.get(kind, {})
        plugin, _, bare = str(name).partition(":")
        found = self._unshadowed(by_name.get(name, [])) or [
            form
            for form in by_name.get(bare, ())
            if form.plugin.name == plugin or (plugin == STANDARD and form.plugin.is_built_in)
        ]
        found = [form for form in found if form.plugin.name == plugin and bare] or found
        if not found:
            hint = suggest(str(name), self.names(kind))
            for role in swappable().values():
                if name in self._entries.get(role.kind, {}):
                    hint = f"It is a name for --set {role.name}={name}."
            raise InputError(f"Unknown {words(kind)} {name!r}. {hint}{self.failures()}")
        if clash := _clash(found):
            raise InputError(
                f"The {words(kind)} {name!r} is registered twice: by {clash[0].plugin} and by "
                f"{clash[1].plugin}. Uninstall or rename one."
            )
        return found

    def rival_of(self, new: Registered) -> Registered | None:
        """Return the installed entry that a new one would clash with, if there is one."""
        namesakes = self._entries.get(new.kind, {}).get(new.entry.name, ())
        clash = _clash([*(form for form in namesakes if form.plugin.origin), new])
        return clash[0] if clash and clash[1] is new else None

    def find(self, kind: str, name: str, backend: str | None = None) -> Registered:
        """Return the entry that serves a back end; without one, any."""
        if self._is_chain(kind, name):
            chain: Any = first_role(kind).chain
            links = tuple(self.find(kind, each.strip(), backend) for each in name.split("+"))
            plugin = min((each.plugin for each in links), key=lambda each: each.is_built_in)
            classes: Any = [each.load() for each in links]
            return Registered(kind, Entry(name, _chained(chain, *classes)), plugin, links)
        forms = self.forms(kind, name)
        if backend is None:
            return forms[0]
        for wanted in self._served_by(backend):
            for form in forms:
                if form.backend == wanted:
                    return form
        guests = self.find("backend", backend).entry.guests
        for form in forms:
            if form.backend in guests and issubclass(form.known_class or object, ModelFunction):
                return form
        only = ", ".join(str(form.backend) for form in forms)
        raise NotOnBackend(f"The {words(kind)} {name!r} is written for {only}, not for {backend}.")

    def _is_chain(self, kind: str, name: Any) -> bool:
        """Return whether a name is several, joined by +."""
        chains = any(role.chain for role in ROLES.values() if role.kind == kind)
        return chains and "+" in name and name not in self._entries.get(kind, {})

    def recipe(self, name: str) -> Recipe:
        """Return an algorithm's recipe. A built-in one keeps built-in parts that are shadowed."""
        found = self.find("algorithm", name)
        recipe: Recipe = found.entry
        if not found.plugin.is_built_in:
            return recipe
        kinds = {"name": "algorithm", "task": "task", **{r.name: r.kind for r in recipe_roles()}}
        names: dict[str, Any] = {
            field: self.built_in_name(kind, getattr(recipe, field)) for field, kind in kinds.items()
        }
        return replace(recipe, **names)

    def backends_of(self, recipe: Recipe) -> list[str]:
        """Return the back ends, installed or not, that have all of a recipe's parts."""
        served = [
            {form.backend for form in self.forms(role.kind, name)}
            for role in recipe_roles()
            if (name := getattr(recipe, role.name))
        ]
        backends = self.names("backend")
        return [b for b in backends if all(each & {*self._served_by(b)} for each in served)]

    def _served_by(self, backend: str) -> list[str | None]:
        """Return whose parts a back end runs, the first choice first."""
        name = backend.rpartition(":")[2]
        forms = self._unshadowed(self._entries.get("backend", {}).get(name, []))
        return [name, *(form.entry.framework for form in forms), None]

    def missing(self, backend: str) -> str | None:
        """Return how to get a back end that isn't installed, or None if it is."""
        entry = self.find("backend", backend).entry
        absent = [module for module in entry.requires if importlib.util.find_spec(module) is None]
        if not absent:
            return None
        how = f"To get it: {entry.install}" if entry.install else f"It needs {', '.join(absent)}."
        return f"The {backend} back end is not installed. {how}"

    def usable_backends(self, named: Sequence[str] | None) -> list[str]:
        """Return the named back ends, which must be installed, or the default ones that are."""
        missing = {b: self.missing(b) for b in names_or("backend", named, DEFAULT_BACKENDS)}
        reasons = [reason for reason in missing.values() if reason]
        if reasons and (named or len(reasons) == len(missing)):
            raise InputError(" ".join(reasons))
        return [backend for backend, reason in missing.items() if not reason]

    def failures(self) -> str:
        """Return a sentence on each plugin that failed, as it may have held a missing name."""
        return "".join(f" The {p} failed to load: {p.error}" for p in self.plugins if p.error)


@functools.cache
def _chained(chain: Callable[..., type[Any]], *links: Any) -> type[Any]:
    """Runs can share a program only if their parts are of the same classes."""
    return chain(links)


def _clash(forms: Sequence[Registered]) -> tuple[Registered, Registered] | None:
    """Return two third parties' forms that would both answer on some back end, if any would."""
    rivals = [form for form in forms if not form.plugin.is_built_in]
    for one, other in itertools.combinations(rivals, 2):
        if one.backend == other.backend or None in (one.backend, other.backend):
            return one, other
    return None


def entries_of(plugin: Plugin) -> list[Registered]:
    """Return all that a plugin registered."""
    return [Registered(kind, e, plugin) for kind, each in plugin.entries.items() for e in each]


def load(paths: Iterable[str | os.PathLike[str]] = (), *, strict: bool = True) -> Catalog:
    """Return what is installed, what some plugin files register, and what the program has.

    If `strict`, a file that fails to load is an error, since the user named it.
    """
    origins = {
        origin["file"]: origin for origin in (single_file.read(Path(path)) for path in paths)
    }
    with _environment_kept():
        installed = discovery.installed()
        files = [single_file.plugin(origin) for origin in origins.values()]
    for plugin in files:
        if strict and plugin.error:
            raise InputError(f"{plugin.package} failed to load: {plugin.error}")
    return Catalog([*installed, *files, *discovery.in_memory({*map(Path, origins)})])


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
