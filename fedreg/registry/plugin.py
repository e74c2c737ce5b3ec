"""A plugin, and loading one. One that fails is recorded, and takes nothing else with it."""

import contextlib
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pluggy

from fedreg import hookspecs
from fedreg.errors import suggest
from fedreg.registry.registration import Registration, require_name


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
    hooks = hookspecs.hooks()
    marked = {caller.name for caller in manager.get_hookcallers(plugin) or ()}
    named = {name for name in hooks if callable(getattr(plugin, name, None))}
    for name in sorted(marked | named):
        if name not in hooks:
            raise ValueError(f"there is no hook {name!r}. {suggest(name, hooks)}")
        if name not in marked:
            raise ValueError(f"{name} lacks the decorator @fedreg.hookimpl.")
    entries = {}
    for hook, (kind, record) in hooks.items():
        found = [entry for result in getattr(manager.hook, hook)() for entry in result]
        for entry in found:
            if not isinstance(entry, record):
                raise TypeError(f"{hook} must return a list of {record.__name__}: {entry!r}")
            require_name(kind, entry.name)
        entries[kind] = found
    return entries
