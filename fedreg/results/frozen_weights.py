"""Frozen weights, which a folder of results stores once, however many of its runs have them."""

import hashlib
import json
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import safetensors.numpy
from numpy.typing import NDArray

from fedreg.errors import InputError
from fedreg.saving import sha256_of, write_whole

FOLDER, KEY = "frozen", "frozen"
"""A run's weights.safetensors lists them under this key of its metadata, each with its file."""
LARGE_BYTES = 1 << 20


def set_apart(content: bytes, frozen: Collection[str], home: Path) -> bytes:
    """Return a run's weights without the frozen ones, if those are large or the larger part."""
    weights = safetensors.numpy.load(content)
    size = sum(weights[name].nbytes for name in frozen)
    if size <= min(LARGE_BYTES, sum(each.nbytes for each in weights.values()) / 2):
        return content
    listed = {}
    for name in frozen:
        stored = safetensors.numpy.save({KEY: weights.pop(name)})
        listed[name] = sha256 = hashlib.sha256(stored).hexdigest()
        if not _is_whole(path := _path(home, sha256)):
            write_whole(path, stored)
    return bytes(safetensors.numpy.save(weights, {KEY: json.dumps(listed)}))


def missing(weights: Path, home: Path) -> list[Path]:
    """Return the files of a run's frozen weights that are not as they were saved."""
    return [path for path in dict.fromkeys(_listed(weights, home).values()) if not _is_whole(path)]


def whole(weights: Path, home: Path) -> dict[str, NDArray[Any]]:
    """Return all of a run's weights."""
    for path in missing(weights, home):
        raise InputError(f"{path} is missing or damaged. It holds a frozen weight of the model.")
    frozen = {k: safetensors.numpy.load_file(v)[KEY] for k, v in _listed(weights, home).items()}
    return {**frozen, **safetensors.numpy.load_file(weights)}


def _listed(weights: Path, home: Path) -> dict[str, Path]:
    with safetensors.safe_open(weights, "np") as file:
        listed = json.loads((file.metadata() or {}).get(KEY, "{}"))
    return {name: _path(home, sha256) for name, sha256 in listed.items()}


def _path(home: Path, sha256: str) -> Path:
    return home / FOLDER / f"{re.sub('[^0-9a-f]', '', sha256)}.safetensors"


def _is_whole(path: Path) -> bool:
    return path.is_file() and sha256_of(path) == path.stem
