"""Loading plugins. One that fails is recorded, and takes nothing else with it."""

import importlib.metadata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pluggy

from fedreg import hookspecs
from fedreg.errors import suggest
from fedreg.hookspecs import BackendEntry, Entry
from fedreg.protocol import Recipe

KINDS: dict[str, type[Any]] = {
    "algorithm": Recipe,
    "client_update": Entry,
    "aggregator": Entry,
    "server_update": Entry,
    "attack": Entry,
    "model": Entry,
    "task": Entry,
    "backend": BackendEntry,
}
"""What can be registered, and the record that the hook `fedreg_{kind}s` returns."""


@dataclass(frozen=True)
class Plugin:
    """What one entry point registered, or why it could not."""

    name: str
    package: str
    version: str
    entries: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    error: str | None = None

    def __str__(self) -> str:
        return f"plugin {self.name!r} of {self.package} {self.version}"


def installed_plugins() -> list[Plugin]:
    """Load every plugin in the `fedreg` entry-point group."""
    plugins = []
    for point in sorted(importlib.metadata.entry_points(group="fedreg"), key=lambda p: p.name):
        package, version = (point.dist.name, point.dist.version) if point.dist else ("", "")
        plugins.append(load_plugin(point.name, package, version, point.load))
    return plugins


def load_plugin(name: str, package: str, version: str, load: Callable[[], object]) -> Plugin:
    """Import a plugin by calling `load`, and call its hooks."""
    try:
        return Plugin(name, package, version, _call_hooks(load()))
    except (Exception, SystemExit) as error:
        return Plugin(name, package, version, error=f"{type(error).__name__}: {error}")


def _call_hooks(plugin: object) -> dict[str, list[Any]]:
    # A manager for each plugin, so that a fault or an entry is traced to the plugin that made it.
    manager = pluggy.PluginManager("fedreg")
    manager.add_hookspecs(hookspecs)
    manager.register(plugin)
    hooks = {f"fedreg_{kind}s": kind for kind in KINDS}
    marked = {caller.name for caller in manager.get_hookcallers(plugin) or ()}
    named = {n for n in dir(plugin) if n.startswith("fedreg_") and callable(getattr(plugin, n))}
    for name in sorted(marked | (named & hooks.keys())):
        if name not in hooks:
            raise ValueError(f"there is no hook {name!r}. {suggest(name, hooks)}")
        if name not in marked:
            raise ValueError(f"{name} lacks the decorator @fedreg.hookimpl.")
    if not marked:
        raise ValueError("it has no function marked @fedreg.hookimpl.")
    entries = {}
    for hook, kind in hooks.items():
        found = [entry for result in getattr(manager.hook, hook)() for entry in result]
        for entry in found:
            if not isinstance(entry, KINDS[kind]):
                raise TypeError(f"{hook} must return a list of {KINDS[kind].__name__}: {entry!r}")
        entries[kind] = found
    return entries
