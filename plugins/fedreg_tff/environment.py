"""The environment that TFF runs in, which it can share with nothing recent."""

import hashlib
import importlib.metadata
import importlib.util
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from fedreg import InputError
from fedreg.data import cache_folder

VARIABLE = "FEDREG_TFF_PYTHON"
PYTHON, GLIBC = "3.11", (2, 31)
TFF = "tensorflow-federated==0.87.0"
OVERRIDES = ("jax==0.4.30", "jaxlib==0.4.30", "packaging>=23", "pyarrow<22")
"""TFF pins jaxlib 0.4.14, which is no longer published.

It also pins a `packaging` too old for CleverCSV, and a NumPy too old for a new pyarrow.
"""
INSTEAD = f"Or set {VARIABLE} to a Python that has TFF."


def cache() -> Path:
    """Return the folder of all that this back end keeps."""
    return cache_folder("tff")


def short_hash(*values: object) -> str:
    """Return a name for a folder that depends on some values."""
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:10]


def libraries() -> list[str]:
    """Return all that fedreg depends on, so that none of it need know of this environment.

    They are named without their versions, which are the newest that TFF allows.
    """
    needed = importlib.metadata.requires("fedreg") or ()
    return [re.split(r"[^\w-]", each)[0] for each in needed if "extra ==" not in each]


def own_python() -> str | None:
    """Return the user's Python with TFF: the one that they name, or else this one if it has it."""
    has_it = importlib.util.find_spec("tensorflow_federated") is not None
    return os.environ.get(VARIABLE) or (sys.executable if has_it else None)


def interpreter(say: Callable[[str], None]) -> Path:
    """Return a Python that has TFF, after setting one up if need be."""
    if (named := own_python()) is not None:
        return _checked(named)
    import filelock  # It is slow to import.

    _require_platform()
    folder = cache() / f"environment-{short_hash(PYTHON, TFF, libraries(), OVERRIDES)}"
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
        ["pip", "install", "--compile-bytecode", *flags, TFF, *libraries()],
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
        "import importlib.metadata as m, re, sys; "
        "found = {re.sub('[_.]', '-', str(d.name)).lower() for d in m.distributions()}; "
        "absent = [name for name in sys.argv[1:] if name not in found]; "
        "print(*absent + ['Python 3.11'] * (sys.version_info < (3, 11)), sep=', ')"
    )
    needed = [TFF.partition("=")[0], *libraries()]
    try:
        lacking = subprocess.check_output([found, "-c", script, *needed], text=True).strip()
    except (OSError, subprocess.CalledProcessError) as error:
        raise InputError(f"{VARIABLE}={named} doesn't run as a Python.") from error
    if lacking:
        raise InputError(f"The Python for TFF, {found}, lacks: {lacking}.")
    return Path(found).absolute()


def python(say: Callable[[str], None]) -> str:
    """Return a program that acts as TFF's Python, and sees this fedreg and its plugins."""
    try:
        program, (links, files) = interpreter(say), _view()
        folder = cache() / f"fedreg-{short_hash(program, links, files)}"
        path = f'{shlex.quote(str(folder))}"${{PYTHONPATH:+:$PYTHONPATH}}"'
        files["python"] = f'#!/bin/sh\nPYTHONPATH={path} exec {shlex.quote(str(program))} "$@"\n'
        if not folder.exists():
            _make(folder, links, files)
    except OSError as error:
        raise InputError(
            f"Can't set TFF up in {cache()}: {error}. FEDREG_CACHE names another place."
        ) from error
    return str(folder / "python")


def _view() -> tuple[dict[str, Path], dict[str, str]]:
    """Return the packages to link to, and the files that declare their entry points."""
    points = sorted(importlib.metadata.entry_points(group="fedreg"), key=lambda each: each.name)
    links, files, targets = {}, {}, importlib.metadata.entry_points(group="fedreg.targets")
    for name in ("fedreg", *(point.module.partition(".")[0] for point in (*points, *targets))):
        if spec := importlib.util.find_spec(name):
            for place in list(spec.submodule_search_locations or [spec.origin or ""])[:1]:
                links[Path(place).name] = Path(place).resolve()
    for point in points:
        if point.dist:
            name, version = point.dist.name, point.dist.version
            info = f"{name.replace('-', '_')}-{version}.dist-info"
            files[f"{info}/METADATA"] = point.dist.read_text("METADATA") or f"Name: {name}\n"
            listed = files.get(f"{info}/entry_points.txt", "[fedreg]\n")
            files[f"{info}/entry_points.txt"] = f"{listed}{point.name} = {point.value}\n"
    return links, files


def _make(folder: Path, links: dict[str, Path], files: dict[str, str]) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as temporary:
        new = Path(temporary, "new")
        for name, text in files.items():
            (new / name).parent.mkdir(parents=True, exist_ok=True)
            (new / name).write_text(text)
        for name, target in links.items():
            (new / name).symlink_to(target)
        (new / "python").chmod(0o755)
        try:
            new.rename(folder)
        except OSError:
            if not folder.exists():  # If it does, another command was quicker.
                raise
