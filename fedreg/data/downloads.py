"""Files that are downloaded once, checked and cached."""

import os
from pathlib import Path

from fedreg.errors import InputError


def download(url: str, sha256: str, folder: str) -> Path:
    """Return the cached copy of `url`, in `folder` under `$FEDREG_CACHE` or the user's cache."""
    import pooch  # Workers may live in an environment without it.

    cache = Path(os.environ.get("FEDREG_CACHE") or pooch.os_cache("fedreg")) / folder
    path = cache / url.rsplit("/", 1)[-1]
    try:
        pooch.retrieve(url, f"sha256:{sha256}", fname=path.name, path=cache)
    except (OSError, ValueError) as error:
        is_checksum = "hash" in str(error).lower()
        cause = "its checksum is wrong" if is_checksum else f"{type(error).__name__}: {error}"
        raise InputError(
            f"Can't download {url}. Fetch it by hand and save it as {path}, or point --data at a "
            f"copy. The cause: {cause}"
        ) from error
    return path
