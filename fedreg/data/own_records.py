"""What fedreg keeps in the user's cache, since it must not travel with a folder of results."""

import contextlib
import hashlib
import os
import secrets
import tempfile
from pathlib import Path
from typing import Literal, TypeAlias

from fedreg.data.downloads import cache_folder
from fedreg.errors import InputError
from fedreg.saving import write_whole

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
