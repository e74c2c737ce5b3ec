"""Checking what a part returns: its structure, shapes and types. Compiled code has none of it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fedreg import tree
from fedreg.engine.program.framework import Framework
from fedreg.protocol import Array, Tree, spec_of


class UnstableState(ValueError):
    """A state or a carry changed its structure, shapes or types."""


def as_arrays(xp: Any, values: Tree) -> Tree:
    """Turn Python numbers into arrays, and give JAX's weakly typed arrays a firm type."""

    def firm(value: Any) -> Array:
        array = xp.asarray(value)
        return xp.astype(array, array.dtype)

    return tree.map(firm, values)


def all_finite(backend: Framework, values: Tree) -> Array:
    """Return whether no leaf holds a NaN or an infinity."""
    floats = [leaf for leaf in tree.leaves(values) if spec_of(leaf).dtype.kind not in "biu"]
    return backend.all_finite(floats) if floats else backend.xp.asarray(True)


def require_like(what: str, expected: Tree, found: Tree) -> None:
    """Raise unless two trees agree in structure, shapes and types."""

    def compare(one: Any, other: Any) -> None:
        if not hasattr(other, "shape"):
            raise ValueError(f"expected an array, found {type(other).__name__}")
        want, got = spec_of(one), spec_of(other)
        # TensorFlow gives None for a size that it learns only when the graph runs.
        sizes_fit = all(b in (a, None) for a, b in zip(want.shape, got.shape, strict=False))
        if want.dtype != got.dtype or len(want.shape) != len(got.shape) or not sizes_fit:
            raise ValueError(
                f"expected {want.dtype}{list(want.shape)}, found {got.dtype}{list(got.shape)}"
            )

    try:
        tree.map(compare, expected, found)
    except ValueError as error:
        raise ValueError(f"{what}: {error}") from None


def require_stable(what: str, old: Tree, new: Tree) -> None:
    """Raise `UnstableState` unless a state is like the one before it."""
    try:
        require_like(what, old, new)
    except ValueError as error:
        raise UnstableState(*error.args) from None


def require_record(record: type[Any], found: Any) -> None:
    """Raise unless a method returned the record that it should."""
    if not isinstance(found, record):
        fields = ", ".join(name for name in record._fields if name not in record._field_defaults)
        raise TypeError(f"expected {record.__name__}({fields}), found {type(found).__name__}")


def require_pair(fields: str, found: Any) -> None:
    """Raise unless a method returned two things."""
    if not isinstance(found, tuple) or len(found) != 2:
        raise TypeError(f"expected ({fields}), found {type(found).__name__}")


def require_among(what: str, allowed: Mapping[str, Any], found: Mapping[str, Array]) -> None:
    """Raise unless each of `found` has the name, shape and type of one of `allowed`."""
    for name, value in found.items():
        if name not in allowed:
            raise ValueError(f"{what} holds {name!r}, but may hold only {sorted(allowed)}")
        require_like(f"{what} {name!r}", allowed[name], value)


def scalar(xp: Any, what: str, value: Any) -> Array:
    """Return `value` as a float32 scalar."""
    array = xp.astype(xp.asarray(value), xp.float32)
    if len(array.shape):
        raise ValueError(f"{what} must be a scalar, not of shape {tuple(array.shape)}")
    return array


def on_host_like(what: str, like: Mapping[str, Any], found: Mapping[str, Any]) -> dict[str, Any]:
    """Return some arrays from the host in the types of those `like` them, if the shapes agree."""

    def cast(name: str, value: Any) -> Any:
        array, dtype = np.asarray(value), spec_of(like[name]).dtype if name in like else None
        is_counter = dtype is not None and dtype.kind in "iu" and array.dtype.kind == "f"
        with np.errstate(over="ignore", invalid="ignore"):
            return np.asarray(array.round() if is_counter else array, dtype)

    arrays = {name: cast(name, value) for name, value in found.items()}
    require_among(what, like, arrays)
    return arrays


def host_copy(values: Tree) -> Tree:
    """Return NumPy arrays that a part on the host is free to change."""
    return tree.map(lambda each: np.asarray(each).copy(), values)
