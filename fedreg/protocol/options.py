"""Parts are frozen dataclasses, and their fields are their options."""

import contextlib
import copy
import dataclasses
import inspect
import math
import numbers
import os
import reprlib
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal, dataclass_transform

import numpy as np

from fedreg.errors import InputError, suggest
from fedreg.protocol.method_typos import require_right_base
from fedreg.protocol.option_types import Arrays, Schedule

_KEY = "fedreg"
_OPTIONS = "__fedreg_options__"
_OWN = "__fedreg_own__"
_REASSIGNED = "__fedreg_reassigned__"
_BOUNDS: dict[str, Callable[[float, float], bool]] = {
    "at_least": lambda value, bound: value >= bound,
    "above": lambda value, bound: value > bound,
    "at_most": lambda value, bound: value <= bound,
    "below": lambda value, bound: value < bound,
}
_TYPE_NAMES = {
    bool: "true or false",
    int: "a whole number",
    float: "a finite number",
    str: "text",
    Path: "a path",
    Arrays: "a dict of arrays (from Python)",
    Schedule: Schedule.expects,
    tuple: "whole numbers joined by x",
    types.NoneType: "none",
}


def option(
    default: Any,
    help: str,
    *,
    at_least: float | None = None,
    above: float | None = None,
    at_most: float | None = None,
    below: float | None = None,
    follows: bool = False,
    implies_part: bool = False,
    run_time: bool = False,
    by_client: bool = False,
) -> Any:
    """Declare a field of a part, with its help text and the range of its numbers.

    One that `follows` takes the value of the client update's option of the same name, if there is
    one, unless it is set as `PART.OPTION`. A mixing's follows the aggregator's instead, and a
    partition's the task's. To change one that `implies_part` is to choose its part.

    A `run_time` float reaches traced methods as an array, so don't branch on it in Python there.
    Runs that differ in it or in their seed then share one compiled program, so the part must keep
    nothing of a run in Python. A subclass gets a plain number, unless it declares it again.

    `client_settings` may give each client its own value of a client update's number, if that is
    `run_time` or `by_client`. The methods that have a `ctx.client` then get it as a float32 array.
    """
    bounds = {"at_least": at_least, "above": above, "at_most": at_most, "below": below}
    given = {name: bound for name, bound in bounds.items() if bound is not None}
    metadata = {"help": help, "bounds": given, "follows": follows}
    metadata |= {
        "implies_part": implies_part,
        "run_time": run_time,
        "by_client": by_client or run_time,
    }
    return dataclasses.field(default=default, metadata={_KEY: metadata})


@dataclasses.dataclass(frozen=True)
class Option:
    """One option, as the command line, `fedreg show` and the docs see it."""

    name: str
    types: tuple[Any, ...]
    default: Any
    help: str = ""
    bounds: Mapping[str, float] = dataclasses.field(default_factory=dict)
    follows: bool = False
    implies_part: bool = False
    overrides_task: bool = False
    """Whether a subclass gave it a new default, which outranks a task's default for all."""
    run_time: bool = False
    by_client: bool = False

    def parse(self, value: Any) -> Any:
        """Return `value`, which may be command-line text, as one of the option's types."""
        for kind in self.types:
            if kind is Arrays and Arrays.can_hold(value):
                return Arrays(value)
            with contextlib.suppress(ValueError, OverflowError, RuntimeError):
                parsed = _convert(value, kind)
                if self._in_range(parsed):
                    return parsed
        words = [w for kind in self.types if _origin(kind) is Literal for w in kind.__args__]
        hint = suggest(str(value), map(str, words)) if words else ""
        hint = f" {hint}" if hint.startswith("Did") else ""
        shown = repr(value) if isinstance(value, str) else reprlib.repr(value)
        raise InputError(f"{self.name}={shown} is not valid: expected {self.expects}.{hint}")

    @property
    def expects(self) -> str:
        """The accepted values, in words."""
        limits = " and ".join(f"{k.replace('_', ' ')} {v:,}" for k, v in self.bounds.items())
        words = []
        for kind in self.types:
            origin = _origin(kind)
            if origin is Literal:
                words += [str(word) for word in kind.__args__]
            elif origin in (int, float, tuple) and limits:
                words.append(f"{_TYPE_NAMES[origin]} ({limits})")
            else:
                words.append(_TYPE_NAMES.get(origin) or f"a Python {origin.__name__.lower()}")
        return " or ".join(words)

    def _in_range(self, value: Any) -> bool:
        return all(
            _BOUNDS[name](number, bound)
            for number in (value if isinstance(value, tuple) else (value,))
            if isinstance(number, int | float)
            for name, bound in self.bounds.items()
        )


@dataclass_transform(frozen_default=True, kw_only_default=True)
@dataclasses.dataclass(frozen=True)
class Part:
    """The base of everything that has options.

    A subclass becomes a frozen dataclass. It changes an inherited default by plain assignment, and
    takes an inherited option away by declaring it a `ClassVar`.
    """

    rests_on: ClassVar[Mapping[str, Sequence[str]]] = {}
    """By name, each attribute that makes a claim about some methods, with those methods.

    In a subclass that replaces one of them the attribute is None, unless it is declared again.
    """

    def __init_subclass__(cls) -> None:
        require_right_base(cls)
        for claim, methods in claims_of(cls).items():
            latest = next(base for base in cls.__mro__ if vars(base).keys() & {claim, *methods})
            if claim not in vars(latest):
                setattr(cls, claim, None)
        setattr(cls, _OWN, [k for k, v in vars(cls).items() if isinstance(v, dataclasses.Field)])
        annotations = dict(inspect.get_annotations(cls))
        inherited = {
            field.name: field
            for base in reversed(cls.__mro__[1:])
            if dataclasses.is_dataclass(base)
            for field in dataclasses.fields(base)
        }
        changed = inherited.keys() & vars(cls).keys()
        reassigned = changed.union(*(vars(base).get(_REASSIGNED, ()) for base in cls.__mro__))
        setattr(cls, _REASSIGNED, sorted(reassigned))  # So that its pickle is always the same.
        for name in sorted(changed):
            hint = typing.get_type_hints(cls)[name]
            if not isinstance(vars(cls)[name], dataclasses.Field) and _origin(hint) is not ClassVar:
                field = copy.copy(inherited[name])
                field.default = vars(cls)[name]
                setattr(cls, name, field)
                annotations.setdefault(name, hint)
        for name, value in vars(cls).items():
            if isinstance(value, dataclasses.Field) and name not in annotations:
                raise TypeError(f"the option {name} needs a type: {name}: float = option(...)")
        cls.__annotations__ = annotations
        documentation = cls.__doc__ or inspect.getdoc(cls)
        dataclasses.dataclass(frozen=True, kw_only=True)(cls)
        cls.__doc__ = documentation
        for field in dataclasses.fields(cls):
            if field.default is dataclasses.MISSING:
                raise TypeError(f"the option {field.name} of {cls.__name__} needs a default")

    def __post_init__(self) -> None:
        for name, declared in options_of(type(self)).items():
            object.__setattr__(self, name, declared.parse(getattr(self, name)))


P = typing.TypeVar("P", bound=Part)


def claims_of(part: type) -> dict[str, Sequence[str]]:
    """Return the `rests_on` of a class and of all its bases."""
    return {k: v for base in part.__mro__ for k, v in vars(base).get("rests_on", {}).items()}


def options_of(part: type[Part]) -> Mapping[str, Option]:
    """Return the options that a part declares, by name."""
    # Kept on the class, so that they reach a worker that can't look its annotations up again.
    if _OPTIONS not in vars(part):
        setattr(part, _OPTIONS, _declared(part))
    options: Mapping[str, Option] = getattr(part, _OPTIONS)
    return options


def _declared(part: type[Part]) -> dict[str, Option]:
    hints = typing.get_type_hints(part)
    found = {}
    for field in dataclasses.fields(part):
        hint = hints[field.name]
        kinds = hint.__args__ if _origin(hint) in (typing.Union, types.UnionType) else (hint,)
        # Text fits any word, so the types that take only some words go first.
        kinds = tuple(sorted(kinds, key=lambda kind: kind in (str, Path)))
        about = field.metadata.get(_KEY, {})
        overrides = field.name in getattr(part, _REASSIGNED)
        found[field.name] = Option(
            field.name, kinds, field.default, **about, overrides_task=overrides
        )
    return found


def with_options(base: type[P], name: str, defaults: Mapping[str, Any]) -> type[P]:
    """Return a subclass with an option for each argument of a user's function, by its default.

    A default that is no number, text or flag becomes None. An inherited option takes the new one.
    """
    inherited = options_of(base)
    defaults = {
        key: value if isinstance(value, bool | int | float | str) else None
        for key, value in defaults.items()
        if key in inherited or not hasattr(base, key)
    }
    kinds = {bool: bool, str: str, float: float, int: int | float}
    hints = {
        key: kinds.get(type(value), bool | int | float | str | None)
        for key, value in defaults.items()
        if key not in inherited
    }
    about = f"An argument of {name}."
    fields = {k: option(None, about, by_client=type(defaults[k]) in (int, float)) for k in hints}
    declared = type(name, (base,), {**fields, "__annotations__": hints, "__module__": __name__})
    # Assigned in a subclass, its own defaults outrank a task's.
    own = {
        key: value
        for key, value in defaults.items()
        if value is not None or (key in inherited and types.NoneType in inherited[key].types)
    }
    return type(name, (declared,), own)


def own_options(part: type) -> list[str]:
    """Return the options that a class declares with `option` in its own body."""
    return list(vars(part).get(_OWN, ()))


def values_of(part: Part) -> dict[str, Any]:
    """Return a part's options and their values."""
    return {name: getattr(part, name) for name in options_of(type(part))}


def plain(value: Any) -> Any:
    """Return an option's value as JSON holds it. Objects with no such form come back unchanged."""
    if isinstance(value, tuple):
        return "x".join(map(str, value))
    return str(value) if isinstance(value, Path | Schedule | Arrays) else value


def as_number(value: Any) -> float:
    """Return the value of an option that may differ by client. `none` and `all` set no limit."""
    return math.inf if value is None or value == "all" else float(value)


def _origin(kind: Any) -> Any:
    return typing.get_origin(kind) or kind


def _convert(value: Any, kind: Any) -> Any:
    origin = _origin(kind)
    word = value.strip().lower() if isinstance(value, str) else None
    is_flag = isinstance(value, bool | np.bool_)
    if origin is Literal:
        for choice in kind.__args__:
            if str(value).strip().lower() == str(choice).lower():
                return choice
    elif origin is types.NoneType:
        if value is None or word == "none":
            return None
    elif origin is bool:
        if is_flag or word in ("true", "false"):
            return bool(value) if is_flag else word == "true"
    elif origin in (int, float):
        if not is_flag and isinstance(value, str | numbers.Real):
            return _number(value, origin)
    elif origin is tuple:
        pieces = word.split("x") if word is not None else value
        pieces = pieces if isinstance(pieces, tuple | list) else [pieces]
        if pieces:
            return tuple(_convert(piece, int) for piece in pieces)
    elif origin is Path:
        if isinstance(value, str | os.PathLike) and word != "":
            return Path(value).expanduser()
    elif origin is Schedule:
        if word is not None:
            return Schedule(word)
    elif origin is Any or isinstance(value, origin):
        return value
    raise ValueError(value)


def _number(value: Any, kind: type) -> float:
    number = float(value)
    if not math.isfinite(number) or (kind is int and not number.is_integer()):
        raise ValueError(value)
    if kind is float:
        return number
    try:
        return int(value)
    except ValueError:  # such as "1e3"
        return int(number)
