"""A config with its parts subclassed: to watch their arguments, or to change one answer."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from fedreg import tree
from fedreg.config.run_config import RunConfig
from fedreg.protocol.options import claims_of
from fedreg.protocol.roles import ROLES
from fedreg.registry.catalog import Registered


def overriding(config: RunConfig, role: str, methods: Mapping[str, Any]) -> RunConfig:
    """Return `config` with some methods of one part replaced."""
    chosen = config.parts[role]
    part = type(config.parts[role].make())
    claims = {name: getattr(part, name) for name in claims_of(part)}
    source: Any = type(part.__name__, (part,), {**claims, **methods})
    if isinstance(chosen.source, Registered):
        source = replace(chosen.source, entry=replace(chosen.source.entry, target=source))
    return config.with_part(role, replace(chosen, source=source))


def watched(config: RunConfig, changed: list[str]) -> RunConfig:
    """Return `config` with parts that note in `changed` each method that alters its arguments."""
    for role in config.roles:
        part, methods = type(config.parts[role].make()), {}
        for name in ROLES[role].traced.split():
            method = getattr(part, name, None)
            # The engine takes short cuts for the protocol's own defaults.
            if method and not getattr(method, "__module__", "").startswith("fedreg.protocol."):
                methods[name] = _watching(method, f"{name} of {config.labels[role]}", changed)
        config = overriding(config, role, methods)
    return config


def _watching(method: Callable[..., Any], label: str, changed: list[str]) -> Callable[..., Any]:
    @functools.wraps(method)
    def watch(self: Any, *arguments: Any, **keywords: Any) -> Any:
        before = tree.map(lambda leaf: leaf, (arguments, keywords))
        result = method(self, *arguments, **keywords)
        if tree.map(id, before) != tree.map(id, (arguments, keywords)):
            changed.append(label)
        return result

    return watch
