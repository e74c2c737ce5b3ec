"""Opening a user's file so that any failure names the file and the cause."""

import bz2
import contextlib
import gzip
import io
import lzma
import sqlite3
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from fedreg.errors import InputError

MOST_BYTES = 8 << 30
"""The most that a file may unpack to, and that a table's features may take."""
ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_PACKINGS: dict[bytes, Any] = {
    b"\x1f\x8b": gzip.open,
    **{b"BZh%d1AY" % level: bz2.open for level in range(1, 10)},
    b"\xfd7zXZ": lzma.open,
}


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


def opened(path: Path) -> IO[bytes]:
    """Open a file, which gzip, bzip2 or xz may have packed."""
    with path.open("rb") as file:
        start = file.read(8)
    opener = next((each for magic, each in _PACKINGS.items() if start.startswith(magic)), open)
    return opener(path, "rb")


def unpacked_bytes(path: Path, limit: int | None = None) -> bytes:
    """Return a file's content, whose size is checked before the memory is taken."""
    require_size(path, path.stat().st_size, limit)
    with opened(path) as file:
        while not isinstance(file, io.BufferedReader) and file.read(1 << 24):
            require_size(f"{path}, unpacked,", file.tell(), limit)
        file.seek(0)
        return file.read()


def text_in(path: Path, encoding: str | None, notes: list[str]) -> str:
    """Return a file's text, without the byte order marks of the files that it was joined from."""
    import chardet  # It is slow to import, and every command imports this module.

    content = unpacked_bytes(path)
    if not (used := encoding):
        guess = chardet.detect(content, max_bytes=len(content) + 1, include_encodings=ENCODINGS)
        if not (used := guess["encoding"]):
            raise ValueError(
                "it holds binary data, or text in none of UTF-8, UTF-16 and Windows-1252. If it is "
                "text, name its encoding, as in encoding=shift-jis."
            )
        if not used.lower().startswith("utf") and not content.isascii():
            notes.append(f"{path} is read as {used}. If letters look wrong, set encoding.")
    try:
        return content.decode(used).replace("\N{ZERO WIDTH NO-BREAK SPACE}", "")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path}, line {line} is not {used} text. Name the file's encoding, as in "
            "encoding=shift-jis."
        ) from error
    except LookupError as error:
        raise InputError(f"encoding={used} names no encoding, such as utf-8 or cp1251.") from error


def entries_in(folder: Path) -> tuple[list[Path], list[Path]]:
    """Return a folder's files and its folders, sorted, without hidden ones and programs' own."""
    try:
        shown = sorted(
            e for e in folder.iterdir() if not e.name.startswith((".", "~$", "__MACOSX"))
        )
        return [each for each in shown if each.is_file()], [each for each in shown if each.is_dir()]
    except OSError as error:
        raise InputError(f"Can't read {folder}: {error.strerror}.") from error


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
