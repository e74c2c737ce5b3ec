"""The types of option that are fedreg's own: a schedule of rates, and arrays from Python."""

import functools
import hashlib
import math
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fedreg.errors import InputError
from fedreg.protocol.context import Context
from fedreg.protocol.records import Array


class _Form(NamedTuple):
    arguments: tuple[str, ...]
    factor: Callable[..., Array]
    """From `xp`, the round as a float, and the arguments."""


_FORMS = {
    "constant": _Form((), lambda xp, r: 1.0),
    "from": _Form(("ROUND", "FACTOR"), lambda xp, r, n, f: xp.where(r >= n, f, 1.0)),
    # Half a round is added since a compiler may divide inexactly, and fall just short of a step.
    "step": _Form(("ROUNDS", "FACTOR"), lambda xp, r, n, f: xp.pow(f, xp.floor((r - 0.5) / n))),
    "exponential": _Form(("FACTOR",), lambda xp, r, f: xp.pow(f, r - 1)),
    "cosine": _Form(
        ("ROUNDS",), lambda xp, r, n: (1 + xp.cos(math.pi * xp.minimum((r - 1) / n, 1.0))) / 2
    ),
    "inverse-sqrt": _Form((), lambda xp, r: 1 / xp.sqrt(r)),
    "warmup": _Form(("ROUNDS",), lambda xp, r, n: xp.minimum(r / n, 1.0)),
}


class Schedule(str):
    """A factor for each round, written as `cosine:200` or `warmup:10+step:50:0.5`."""

    expects = ", ".join(":".join((name, *form.arguments)) for name, form in _FORMS.items())
    expects += ", or several joined by +"

    def __new__(cls, text: str) -> Self:
        made = super().__new__(cls, text.strip().lower())
        made._terms()
        return made

    def apply(self, ctx: Context, rate: float) -> Array:
        """Return `rate` times the factor of the context's round."""
        if self == "constant":
            return rate
        xp: Any = ctx.xp
        round = xp.astype(xp.maximum(ctx.round, 1), xp.float32)
        return math.prod((form.factor(xp, round, *at) for form, at in self._terms()), start=rate)

    def _terms(self) -> list[tuple[_Form, list[float]]]:
        terms = []
        for term in re.split(r"\+(?!\d)", self):
            name, *texts = term.strip().split(":")
            if name not in _FORMS:
                raise ValueError(f"there is no schedule {name!r}")
            values = list(map(float, texts))
            for kind, value in zip(_FORMS[name].arguments, values, strict=True):
                if not (0 < value < math.inf and (kind == "FACTOR" or value.is_integer())):
                    raise ValueError(f"{value} is no valid {kind}")
            terms.append((_FORMS[name], values))
        return terms


class Arrays:
    """A copy of a dict of arrays, or of a data frame. As text it names its content by a hash."""

    def __init__(self, given: Any) -> None:
        self.by_name: dict[str, NDArray[Any]] = {}
        for name in given.keys():  # noqa: SIM118
            try:
                self.by_name[str(name)] = np.array(given[name])
            except ValueError as error:
                raise InputError(f"The rows of {name!r} must all have one shape.") from error

    @staticmethod
    def can_hold(value: Any) -> bool:
        """Return whether a value has named columns."""
        return hasattr(value, "keys")

    def __repr__(self) -> str:
        return f"<arrays {self._hash[:8]}>"

    @functools.cached_property
    def _hash(self) -> str:
        return digest(self.by_name)


def digest(arrays: Mapping[str, NDArray[Any]]) -> str:
    """Return a SHA-256 of some arrays' names, types, shapes and values."""
    state = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        state.update(f"{name} {array.dtype.str} {array.shape}".encode())
        if array.dtype.hasobject:
            state.update(ascii(array.tolist()).encode())
        else:
            state.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return state.hexdigest()
