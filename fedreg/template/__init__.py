"""The package that `fedreg new` writes."""

import importlib.resources
import importlib.util
import re
import shutil
import string
from pathlib import Path

from fedreg.errors import InputError, suggest
from fedreg.registry import catalog
from fedreg.registry.registration import kinds, words

PARTS = (
    *("aggregator", "client-update", "server-update", "sampler", "compressor", "buffer", "mixing"),
    *("augmentation", "attack", "metric"),
)
NO_ALGORITHM = ("attack", "metric")
"""These set the problem, so their packages register no algorithm."""


def create(name: str, part: str, folder: Path) -> Path:
    """Write a package in a new or empty folder, and return the file with its part."""
    part = part.replace("_", "-")
    if part not in PARTS:
        raise InputError(f"Unknown part {part!r}. {suggest(part, PARTS)}")
    module = _module_of(name)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} exists already, and is left as it is. Choose another name.")
    _require_free(name, module)
    source = f"src/{module}/__init__.py"
    files = {
        "pyproject.toml": "pyproject.toml",
        "README.md": "README.md",
        source: f"{part}.py",
        f"tests/test_{module}.py": "test.py",
    }
    title = "".join(word.title() for word in re.split("[-_]", name))
    fills = {"name": name, "module": module, "title": title, "commands": commands(name, part, ".")}
    try:
        for target, template in files.items():
            text = (
                importlib.resources.files(__name__).joinpath(f"{template}.txt").read_text("utf-8")
            )
            (folder / target).parent.mkdir(parents=True, exist_ok=True)
            (folder / target).write_text(string.Template(text).substitute(fills), encoding="utf-8")
    except OSError as error:
        shutil.rmtree(folder, ignore_errors=True)
        raise InputError(f"Can't write {folder}: {error.strerror}.") from error
    return folder / source


def commands(name: str, part: str, folder: str) -> str:
    """Return the commands that install, test and compare the package in `folder`."""
    bench = f"fedavg --set {part}=none,{name}" if part in NO_ALGORITHM else f"fedavg,{name}"
    return f'pip install -e "{folder}[test]"\npytest {folder}\nfedreg bench -a {bench}'


def _module_of(name: str) -> str:
    if not re.fullmatch(r"[a-zA-Z][a-zA-Z0-9]*([-_][a-zA-Z0-9]+)*", name):
        raise InputError(
            f"{name!r} can't name a package. Start with a letter, and use letters, digits, - and _."
        )
    return f"fedreg_{name.lower().replace('-', '_')}"


def _require_free(name: str, module: str) -> None:
    known = catalog.load()
    if taken := [kind for kind in kinds() if name in known.names(kind)]:
        raise InputError(f"The {words(taken[0])} {name!r} exists already. Choose another name.")
    if importlib.util.find_spec(module):
        raise InputError(f"The module {module} is installed already. Choose another name.")
