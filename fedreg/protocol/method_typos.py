"""Finding a method that was meant to override another, but that nothing would ever call."""

import difflib
import functools
import inspect
from collections.abc import Iterable, Iterator
from types import CodeType

from fedreg.errors import InputError

_OF_A_SIBLING = {
    ("StreamingAggregator", "combine"): "CohortAggregator",
    ("CohortAggregator", "transform"): "StreamingAggregator",
    ("CohortAggregator", "finish"): "StreamingAggregator",
    ("Attack", "forge"): "CohortAttack",
}
"""For a base and a method that it lacks, the sibling that has it. A new row could break a class."""


def require_right_base(part: type) -> None:
    """Refuse a class that defines the method of another base than its own."""
    for name in _uncalled(part, [part]):
        for base in part.__mro__[1:]:
            wanted = _OF_A_SIBLING.get((base.__name__, name))
            if wanted and wanted != part.__name__:
                raise TypeError(f"{part.__name__} defines {name}, so its base must be {wanted}")


@functools.cache
def require_right_spelling(part: type) -> None:
    """Refuse a class with such a method whose name is close to an inherited one's."""
    for owner in part.__mro__:
        if owner.__module__.startswith("fedreg."):
            continue
        methods = {name for name in _inherited(owner) if callable(getattr(owner, name))}
        for name in _uncalled(owner, part.__mro__):
            if near := difflib.get_close_matches(name, methods - vars(owner).keys(), 1, 0.85):
                raise InputError(
                    f"fedreg never calls {owner.__name__}.{name}. Did you mean "
                    f"{near[0]}? If it is a helper, start its name with _."
                )


def _inherited(owner: type) -> set[str]:
    return {name for base in owner.__mro__[1:] for name in vars(base) if name[0] != "_"}


def _uncalled(owner: type, callers: Iterable[type]) -> list[str]:
    """Return the new public methods of `owner` that no method of `callers` mentions."""
    functions = [v for each in callers for v in vars(each).values() if inspect.isfunction(v)]
    known = _inherited(owner) | {name for each in functions for name in _names(each.__code__)}
    own = [name for name, value in vars(owner).items() if inspect.isfunction(value)]
    return sorted(name for name in own if name[0] != "_" and name not in known)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)
