"""Keeping a run's set-up out of the sight of someone who is debugging a part."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

from fedreg.config.core_options import RunOptions
from fedreg.engine.backend import Backend
from fedreg.protocol import Tree


def for_setting_up(backend: Backend, options: RunOptions) -> Any:
    """Return the back end with which to make a run's model and program."""
    return _Unwatched(backend) if options.execution == "eager" else backend


class _Unwatched:
    """While it calls a part on made-up values, `print` and `breakpoint` do nothing."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)

    def adopt(self, *arguments: Any) -> Any:
        with _silenced():
            return self._backend.adopt(*arguments)

    def shapes(self, function: Callable[..., Tree], *arguments: Tree) -> Tree:
        """This runs it on zeros, since a part that is being debugged may not bear tracing."""
        with _silenced():
            return Backend.shapes(self._backend, function, *arguments)


@contextlib.contextmanager
def _silenced() -> Iterator[None]:
    hook, sys.breakpointhook = sys.breakpointhook, lambda *_, **__: None
    try:
        with contextlib.redirect_stdout(None):
            yield
    finally:
        sys.breakpointhook = hook
