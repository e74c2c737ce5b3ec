"""The output folder. One command writes to it at a time, and nothing in it is overwritten."""

import contextlib
import itertools
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock

from fedreg.errors import InputError
from fedreg.report import results

PICTURE = "samples.png"


class Folder:
    """Where one study's results go."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.earlier: Path | None = None
        """Where the results that were here before have been kept."""
        self._has_saved = False

    def keep(
        self, record: Mapping[str, Any], weights: Path, picture: bytes | None
    ) -> dict[str, str]:
        """Put a run's files in a new folder. Return the record's `id` and their paths."""
        name = "-".join(str(record[key]) for key in ("algorithm", "backend", "task"))
        name = f"{safe(name)}-seed{record['seed']}"
        run = _unused(self.path / "runs", name + "-{}")
        run.mkdir(parents=True)
        _write_whole(run / weights.name, weights.read_bytes())
        fields = {"id": run.name, "weights": f"runs/{run.name}/{weights.name}"}
        if picture is not None:
            _write_whole(run / PICTURE, picture)
            fields["picture"] = f"runs/{run.name}/{PICTURE}"
        return fields

    def save(self, new: results.Results) -> None:
        """Write results.json. An earlier command's is first kept under another name."""
        current = self.path / results.FILE
        if not self._has_saved and current.exists():
            self.earlier = _unused(self.path, "results-{}.json")
            _write_whole(self.earlier, current.read_bytes())
        self._has_saved = True
        _write_whole(current, results.dump(new).encode())


@contextlib.contextmanager
def claim(path: Path) -> Iterator[Folder]:
    """Lock a folder for one study."""
    if path.exists() and not path.is_dir():
        raise InputError(f"{path} is a file, but --out needs a folder.")
    if (path / results.FILE).exists():
        try:
            results.load(path)
        except InputError as error:
            raise InputError(f"{error} Choose another --out.") from error
    path.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(path / ".lock")
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"Another fedreg is writing to {path}. Choose another --out.") from None
    try:
        yield Folder(path)
    finally:
        lock.release()


def safe(name: str) -> str:
    """Return a plugin's name as part of a file's."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:100]


def _unused(folder: Path, pattern: str) -> Path:
    paths = (folder / pattern.format(number) for number in itertools.count(1))
    return next(path for path in paths if not path.exists())


def _write_whole(path: Path, content: bytes) -> None:
    """Write a file so that it is never seen in part, even after a crash."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)
