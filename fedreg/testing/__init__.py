"""The conformance checks of `fedreg check`, for a plugin's own tests."""

import os
from collections.abc import Sequence
from typing import Any

from fedreg.testing.runner import examine

__all__ = ["check"]


def check(
    target: str | os.PathLike[str],
    /,
    backends: str | Sequence[str] | None = None,
    *,
    plugins: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = (),
    **options: Any,
) -> None:
    """Raise `AssertionError`, with what to change, unless `target` passes every check.

    `target` is the name of a part, an algorithm or an installed plugin, or a plugin's file.
    `plugins` are further files that it needs, and `options` are those of `--set`.
    """
    __tracebackhide__ = True
    names = [backends] if isinstance(backends, str) else backends
    paths = [plugins] if isinstance(plugins, str | os.PathLike) else plugins
    reports = list(examine(os.fspath(target), names, options, [os.fspath(p) for p in paths]))
    if failures := [f"{r.target}: {line}" for r in reports for line in r.failures()]:
        raise AssertionError("\n".join(failures))
