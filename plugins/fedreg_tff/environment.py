"""The environment that TFF runs in, which it can share with nothing recent."""

import hashlib
import importlib.util
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from fedreg import InputError
from fedreg.data import cache_folder

VARIABLE = "FEDREG_TFF_PYTHON"
PYTHON, GLIBC = "3.11", (2, 31)
PACKAGES = (
    "tensorflow-federated==0.87.0",
    "pluggy>=1.5",
    "safetensors>=0.4.3",
    "cloudpickle>=3.1",
    "joblib>=1.3",
)
OVERRIDES = ("jax==0.4.30", "jaxlib==0.4.30")
"""TFF pins jaxlib 0.4.14, which is no longer published."""
INSTEAD = f"Or set {VARIABLE} to a Python that has TFF."


def cache() -> Path:
    """Return the folder of all that this back end keeps."""
    return cache_folder("tff")


def short_hash(*values: object) -> str:
    """Return a name for a folder that depends on some values."""
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:10]


def own_python() -> str | None:
    """Return the user's Python with TFF: the one that they name, or else this one if it has it."""
    has_it = importlib.util.find_spec("tensorflow_federated") is not None
    return os.environ.get(VARIABLE) or (sys.executable if has_it else None)


def interpreter(say: Callable[[str], None]) -> Path:
    """Return a Python that has TFF, after setting one up if need be."""
    if (named := own_python()) is not None:
        return _checked(named)
    import filelock  # That environment lacks it.

    _require_platform()
    folder = cache() / f"environment-{short_hash(PYTHON, PACKAGES, OVERRIDES)}"
    python, ready = folder / "bin/python", folder / "ready"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(f"{folder}.lock"):
        if not (ready.exists() and python.exists()):
            again = " An earlier set-up was left unfinished." if folder.exists() else ""
            say(f"Setting up TensorFlow Federated, once, in {folder}. It takes about 3 GB.{again}")
            _build(folder)
            ready.touch()
    return python


def _require_platform() -> None:
    library, version = platform.libc_ver()
    is_recent = library == "glibc" and tuple(map(int, version.split(".")[:2])) >= GLIBC
    if (platform.system(), platform.machine()) != ("Linux", "x86_64") or not is_recent:
        found = f"{platform.system()} on {platform.machine()} {library} {version}".strip()
        raise InputError(
            "TensorFlow Federated is published only for Linux on x86_64, with glibc "
            f"{'.'.join(map(str, GLIBC))} or later, but this is {found}. Use -b tf, which runs "
            "the same parts."
        )


def _build(folder: Path) -> None:
    ready = folder / "ready"
    ready.unlink(missing_ok=True)
    shutil.rmtree(folder, ignore_errors=True)
    is_same = platform.python_version().startswith(f"{PYTHON}.")
    _uv(
        ["venv", "--no-project", "--python", sys.executable if is_same else PYTHON, str(folder)],
        f"TensorFlow Federated needs Python {PYTHON}, which uv can neither find nor fetch. "
        "Install it, so that it is on PATH.",
    )
    (folder / "overrides.txt").write_text("\n".join(OVERRIDES))
    # Without bytecode, importing TensorFlow would take twice as long in every worker.
    flags = ["--python", f"{folder.name}/bin/python", "--override", f"{folder.name}/overrides.txt"]
    _uv(
        ["pip", "install", "--compile-bytecode", *flags, *PACKAGES],
        "TensorFlow Federated can't be installed. Check the network and the free space, and try "
        "again.",
    )


def _uv(arguments: list[str], failure: str) -> None:
    try:
        from uv import find_uv_bin
    except ImportError:
        raise InputError(f"TFF's set-up needs uv: pip install uv. {INSTEAD}") from None
    # It runs in the cache, or it would take the settings of a project in the current folder.
    command = [find_uv_bin(), *arguments, "--quiet"]
    done = subprocess.run(command, cwd=cache(), capture_output=True, text=True, check=False)
    if done.returncode:
        raise InputError(f"{failure} {INSTEAD} uv said: {' '.join(done.stderr.split())[-600:]}")


def _checked(named: str) -> Path:
    if (found := shutil.which(Path(named).expanduser())) is None:
        raise InputError(
            f"{VARIABLE}={named} is no program. Name a Python, such as env/bin/python."
        )
    script = (
        "import importlib.util, sys; needed = 'tensorflow_federated', 'pluggy', 'safetensors'; "
        "absent = [name for name in needed if not importlib.util.find_spec(name)]; "
        "print(*absent + ['Python 3.11'] * (sys.version_info < (3, 11)), sep=', ')"
    )
    try:
        lacking = subprocess.check_output([found, "-c", script], text=True).strip()
    except (OSError, subprocess.CalledProcessError) as error:
        raise InputError(f"{VARIABLE}={named} doesn't run as a Python.") from error
    if lacking:
        raise InputError(f"The Python for TFF, {found}, lacks: {lacking}.")
    return Path(found).absolute()
