"""Data that is given from Python, as an option's type."""

import functools
import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg.errors import InputError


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
