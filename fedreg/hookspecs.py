"""The hooks through which a plugin registers what it has. No hook runs during training."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import pluggy

from fedreg.protocol import Recipe
from fedreg.protocol.roles import part_kinds

hookspec = pluggy.HookspecMarker("fedreg")
hookimpl = pluggy.HookimplMarker("fedreg")
"""Marks a plugin's hook, such as `fedreg_entries`, which returns entries of any kinds."""
ANY_KIND = "fedreg_entries"


@dataclass(frozen=True)
class Entry:
    """A part under a name."""

    name: str
    """What users call it."""
    target: type[Any] | str
    """Its class, or `"module:Class"` to put off the import until it is needed."""
    _: KW_ONLY
    backend: str | None = None
    """The one back end that it is written for, if it calls a framework."""
    declaration: type[Any] | None = None
    """A base class that holds its options and imports no framework, to check options with."""


@dataclass(frozen=True)
class BackendEntry:
    """A back end under a name."""

    name: str
    """What `-b` calls it."""
    target: type[Any] | str
    """Its subclass of `Backend`, or `"module:Class"`."""
    _: KW_ONLY
    requires: tuple[str, ...] = ()
    """The modules without which it counts as not installed."""
    install: str = ""
    """The command that installs what it requires."""
    framework: str | None = None
    """Another back end, whose parts it runs where it has none of its own."""
    guests: tuple[str, ...] = ()
    """Other back ends, whose users' networks it can run too. See `Backend.guest`."""
    weight_readers: Mapping[str, str] = field(default_factory=dict, hash=False)
    """By suffix, `"module:function"` from such a file's path to its arrays by name, for `init`."""
    python: str | None = None
    """`"module:function"`, if its worker needs another environment.

    The function gets one for printing a line, and returns the path of a Python that has fedreg.
    """


def hooks() -> dict[str, tuple[str, Any]]:
    """Return, by its name, what each hook registers, and the record that it returns a list of."""
    records = {"algorithm": Recipe, **dict.fromkeys(part_kinds(), Entry), "backend": BackendEntry}
    return {f"fedreg_{plural(kind)}": (kind, record) for kind, record in records.items()}


def plural(kind: str) -> str:
    """Return the word for several of a kind."""
    return f"{kind}es" if kind.endswith("s") else f"{kind}s"


def specifications() -> type:
    """Return the hooks as pluggy takes them. None has an argument."""
    return type(
        "Hooks", (), {name: staticmethod(hookspec(lambda: None)) for name in (*hooks(), ANY_KIND)}
    )
