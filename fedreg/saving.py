"""Writing into a folder of results."""

import contextlib
import hashlib
import itertools
import os
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path


def safe(name: str) -> str:
    """Return a plugin's name as part of a file's."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:100]


def unused(folder: Path, pattern: str, taken: Collection[Path] = ()) -> Path:
    """Return the first path that doesn't exist, with 1, 2, 3... in the pattern's braces."""
    paths = (folder / pattern.format(number) for number in itertools.count(1))
    return next(path for path in paths if not path.exists() and path not in taken)


def sha256_of(path: Path) -> str:
    """Return the hash of a file, which may be larger than memory."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextlib.contextmanager
def naming(path: Path) -> Iterator[None]:
    """Have a fault in the block name a file, which that of a full disk doesn't by itself."""
    try:
        yield
    except OSError as error:
        # NumPy reports a short write without its cause.
        cause = error.strerror or f"{error}, as on a full disk"
        raise OSError(error.errno, cause, str(path)) from error


def write_whole(path: Path, content: bytes | Iterable[bytes]) -> None:
    """Write a file so that it is never seen in part, even after a crash."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with naming(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("wb") as file:
                file.writelines([content] if isinstance(content, bytes) else content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
    finally:
        if partial.exists():
            partial.unlink()
