"""Calling a part so that a fault names the part, its plugin, the method and the line."""

import contextlib
import traceback
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any

from fedreg.errors import InputError, PartError
from fedreg.protocol.options import Part

FILES = "_fedreg_file_"
"""This starts the name of the module that a user's single file runs as."""


@contextlib.contextmanager
def blame(label: str, method: str, helpers: Mapping[str, Any] | None = None) -> Iterator[None]:
    """Report any fault in the block as one of this part's method, or of a helper that it called."""
    try:
        yield
    except (InputError, PartError):
        raise
    except (Exception, SystemExit) as error:
        frames = list(traceback.walk_tb(error.__traceback__))
        own = [frame for frame, _ in frames if _is_plugins(frame)]
        for name, helper in (helpers or {}).items():
            if helpers_own := [frame for frame in own if frame.f_locals["self"] is helper]:
                label, method, own = name, helpers_own[0].f_code.co_name, helpers_own
        cause = f"{type(error).__name__}: {error}".removesuffix(": ").rstrip(".")
        # The line that a user can mend may be in a function that one of fedreg's parts has called.
        if users := [f for f, _ in frames if f.f_globals.get("__name__", "").startswith(FILES)]:
            own = own if own and own[0] in users else users
        if own:
            file = own[0].f_code.co_filename
            line = [line for frame, line in frames if frame.f_code.co_filename == file][-1]
            cause += f" (in {Path(file).name}, line {line})"
        raise PartError(f"{label} failed in {method}: {cause}") from error


def _is_plugins(frame: FrameType) -> bool:
    """A module that only passes calls on to a user's function sets `__tracebackhide__`."""
    scope = frame.f_globals
    is_core = scope.get("__name__", "").startswith("fedreg.") or "__tracebackhide__" in scope
    return isinstance(frame.f_locals.get("self"), Part) and not is_core


@dataclass(frozen=True)
class Blame:
    """`blame` for the parts of one run, by their roles."""

    labels: Mapping[str, str]
    """The words that name each role's part."""
    on_part: Callable[[str], None] = lambda current: None
    """Gets the method that starts, and "" when it ends, in case the process dies in between."""

    @contextlib.contextmanager
    def __call__(
        self, role: str, method: str, helpers: Mapping[str, Part] | None = None
    ) -> Iterator[None]:
        """Report any fault in the block as one of the part in this role, or of another role's."""
        label = self.labels.get(role, role)
        self.on_part(f"{label} was in {method}")
        try:
            named = {self.labels.get(k, k): part for k, part in (helpers or {}).items()}
            with blame(label, method, named):
                yield
        finally:
            self.on_part("")
