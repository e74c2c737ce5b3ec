"""The file that says which round a worker is in, and which part's method.

Sending them would disturb a short round's time, and a crash would lose them.
"""

from pathlib import Path
from typing import Any

import numpy as np

from fedreg.saving import naming

FILE = "status"
_FIELDS = np.dtype([("round", np.int64), ("part", "S2040")])


def mapped(scratch: Path) -> Any:
    """Map the file into the worker's memory. Windows can't delete it until that process ends."""
    return np.asarray(np.memmap(scratch / FILE, _FIELDS, "r+", shape=(1,)))


def clear(scratch: Path) -> None:
    """Write the file without ever shortening it, since a worker may have it mapped."""
    path = scratch / FILE
    with naming(path), path.open("r+b" if path.exists() else "wb") as file:
        file.write(bytes(_FIELDS.itemsize))


def read(scratch: Path) -> tuple[int, str]:
    """Return the round, and the words for the method, which are empty outside any."""
    (row,) = np.frombuffer((scratch / FILE).read_bytes(), _FIELDS)
    return int(row["round"]), row["part"].decode(errors="replace")
