"""Opening a user's file so that any failure names the file and the cause."""

import contextlib
import lzma
import sqlite3
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg.errors import InputError

MOST_BYTES = 8 << 30
"""The most that a file may unpack to, and that a table's features may take."""


@contextlib.contextmanager
def reading(path: Path, format: str) -> Iterator[None]:
    """Turn the errors of reading `path` into an `InputError`."""
    if not path.exists():
        raise InputError(f"{path}: no such file.")
    if path.is_dir():
        raise InputError(f"{path} is a folder, but {format} file is needed.")
    try:
        yield
    except InputError:
        raise
    except (
        OSError,
        ValueError,
        EOFError,
        MemoryError,
        RuntimeError,
        lzma.LZMAError,
        sqlite3.Error,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{path} can't be read as {format} file: {cause}") from error


def require_size(path: object, size: int, limit: int | None = None) -> None:
    """Refuse data that would take more than the limit."""
    if size > (limit := limit or MOST_BYTES):
        raise InputError(
            f"{path} takes {size / 2**30:.1f} GiB, over the limit of {limit >> 30} GiB."
        )


def files_in(folder: Path, *suffixes: str) -> list[Path]:
    """Return a folder's files, sorted, without the hidden ones and a spreadsheet's lock files."""
    try:
        found = sorted(each for each in folder.iterdir() if each.is_file())
    except OSError as error:
        raise InputError(f"Can't read {folder}: {error.strerror}.") from error
    shown = [each for each in found if not each.name.startswith((".", "~$"))]
    return [each for each in shown if not suffixes or each.suffix.lower() in suffixes]


def load_arrays(path: Path) -> dict[str, NDArray[Any]]:
    """Return the arrays of an NPZ file, without unpickling anything."""
    arrays = {}
    with reading(path, "an NPZ"), path.open("rb") as file:
        if not zipfile.is_zipfile(file):
            raise ValueError("it is empty, cut short, or not written by numpy.savez.")
        with zipfile.ZipFile(file) as archive:
            members = [m for m in archive.infolist() if m.filename.endswith(".npy")]
            require_size(path, sum(member.file_size for member in members))
            for member in members:
                name = member.filename.removesuffix(".npy")
                try:
                    with archive.open(member) as stream:
                        arrays[name] = np.lib.format.read_array(stream, allow_pickle=False)
                except ValueError as error:
                    if "allow_pickle" not in str(error):
                        raise
                    raise InputError(
                        f"{path}: {name} holds Python objects, which are unsafe to load. Save it "
                        "as numbers or text, with .astype(float) or .astype(str)."
                    ) from error
    return arrays
