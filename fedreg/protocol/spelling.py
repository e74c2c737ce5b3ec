"""Catching a method that was meant to override another, but that nothing would ever call."""

import difflib
import inspect
from collections.abc import Iterator
from types import CodeType

_ELSEWHERE = {
    ("StreamingAggregator", "combine"): "CohortAggregator",
    ("CohortAggregator", "transform"): "StreamingAggregator",
    ("CohortAggregator", "finish"): "StreamingAggregator",
    ("Attack", "forge"): "CohortAttack",
}
"""For a base and a method that it lacks, the sibling that has it."""


def require_reachable(part: type) -> None:
    """Raise for such a method, since the base's default would run under the part's name."""
    own = {name: value for name, value in vars(part).items() if inspect.isfunction(value)}
    inherited = {name for base in part.__mro__[1:] for name in vars(base) if name[0] != "_"}
    called = {name for function in own.values() for name in _names(function.__code__)}
    for name in sorted(name for name in own.keys() - inherited - called if name[0] != "_"):
        for base in part.__mro__[1:]:
            if (wanted := _ELSEWHERE.get((base.__name__, name))) and wanted != part.__name__:
                raise TypeError(f"{part.__name__} defines {name}, so its base must be {wanted}")
        methods = [each for each in inherited - own.keys() if callable(getattr(part, each))]
        if near := difflib.get_close_matches(name, methods, n=1, cutoff=0.85):
            raise TypeError(
                f"nothing calls {part.__name__}.{name}. Did you mean {near[0]}? If it is a helper, "
                "start its name with _"
            )


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)
