"""The output folder. One command writes to it at a time, and no result in it is lost."""

import contextlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path

import filelock

from fedreg.errors import InputError
from fedreg.harness.storage.run_cache import RunCache
from fedreg.notes import warning
from fedreg.results import files
from fedreg.saving import naming, safe, unused, write_whole


class OutputDir:
    """Where one study's results go."""

    def __init__(self, path: Path, say: Callable[[str], None]) -> None:
        self.path, self._say = path, say
        self.cache = RunCache(path / files.RUNS, say)
        self.saved: files.SavedResults | None = None
        self._earlier: Path | None = None

    def log_of(self, backend: str) -> Path:
        """Return where a back end's output goes."""
        return self.path / "logs" / f"{safe(backend)}.log"

    def log(self, backend: str, output: bytes) -> None:
        """Add to a back end's log."""
        if output or not self.log_of(backend).exists():
            self.log_of(backend).parent.mkdir(exist_ok=True)
            with naming(self.log_of(backend)), self.log_of(backend).open("ab") as file:
                file.write(output)

    def save(self, new: files.SavedResults) -> None:
        """Write results.json. An earlier command's is first kept under another name."""
        current = self.path / files.FILE
        if self.saved is None and current.exists():
            self._earlier = unused(self.path, "results-{}.json")
            write_whole(self._earlier, current.read_bytes())
        write_whole(self.path / files.INDEX, files.dump_index(new).encode())
        write_whole(current, files.dump(new).encode())
        self.saved = new

    def tidy(self) -> None:
        """Let the earlier results go if the new ones hold them all, or else say where they are."""
        if self._earlier is None or self.saved is None:
            return
        old, new = (
            {json.dumps(run, sort_keys=True) for run in (*each.runs, *each.trials)}
            for each in (files.read(self._earlier), self.saved)
        )
        if old <= new:
            self._earlier.unlink()
        else:
            self._say(f"The folder's earlier results are kept in {self._earlier}.")
        self._earlier = None


@contextlib.contextmanager
def claim(path: Path, say: Callable[[str], None]) -> Iterator[OutputDir]:
    """Lock a folder for one study."""
    if path.exists() and not path.is_dir():
        raise InputError(f"{path} is a file, but --out needs a folder.")
    _is_damaged(path)  # A folder that is another program's doesn't even get the lock's file.
    path.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(path / ".lock")
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"Another fedreg is writing to {path}. Choose another --out.") from None
    try:
        if _is_damaged(path):
            aside = (path / files.FILE).rename(unused(path, f"{files.FILE}.damaged-{{}}"))
            then = "It is rebuilt from the saved runs."
            if not (path / files.INDEX).exists():
                then = "To take the saved runs whatever code made them, add --set reuse=any-code."
            say(
                warning(
                    f"{path / files.FILE} is cut short or damaged, and is kept as "
                    f"{aside.name}. {then}"
                )
            )
        if not (path / files.FILE).exists() and (earlier := files.rebuilt(path)) and earlier.runs:
            write_whole(path / files.FILE, files.dump(earlier).encode())
        yield OutputDir(path, say)
    finally:
        lock.release()


def _is_damaged(path: Path) -> bool:
    """Return whether results.json needs rebuilding. Refuse one that may not be this fedreg's."""
    try:
        if (path / files.FILE).exists():
            files.read(path / files.FILE)
    except InputError as error:
        if isinstance(error, files.Unreadable) and files.has_runs(path):
            return True
        raise InputError(f"{error} Choose another --out.") from error
    return False
