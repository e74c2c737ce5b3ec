"""A setup with its parts subclassed: to watch their arguments, or to change one answer."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from fedreg import tree
from fedreg.registry.catalog import Registered
from fedreg.registry.setup import Setup

TRACED = "init begin step end transform finish combine broadcast apply loss poison corrupt forge"


def overriding(setup: Setup, role: str, methods: Mapping[str, Any]) -> Setup:
    """Return `setup` with some methods of one part replaced."""
    choice = setup.choices[role]
    part = type(setup.part(role))
    source: Any = type(part.__name__, (part,), dict(methods))
    if isinstance(choice.source, Registered):
        source = replace(choice.source, entry=replace(choice.source.entry, target=source))
    return replace(setup, choices={**setup.choices, role: replace(choice, source=source)})


def watched(setup: Setup, changed: list[str]) -> Setup:
    """Return `setup` with parts that note in `changed` each method that alters its arguments."""
    for role in setup.slots:
        part, methods = type(setup.part(role)), {}
        for name in TRACED.split():
            method = getattr(part, name, None)
            # The engine takes short cuts for the protocol's own defaults.
            if method and not getattr(method, "__module__", "").startswith("fedreg.protocol."):
                methods[name] = _watching(method, f"{name} of {setup.labels[role]}", changed)
        setup = overriding(setup, role, methods)
    return setup


def _watching(method: Callable[..., Any], label: str, changed: list[str]) -> Callable[..., Any]:
    @functools.wraps(method)
    def watch(self: Any, *arguments: Any, **keywords: Any) -> Any:
        before = tree.map(lambda leaf: leaf, (arguments, keywords))
        result = method(self, *arguments, **keywords)
        if tree.map(id, before) != tree.map(id, (arguments, keywords)):
            changed.append(label)
        return result

    return watch
