"""A run's fingerprint: what makes two runs the same, so that a saved run can be reused."""

import os
import sys
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fedreg.config.core_options import BenchOptions
from fedreg.config.run_config import PartConfig, RunConfig
from fedreg.protocol import Task
from fedreg.protocol.options import options_of, plain
from fedreg.registry import code_hashes, own_modules
from fedreg.results.migrations import CHANGED_DEFAULTS, keyed_parts

_BY_CONTENT = {
    "task": ("data", "test_data", "server_data", "unpooled"),
    "run": ("init", "devices", "client_settings", "noise_seed"),
}
"""The options whose effect is in a run's data."""
UNKEYED = {
    key
    for role, names in (
        *_BY_CONTENT.items(),
        ("task", CHANGED_DEFAULTS),
        ("bench", options_of(BenchOptions)),
    )
    for name in {*names} - {"eval_every"}
    for key in (name, f"{role}.{name}")
}
"""The keys of the saved options in which two runs of one `key` may differ."""


class Fingerprint(NamedTuple):
    """A run is the start of any longer one with the same `key` and `code`."""

    key: str
    """A hash of its settings, seed and data."""
    code: str
    """A hash of the source, the versions and the device."""
    rounds: int


def key_of(config: RunConfig, seed: int, data: Sequence[Any]) -> str:
    """Hash all that decides a run, but for code and for the number of rounds."""
    parts: dict[str, Any] = {
        role: [part.name, _values(role, part)]
        for role, part in config.parts.items()
        if role not in ("bench", "partition")  # What a partition does shows in the data.
    }
    every = config.bench.eval_every
    return code_hashes.hash_of(
        [config.algorithm, config.backend, keyed_parts(parts), every, seed, data]
    )


def code_of(
    task: Task, origins: Sequence[Mapping[str, str]], modules: Sequence[str], more: Sequence[str]
) -> str:
    """Hash the plugins' code, the versions of some modules, and `more`."""
    versions = [own_modules.version_of(name) for name in ("numpy", *modules)]
    codes = sorted({origin["code"] for origin in origins})
    return code_hashes.hash_of([codes, _scorer_code(task), versions, more])[:16]


def place_of(task: Task, origins: Sequence[Mapping[str, str]]) -> str:
    """Hash what decides which file an import finds. A copy of a project finds the copy's files."""
    files = sorted(each.get("file") or each.get("path", "") for each in origins)
    tasks = getattr(sys.modules.get(type(task).__module__), "__file__", None)
    found = [str(Path.cwd()), os.environ.get("PYTHONPATH"), files, has_own_scorer(task) and tasks]
    return code_hashes.hash_of(found)[:16]


def has_own_scorer(task: Task) -> bool:
    """Return whether a third party's task has code that matters beyond the data that it reads."""
    package = type(task).__module__.partition(".")[0]
    return task.kind == "generation" and package not in code_hashes.BUILT_IN


def _values(role: str, part: PartConfig) -> dict[str, Any]:
    """Leave out what is at its default, so that an option of a later release changes no key."""
    found, options = {}, part.options
    for name in (name for name in options if name not in _BY_CONTENT.get(role, ())):
        value = part.value(name)
        content = own_modules.hash_now(value) if isinstance(value, Path) else None
        if content or plain(value) != plain(options[name].default):
            found[name] = repr(plain(value)) + (content or "")
    return found


def _scorer_code(task: Task) -> str:
    """Of a task's code only the scorer matters: what the rest does shows in the data."""
    if not has_own_scorer(task):
        return ""
    file = getattr(sys.modules.get(type(task).__module__), "__file__", None)
    return code_hashes.of_file(Path(file)) if file else uuid.uuid4().hex
