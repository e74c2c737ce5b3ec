"""Keeping `--out` off what fedreg didn't write, and off what can't be made again."""

import contextlib
import os
import re
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path

from fedreg.data import cache
from fedreg.errors import InputError
from fedreg.results import files
from fedreg.results.record import is_key_for
from fedreg.saving import write_whole

_RESULTS = re.compile(r"results(-\d+)?\.json(\.damaged-\d+)?|\.index|\.lock", re.IGNORECASE)
_START_OF_RESULTS = re.compile(rb'\s*{\s*"format":\s*\d+,\s*"(environment|key)":')
_DRAWN = (".svg", ".pdf", ".tex", ".md")
"""No data has these suffixes, so a folder of data may hold such files from an earlier command."""


def write_own(out: Path, content: bytes, force: bool) -> None:
    """Write a file. Unless forced, it replaces only what fedreg wrote, and nobody has changed."""
    try:
        old = out.read_bytes() if not force and out.is_file() else b""
        if old not in (b"", content) and cache.recalled("written", old) is None:
            raise InputError(
                f"fedreg didn't write {out}, or it has been edited since. Choose another --out, or "
                "add --force."
            )
        write_whole(out, content)
    except OSError as error:
        raise InputError(f"Can't write {out}: {error.strerror}.") from error
    cache.remember("written", content)


def require_harmless(out: Path, inputs: Iterable[Path]) -> None:
    """Refuse a place to write to if that would lose something, by whatever link it is reached."""
    real = Path(os.path.realpath(out))
    with contextlib.suppress(OSError):  # Writing will say what is wrong with it.
        if _is_saved(real):
            raise InputError(f"--out {out} would overwrite saved results or runs. Choose another.")
        for each in inputs if real.is_file() else ():
            if _is_input(real, Path(os.path.expanduser(each))):  # noqa: PTH111
                raise InputError(f"--out {out} would overwrite the input {each}. Choose another.")
        if real.is_file() and real.stat().st_nlink > 1 and real.suffix.lower() == ".png":
            raise InputError(f"--out {out} is a hard link, and would overwrite another file too.")


def inputs_of(results: files.SavedResults) -> Iterator[Path]:
    """Yield the files that some results may have been made from, and the folders of their data."""
    runs = (*results.runs, *results.trials)
    texts = {(k, v) for run in runs for k, v in run["options"].items() if isinstance(v, str)}
    texts |= {("", each["package"]) for each in results.environment.get("plugins", ())}
    with contextlib.suppress(ValueError):
        texts |= {("", word) for word in shlex.split(results.environment.get("command", ""))}
    # They are relative to wherever the bench ran, which is most often above its results.
    for start in {Path(), *results.directory.resolve().parents}:
        for key, text in texts:
            path = start / os.path.expanduser(re.sub(r"(?<=\.py):\w+$", "", text))  # noqa: PTH111
            if os.path.isfile(path) or is_key_for(key, ("data", "test_data")):  # noqa: PTH113
                yield path


def _is_saved(path: Path) -> bool:
    if _RESULTS.fullmatch(path.name) and files.has_runs(path.parent):
        return True
    for each in (path, *path.parents):
        is_runs = each.name.lower() == files.RUNS and files.has_runs(each.parent)
        if is_runs or _START_OF_RESULTS.match(_start_of(each / files.MANIFEST)):
            return True
    is_weights = path.suffix == ".safetensors" and path.is_file()
    return is_weights or bool(_START_OF_RESULTS.match(_start_of(path)))


def _is_input(file: Path, source: Path) -> bool:
    if not os.path.isdir(source):  # noqa: PTH112
        return os.path.exists(source) and file.samefile(source)  # noqa: PTH110
    is_own_picture = file.parent.samefile(source) and b"Matplotlib" in _start_of(file)
    if file.suffix.lower() in _DRAWN or is_own_picture:
        return False
    return any(each.is_file() and file.samefile(each) for each in source.rglob("*"))


def _start_of(file: Path) -> bytes:
    if not file.is_file():
        return b""
    with file.open("rb") as opened:
        return opened.read(100)
