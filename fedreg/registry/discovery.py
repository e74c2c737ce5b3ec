"""The plugins that are installed, and those that the running program registered."""

import functools
import importlib.metadata
import os
from collections.abc import Collection, Sequence
from importlib.metadata import EntryPoint
from pathlib import Path

from fedreg.registry import own_modules, registration
from fedreg.registry.plugin import Plugin, loaded
from fedreg.registry.registration import Registration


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
