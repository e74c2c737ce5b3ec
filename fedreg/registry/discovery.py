"""Loading plugins, and finding those that are installed. One that fails takes no other with it."""

import contextlib
import functools
import importlib.metadata
import os
import sys
import traceback
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.metadata import EntryPoint
from pathlib import Path
from typing import Any

import pluggy

from fedreg import hookspecs
from fedreg.errors import suggest
from fedreg.hookspecs import BackendEntry, Entry
from fedreg.protocol import Recipe
from fedreg.registry import own_modules, registration
from fedreg.registry.registration import Registration, kind_of, kinds, require_name


@dataclass(frozen=True)
class Plugin:
    """What an entry point, a file or a line of a script registered, or why it could not."""

    name: str
    package: str
    """The distribution, or the file as the user wrote it."""
    version: str
    """For a file, the start of a hash of it and its neighbours."""
    origin: Mapping[str, str] | None
    """From which a worker loads it again. None if it exists only in this process's memory."""
    entries: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    error: str | None = None

    def __str__(self) -> str:
        return f"plugin {self.name!r} of {self.source}"

    @property
    def source(self) -> str:
        return f"{self.package} {self.version}".strip()

    @property
    def is_built_in(self) -> bool:
        return self.package == "fedreg" and "entry_point" in (self.origin or ())


def loaded(plugin: Plugin, load: Callable[[], tuple[object, Sequence[Registration]]]) -> Plugin:
    """Return `plugin` with its entries. `load` gives the object with its hooks, and the others."""
    try:
        # What it prints must not get into a command's JSON.
        with contextlib.redirect_stdout(sys.stderr):
            module, registrations = load()
            entries = _call_hooks(module)
        for each in registrations:
            entries[each.kind].append(each.entry)
        if not any(entries.values()):
            raise ValueError("it registers nothing. Mark a part with @fedreg.register('NAME').")
    except (Exception, SystemExit) as error:
        return replace(plugin, error=cause_of(error, (plugin.origin or {}).get("file")))
    return replace(plugin, entries=entries)


def cause_of(error: BaseException, file: str | None) -> str:
    """Describe an error, with its line if it passed through `file`."""
    lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == file]
    return f"{type(error).__name__}{f' at line {lines[-1]}' if lines else ''}: {error}"


def _call_hooks(plugin: object) -> dict[str, list[Any]]:
    # A manager for each plugin, so that a fault or an entry is traced to the plugin that made it.
    manager = pluggy.PluginManager("fedreg")
    manager.add_hookspecs(hookspecs.specifications())
    manager.register(plugin)
    hooks = {**hookspecs.hooks(), hookspecs.ANY_KIND: ("", Recipe | Entry | BackendEntry)}
    marked = {caller.name for caller in manager.get_hookcallers(plugin) or ()}
    named = {name for name in hooks if callable(getattr(plugin, name, None))}
    for name in sorted(marked | named):
        if name not in hooks:
            raise ValueError(f"there is no hook {name!r}. {suggest(name, hooks)}")
        if name not in marked:
            raise ValueError(f"{name} lacks the decorator @fedreg.hookimpl.")
    entries: dict[str, list[Any]] = {kind: [] for kind in kinds()}
    for hook, (kind, record) in hooks.items():
        for entry in (entry for result in getattr(manager.hook, hook)() for entry in result):
            if not isinstance(entry, record):
                wanted = getattr(record, "__name__", "Recipe, Entry or BackendEntry")
                raise TypeError(f"{hook} must return a list of {wanted}: {entry!r}")
            own = kind or {Recipe: "algorithm", BackendEntry: "backend"}.get(type(entry))
            own = own or kind_of(entry.declaration or entry.target)
            require_name(own, entry.name)
            entries[own].append(entry)
    return entries


@functools.cache
def _entry_points() -> list[EntryPoint]:
    return sorted(importlib.metadata.entry_points(group="fedreg"), key=lambda point: point.name)


@functools.cache
def _installed(index: int) -> Plugin:
    point = _entry_points()[index]
    package, version = _distribution(point)

    def load() -> tuple[object, list[Registration]]:
        if package != "fedreg":
            own_modules.watch()
            own_modules.watch_package(point.module)
        module = point.load()
        return module, [r for r in registration.made.values() if _owner(r.module) is point]

    origin = {"entry_point": point.name, "package": package, "module": point.module}
    return loaded(Plugin(point.name, package, version, origin), load)


def installed(name: str | None = None, package: str | None = None) -> list[Plugin]:
    """Load the plugins in the `fedreg` entry-point group: all, or one."""
    return [
        _installed(index)
        for index, point in enumerate(_entry_points())
        if name is None or (point.name == name and _distribution(point)[0] == package)
    ]


def in_memory(files: Collection[Path]) -> Sequence[Plugin]:
    """Return a plugin for each registration that is from no installed plugin, nor from `files`."""
    plugins = dict(zip(map(id, _entry_points()), installed(), strict=True))

    def is_claimed(each: Registration) -> bool:
        owner = plugins.get(id(_owner(each.module)))
        if owner and (owner.error or each.entry in owner.entries[each.kind]):
            return True
        return each.file is not None and Path(each.file).resolve() in files

    return [
        Plugin(each.module, "this program", "", None, {each.kind: [each.entry]})
        for each in registration.made.values()
        if not is_claimed(each)
    ]


def _distribution(point: EntryPoint) -> tuple[str, str]:
    return (point.dist.name, point.dist.version) if point.dist else ("", "")


def _owner(module: str) -> EntryPoint | None:
    """Return the entry point of a module's package; of several, that of the nearest module."""

    def shared(point: EntryPoint) -> int:
        return len(os.path.commonprefix([module.split("."), point.module.split(".")]))  # noqa: RUF071

    return max(filter(shared, _entry_points()), key=shared, default=None)
