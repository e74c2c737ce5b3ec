"""The user's cache: files that are downloaded once, and records that no folder may carry along."""

import contextlib
import hashlib
import lzma
import os
import secrets
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, TypeAlias

from fedreg.data.checked_open import reading, require_size
from fedreg.errors import InputError
from fedreg.saving import write_whole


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


Kind: TypeAlias = Literal["written", "trained", "scales"]
"""A file that fedreg wrote, the source of a model that it trained, or clients' own scales."""


def secret() -> bytes:
    """Return the user's secret, which is drawn when it is first needed."""
    path = cache_folder("private") / "secret"
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if path.exists() and not path.stat().st_size:
            path.unlink(missing_ok=True)
        if not path.exists():
            # A link never replaces a file, so of two processes the first one wins.
            with tempfile.NamedTemporaryFile(dir=path.parent) as new:
                new.write(secrets.token_bytes(32))
                new.flush()
                os.fsync(new.fileno())
                with contextlib.suppress(FileExistsError):
                    os.link(new.name, path)
        return path.read_bytes()
    except OSError as error:
        raise InputError(
            f"Can't keep the secret of private runs in {path}: {error.strerror}. Set FEDREG_CACHE "
            "to a folder that you can write to."
        ) from error


def remember(kind: Kind, key: bytes, content: bytes = b"") -> None:
    """Record something. If the cache can't be written to, the user is asked later instead."""
    with contextlib.suppress(OSError):
        cache_folder("private").mkdir(mode=0o700, parents=True, exist_ok=True)
        if not (path := _path(kind, key)).exists():
            write_whole(path, content)


def recalled(kind: Kind, key: bytes) -> bytes | None:
    """Return what was recorded, if anything was."""
    return _path(kind, key).read_bytes() if os.access(_path(kind, key), os.R_OK) else None


def _path(kind: Kind, key: bytes) -> Path:
    return cache_folder("private") / kind / hashlib.sha256(key).hexdigest()
