"""The cache: files that are downloaded and checked, or unpacked, once."""

import hashlib
import lzma
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from fedreg.data.checked_open import reading, require_size
from fedreg.errors import InputError


def download(url: str, sha256: str | None, folder: str, mirrors: Sequence[str] = ()) -> Path:
    """Return the cached copy of `url`, which is in `cache_folder(folder)`.

    If its host fails, the `mirrors` are tried, under the same checksum.
    """
    import pooch  # It is slow to import, and few runs download.

    cache, errors = cache_folder(folder), []
    path = cache / url.rsplit("/", 1)[-1]
    for each in (url, *mirrors):
        try:
            pooch.retrieve(each, sha256 and f"sha256:{sha256}", fname=path.name, path=cache)
        except (OSError, ValueError) as error:
            errors.append(error)
        else:
            return path
    is_checksum = "hash" in str(first := errors[0]).lower()
    cause = "its checksum is wrong" if is_checksum else f"{type(first).__name__}: {first}"
    raise InputError(
        f"Can't download {url}. Fetch it by hand and save it as {path}, or point --data at a "
        f"copy. The cause: {cause}"
    ) from first


def unpacked(path: Path) -> Path:
    """Return the cached content of an .lzma or .xz file."""
    with reading(path, "an LZMA"), path.open("rb") as file:
        target = cache_folder("unpacked") / hashlib.file_digest(file, "sha256").hexdigest()
        if not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=target.parent) as folder:
                partial = Path(folder, "partial")
                with lzma.open(path) as packed, partial.open("wb") as plain:
                    while block := packed.read(1 << 24):
                        require_size(path, plain.tell() + len(block))
                        plain.write(block)
                partial.replace(target)
    return target


def cache_folder(name: str) -> Path:
    """Return a folder under `$FEDREG_CACHE`, or else in the user's cache. It may not exist yet."""
    users = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "fedreg")
    return Path(os.environ.get("FEDREG_CACHE") or users, name).absolute()
