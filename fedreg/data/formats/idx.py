"""IDX, the file format of MNIST and its relatives."""

import gzip
import math
import os
import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg.data.checked_open import files_in, reading, require_size
from fedreg.errors import InputError

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_NAME = re.compile(r"(.*)(images|labels)[-._]idx\d.*", re.IGNORECASE)


def idx_files(folder: Path) -> list[Path]:
    """Return the files that are named like MNIST's."""
    return [each for each in files_in(folder) if _NAME.fullmatch(each.name)]


def read_idx_set(path: Path) -> dict[str, NDArray[Any]]:
    """Return `x_train` and so on from a folder, or from a file and the labels that go with it."""
    if path.is_dir():
        files = idx_files(path)
    elif name := _NAME.fullmatch(path.name):
        files = [each for each in idx_files(path.parent) if _parts(each)[0] == name[1]]
    else:
        return {"x_train": read_idx(path)}
    found: dict[str, Path] = {}
    for file in files:
        prefix, content = _parts(file)
        is_test = path.is_dir() and re.search("t10k|test", prefix, re.IGNORECASE)
        key = f"{'x' if content == 'images' else 'y'}_{'test' if is_test else 'train'}"
        if (first := found.setdefault(key, file)) != file and file.name != f"{first.name}.gz":
            raise InputError(f"{first} and {file} could each be {key}. Name one with --data.")
    return {key: read_idx(file) for key, file in found.items()}


def _parts(file: Path) -> tuple[str, str]:
    name = _NAME.fullmatch(file.name)
    assert name is not None
    return name[1], name[2].lower()


def read_idx(path: str | os.PathLike[str]) -> NDArray[Any]:
    """Read an IDX file, gzipped or not."""
    path = Path(path)
    with reading(path, "an IDX"), path.open("rb") as raw:
        file = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
        magic = file.read(4)
        if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _TYPES:
            raise ValueError("it doesn't start with an IDX header.")
        dtype, rank = np.dtype(_TYPES[magic[2]]), magic[3]
        sizes = file.read(4 * rank)
        if len(sizes) < 4 * rank:
            raise ValueError("its header is cut short.")
        shape = np.frombuffer(sizes, ">u4").tolist()
        expected = math.prod(shape) * dtype.itemsize
        require_size(path, expected)
        values = file.read(expected + 1)
        if len(values) != expected:
            problem = "is cut short" if len(values) < expected else "goes on past them"
            raise ValueError(f"its header promises {expected:,} bytes, but it {problem}.")
        return np.frombuffer(values, dtype).reshape(shape).astype(dtype.newbyteorder("="))
