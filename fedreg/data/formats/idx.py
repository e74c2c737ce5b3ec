"""IDX, the file format of MNIST and its relatives."""

import math
import os
import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg.data.checked_open import entries_in, opened, reading, require_size

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_NAME = re.compile(r"(.*)(images|labels)[-._]idx\d.*", re.IGNORECASE)


def is_idx_name(file: Path) -> bool:
    """Return whether a file is named like MNIST's."""
    return bool(_NAME.fullmatch(file.name))


def idx_pair(file: Path) -> dict[str, Path]:
    """Return the images as `x` and the labels as `y`, of the pair that a file belongs to."""
    if not (own := _NAME.fullmatch(file.name)):
        return {"x": file}
    beside = [_NAME.fullmatch(each.name) for each in reversed(entries_in(file.parent)[0])]
    return {
        "x" if name[2].lower() == "images" else "y": file.with_name(name[0])
        for name in (*beside, own)
        if name and name[1] == own[1]
    }


def read_idx(path: str | os.PathLike[str]) -> NDArray[Any]:
    """Read an IDX file, gzipped or not."""
    path = Path(path)
    with reading(path, "an IDX"), opened(path) as file:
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
