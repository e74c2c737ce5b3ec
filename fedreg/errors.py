"""The errors that fedreg raises on purpose."""

import difflib
import shlex
import textwrap
from collections.abc import Iterable, Mapping
from typing import Any

LONGEST_ERROR = 600


class InputError(ValueError):
    """A name, option or file can't be used. The message says why, and what to change."""


class NotOnBackend(InputError):
    """A run can't be done, as when a part has no form for its back end. A study skips that run."""


class BelongsElsewhere(NotOnBackend):
    """A user's network can't run on this back end, but can on its own framework's, its `home`."""

    def __init__(self, reason: str, home: str) -> None:
        super().__init__(reason)
        self.home = home


class Question(InputError):
    """Some data can be read in several ways, which would give other results."""

    def __init__(self, doubt: str, answers: Mapping[str, str]) -> None:
        """`answers` has, for each thing that may be the case, the setting that says so.

        A line break stands between two settings that are needed together.
        """
        self.doubt, self.answers = doubt, dict(answers)
        flags = (
            " ".join(f"--set {shlex.quote(s)}" for s in v.split("\n")) for v in answers.values()
        )
        lines = (f"  If {case}, add {flag}" for case, flag in zip(answers, flags, strict=True))
        super().__init__("\n".join([doubt, *lines]))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.doubt, self.answers)


class NewerFormat(InputError):
    """A saved file is from a later release."""

    def __init__(self, path: object, found: object, known: int) -> None:
        super().__init__(
            f"{path} has format {found}, but this fedreg reads up to {known}. It needs a newer "
            "fedreg."
        )


class PartError(RuntimeError):
    """A part raised, or broke the protocol. The message names the part and its plugin."""


def suggest(name: str, known: Iterable[str]) -> str:
    """Return the sentence that follows "unknown name": the nearest name, or else all of them."""
    names = sorted(set(known))
    if f"{name.lower()}s" in names:
        return f"Did you mean '{name.lower()}s'?"
    if ending := [repr(each) for each in names if each.endswith(f"_{name.lower()}")]:
        return f"Did you mean {' or '.join(ending)}?"
    if near := difflib.get_close_matches(name.lower(), names, n=1):
        return f"Did you mean {near[0]!r}?"
    return f"Choose from: {', '.join(names)}." if names else "There are none."


def shortened(error: str) -> str:
    """Cut a framework's long message in the middle. The end names the log."""
    if len(error) <= LONGEST_ERROR:
        return error
    return f"{textwrap.shorten(error, LONGEST_ERROR - 150, placeholder='')} ... {error[-140:]}"
