"""LEAF's JSON files: `users`, and each one's `x` and `y` in `user_data`."""

import collections
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg.data.checked_open import reading, unpacked_bytes
from fedreg.errors import InputError

MOST_JSON_BYTES = 1 << 30
"""Parsed, a file takes several times its size."""


def read_leaf(file: Path) -> dict[str, NDArray[Any]]:
    """Return a file's rows as `x`, `y` and `client`, or nothing if it has none."""
    with reading(file, "a LEAF JSON"):
        users = [
            (user, _array(user, "x", x, "biuf").astype(np.float32), _array(user, "y", y))
            for user, x, y in users_in(file)
        ]
    if not users:
        return {}
    ids, xs, ys = zip(*users, strict=True)
    for user, x, y in users:
        if x.shape[1:] != xs[0].shape[1:] or y.shape[1:] != ys[0].shape[1:]:
            raise InputError(
                f"{file}: the rows of the user {user!r} have another shape than {ids[0]!r}'s."
            )
    clients = np.repeat(ids, list(map(len, xs)))
    return {"x": np.concatenate(xs), "y": np.concatenate(ys), "client": clients}


def users_in(file: Path) -> Iterator[tuple[str, list[Any], list[Any]]]:
    """Yield each user that has rows, with its `x` and its `y`."""
    with reading(file, "a LEAF JSON"):
        stored = json.loads(
            unpacked_bytes(file, MOST_JSON_BYTES), object_pairs_hook=_without_repeats
        )
        data = stored.get("user_data") if isinstance(stored, dict) else None
        if not isinstance(data, dict) or not isinstance(stored.get("users"), list):
            raise ValueError("it needs the keys users and user_data.")
        if odd := data.keys() ^ set(map(str, stored["users"])):
            raise ValueError(f"the user {min(odd)!r} is in only one of users and user_data.")
        for user, own in data.items():
            x, y = (own.get(name) if isinstance(own, dict) else None for name in "xy")
            if not isinstance(x, list) or not isinstance(y, list) or len(x) != len(y):
                raise ValueError(f"the user {user!r} needs lists x and y, of one length.")
            if x:
                yield user, x, y


def _array(user: str, name: str, values: list[Any], kinds: str = "biufU") -> NDArray[Any]:
    try:
        array = np.array(values)
    except ValueError:
        raise ValueError(f"the {name} of the user {user!r} has rows of several shapes.") from None
    if array.dtype.kind not in kinds:
        hint = " For text, use -t text." if array.dtype.kind == "U" else ""
        raise ValueError(f"the {name} of the user {user!r} must hold numbers, and no null.{hint}")
    return array


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        ((name, _),) = collections.Counter(name for name, _ in pairs).most_common(1)
        raise ValueError(f"it has the key {name!r} twice.")
    return found
