"""A study's temporary folder, which holds a copy of its data, and those that kills left behind."""

import contextlib
import os
import platform
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fedreg.errors import InputError

PREFIX, LOCK, MARK = "fedreg-", "lock", "made-by-fedreg"


@contextlib.contextmanager
def folder() -> Iterator[Path]:
    """Yield a new folder, which is locked until it is removed. A fault in it names its disk."""
    sweep()
    try:
        path = Path(tempfile.mkdtemp(prefix=PREFIX))
    except OSError as error:
        raise _unwritable(Path(error.filename).parent if error.filename else None, error) from error
    is_ready = False
    try:
        with _lock(path):
            # Only now, or another command could take it for a stale one.
            (path / MARK).write_bytes(_mark_of(path))
            is_ready = True
            try:
                yield path
            finally:
                _empty(path)
    except OSError as error:
        if not is_ready or Path(str(error.filename)).is_relative_to(path):
            raise _unwritable(path.parent, error) from error
        raise
    finally:
        shutil.rmtree(path, ignore_errors=True)


def sweep() -> None:
    """Remove this user's folders whose commands are dead."""
    with contextlib.suppress(OSError):
        for path in Path(tempfile.gettempdir()).glob(f"{PREFIX}*"):
            with contextlib.suppress(OSError):  # Which filelock's Timeout is.
                if _is_ours(path):
                    with _lock(path):
                        _empty(path)
                    shutil.rmtree(path)


def _lock(path: Path) -> Any:
    import filelock  # It is slow to import, and most commands find nothing to sweep.

    return filelock.FileLock(path / LOCK, timeout=0)


def _mark_of(path: Path) -> bytes:
    """A copy has another name, and a lock may not reach another machine that shares the disk."""
    return os.fsencode(f"{path.name} on {platform.node()}\n")


def _is_ours(path: Path) -> bool:
    is_anothers = hasattr(os, "getuid") and path.lstat().st_uid != os.getuid()
    if is_anothers or path.is_symlink():
        return False
    return (path / MARK).read_bytes() == _mark_of(path)


def _empty(path: Path) -> None:
    """Remove all but the lock and the mark, so that a kill halfway leaves the rest to a sweep."""
    with contextlib.suppress(OSError):
        for each in list(path.iterdir()):
            if each.is_dir():
                shutil.rmtree(each, ignore_errors=True)
            elif each.name not in (LOCK, MARK):
                each.unlink()


def _unwritable(place: Path | None, error: OSError) -> InputError:
    where = ""
    if place:
        real = place.resolve()
        disk = next(each for each in (real, *real.parents) if os.path.ismount(each))
        where = f" {place}, on the disk at {disk}"
    return InputError(
        f"Can't write to the temporary folder{where}: {error.strerror}. It holds a copy of the "
        "data for the workers. Make room there, or set TMPDIR to a folder on another disk."
    )
