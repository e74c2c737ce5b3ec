"""Calling a part so that a fault names it, and checking what it returns. All run at trace time."""

import contextlib
import traceback
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import FrameType
from typing import Any

import numpy as np

from fedreg import tree
from fedreg.errors import InputError, PartError
from fedreg.protocol import Array, ArraySpec, Tree
from fedreg.protocol.options import Part


class UnstableState(ValueError):
    """A state or a carry changed its structure, shapes or types."""


witnesses: list[Callable[[str | None], None]] = []
"""Told when a part's method starts, and None when it ends, in case the process dies in between."""


@contextlib.contextmanager
def blame(label: str, method: str, helpers: Mapping[str, Any] | None = None) -> Iterator[None]:
    """Report any fault in the block as one of this part's method, or of a helper that it called."""
    for witness in witnesses:
        witness(f"{label} was in {method}")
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
        if own:
            file = own[0].f_code.co_filename
            line = [line for frame, line in frames if frame.f_code.co_filename == file][-1]
            cause += f" (in {Path(file).name}, line {line})"
        raise PartError(f"{label} failed in {method}: {cause}") from error
    finally:
        for witness in witnesses:
            witness(None)


def _is_plugins(frame: FrameType) -> bool:
    is_core = frame.f_globals.get("__name__", "").startswith("fedreg.")
    return isinstance(frame.f_locals.get("self"), Part) and not is_core


def spec_of(array: Any) -> ArraySpec:
    """Return the shape and type of an array of any framework."""
    dtype = getattr(array.dtype, "as_numpy_dtype", array.dtype)
    return ArraySpec(tuple(array.shape), np.dtype(dtype))


def as_arrays(xp: Any, values: Tree) -> Tree:
    """Turn Python numbers into arrays, and give JAX's weakly typed arrays a firm type."""

    def firm(value: Any) -> Array:
        array = xp.asarray(value)
        return xp.astype(array, array.dtype)

    return tree.map(firm, values)


def all_finite(xp: Any, values: Tree) -> Array:
    """Return whether no leaf holds a NaN or an infinity."""
    floats = [leaf for leaf in tree.leaves(values) if spec_of(leaf).dtype.kind not in "biu"]
    return xp.all(xp.stack([xp.asarray(True), *(xp.all(xp.isfinite(leaf)) for leaf in floats)]))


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
