"""What a folder holds to repeat its study: a study file, the user's code, and the libraries.

They are in `source/HASH`, so a later command in the same folder replaces none of them.
"""

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fedreg.config.resolve import choose_task
from fedreg.config.settings import parse_key
from fedreg.data import cache
from fedreg.errors import InputError
from fedreg.harness.study.spec import Run, Settings, Study
from fedreg.harness.study.toml import as_toml, names_a_file, read_study
from fedreg.notes import warning
from fedreg.printing import printable, some
from fedreg.protocol import Arrays, Task
from fedreg.protocol.options import plain
from fedreg.registry import code_hashes, single_file
from fedreg.registry.catalog import Catalog, entries_of
from fedreg.registry.registration import FUNCTIONS
from fedreg.results.files import SavedResults
from fedreg.results.record import SAVING, RunRecord, Source
from fedreg.saving import sha256_of, write_whole

FOLDER, STUDY, REQUIREMENTS = "source", "study.toml", "requirements.txt"
DATA = ("data", "test_data", "server_data")
"""The options whose files stay where they are."""


class _InMemory(Exception):
    """Some of a study is a Python object, which no study file can name."""


class Snapshot:
    """A study with its flags in its settings, and its files as the runs got them.

    It is taken before any wait for a cluster, during which the user may edit those files.
    """

    def __init__(self, study: Study, runs: Sequence[Run], catalog: Catalog) -> None:
        self._out, self._obstacle = study.folder, ""
        self._packing = _Packing(study.folder.resolve() / FOLDER / "HASH", catalog)
        try:
            _require_in_files(runs, catalog)
            self._study = self._packing.study(study, runs)
        except _InMemory as error:
            self._obstacle = f"{error} was a Python object, which the folder doesn't hold."

    def save(self, runs: Sequence[Run]) -> Source:
        """Write it into the study's folder, once, with the back ends that the runs were given."""
        if self._obstacle:
            return Source(folder=None, obstacle=self._obstacle, has_code=False, data=[])
        study = replace(self._study, backends=list(dict.fromkeys(run.backend for run in runs)))
        files = self._packing.files
        files[STUDY] = as_toml(study).encode(errors="replace")
        hashes = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
        folder = f"{FOLDER}/{code_hashes.hash_of(hashes)[:8]}"
        while files:
            name, content = files.popitem()  # Initial weights may be large.
            write_whole(self._out / folder / name, content)
        if code := _code_in(self._out / folder):
            cache.remember("trained", code)
        return Source(folder=folder, obstacle=None, has_code=bool(code), data=[*self._packing.data])


def save_requirements(results: SavedResults) -> None:
    """Write the libraries beside the study file, for pip."""
    environment = results.environment
    if "source" not in environment or not (folder := environment["source"]["folder"]):
        return
    own = {each["package"]: each["version"] for each in environment["plugins"]}
    lines = [f"# Python {environment['python']}. Install these from where you had them:"]
    lines += [printable(f"#   {k} {v}") for k, v in own.items() if not k.endswith(".py")]
    for pin in (each for each in environment["libraries"] if each.partition("==")[0] not in own):
        public, _, build = pin.partition("+")  # An index has no version such as 2.13.0+cpu.
        lines.append(f"{public}  # Its build was {build}." if build else public)
    write_whole(results.directory / folder / REQUIREMENTS, "\n".join([*lines, ""]).encode())


def study_of(results: SavedResults, trust: bool) -> Study:
    """Return the study that repeats some results, into a folder beside theirs."""
    home, source = results.directory, results.environment.get("source")
    if not source or not source["folder"]:
        cause = source["obstacle"] if source else "It is from an earlier fedreg."
        raise InputError(
            f"{home} can't repeat itself. {cause} Its command was: {results.environment['command']}"
        )
    folder = home / source["folder"]
    study = read_study(folder / STUDY)
    settings = (study.settings, *(each.settings for each in study.entries))
    lists = (v for each in settings for grid in (each.grid, each.tune) for v in grid.values())
    values = (str(value) for each in lists for value in each)
    runs_code = study.plugins or any(map(single_file.names_a_function, values))
    if runs_code and not trust and cache.recalled("trained", _code_in(folder)) is None:
        raise InputError(
            f"The study runs Python code in {folder}, which you haven't run here. If you trust "
            "whoever did, add --trust, or in Python trust=True."
        )
    whole = home if home.name not in ("", "..") else home.resolve()
    return replace(study, out=whole.with_name(f"{whole.name}-again"))


def verdict(first: SavedResults, again: SavedResults) -> str:
    """Say whether a repeat gave the same metrics, and if not, what else differs."""
    old: dict[str, list[RunRecord]] = {}
    home = first.directory.resolve().name
    for run in first.runs:
        old.setdefault(_identity(run), []).append(run)
    pairs = [(own.pop(0), run) for run in again.runs if (own := old.get(_identity(run)))]
    pairs = [pair for pair in pairs if pair[0]["metrics"]]
    left = sum(bool(run["metrics"]) for runs in old.values() for run in runs)
    others = f" Its {left:,} other run(s) were not repeated." if left else ""
    if not pairs:
        return f"No run has the settings of one in {home}."
    if not (changed := [pair for pair in pairs if pair[0]["metrics"] != pair[1]["metrics"]]):
        same = f"All {len(pairs):,} repeated runs have the metrics of {home}."
        return f"{same}{others}"
    facts: dict[str, Callable[[RunRecord], object]] = {
        "the data": lambda run: run["data"].get("source_sha256"),
        "the code or its versions": lambda run: run["code"],
        "the processor": lambda run: run["machine"].get("processor"),
        "the number of threads": lambda run: run["runtime"].get("threads"),
    }
    causes = [name for name, fact in facts.items() if any(fact(a) != fact(b) for a, b in changed)]
    if any(run["privacy"] and run["privacy"].get("is_secret") for run, _ in changed):
        causes.append("the secret noise")
    before, now = (set(each.environment.get("libraries", ())) for each in (first, again))
    causes += [f"the libraries, which were {some(sorted(before - now))}"] * bool(before - now)
    gap = max(abs((a["score"] or 0) - (b["score"] or 0)) for a, b in changed)
    return warning(
        f"{len(changed):,} of the {len(pairs):,} repeated runs differ from {home}, by "
        f"up to {gap:.2g} in the score. What else differs: {'; '.join(causes) or 'nothing known'}."
        f"{others}"
    )


def _identity(run: RunRecord) -> str:
    """Return all that a run was asked for, but the folders that its files were in."""
    options = {
        key: Path(value).name if names_a_file(parse_key(key).name, value) else value
        for key, value in run["options"].items()
        if key not in (*SAVING, *DATA)
    }
    return repr([run["task"], run["label"], run["algorithm"], run["backend"], run["seed"], options])


def _code_in(folder: Path) -> bytes:
    """Return all that decides which code a saved study runs, or nothing if it has none."""
    files = {file.relative_to(folder).as_posix(): sha256_of(file) for file in folder.rglob("*.py")}
    return json.dumps([sha256_of(folder / STUDY), sorted(files.items())]).encode() if files else b""


def _require_in_files(runs: Sequence[Run], catalog: Catalog) -> None:
    names = {run.config.algorithm for run in runs}
    names |= {n for run in runs for p in run.config.parts.values() for n in p.name.split("+")}
    for plugin in (each for each in catalog.plugins if each.origin is None):
        for name in names.intersection(each.entry.name for each in entries_of(plugin)):
            raise _InMemory(name)


class _Packing:
    """Turns a study into one that can be read from a folder, and collects that folder's files."""

    def __init__(self, home: Path, catalog: Catalog) -> None:
        self._home, self._catalog, self._folders = home, catalog, dict[Path, str]()
        self.files: dict[str, bytes] = {}
        """By their paths in the folder."""
        self.data: dict[str, None] = {}

    def study(self, study: Study, runs: Sequence[Run]) -> Study:
        """Keys that no run used are left out, since they may be for other algorithms."""
        used = {key for run in runs for key in run.given}
        used |= {key for run in runs for each in run.candidates for key in each.setting}
        entries = [replace(each, settings=self._settings(each.settings)) for each in study.entries]
        tasks = [choose_task(self._catalog, each) for each in study.tasks or ()]
        shared = study.settings.only(used)
        # Without a file, the flags had nothing to override.
        shared = shared if study.text else replace(shared, layers={})
        own = dict(self._of_objects(study.tasks or ()))
        own = {key: values for key, values in own.items() if key not in shared.tune}
        origins = {
            Path(o["file"]): o for p in self._catalog.plugins if "file" in (o := p.origin or {})
        }
        return replace(
            study,
            algorithms=study.algorithms or [*{r.config.algorithm: 0 for r in runs if not entries}],
            tasks=[each.name for each in tasks],
            plugins=[self._code(origins[Path(p).expanduser().resolve()]) for p in study.plugins],
            settings=self._settings(replace(shared, grid={**own, **shared.grid})),
            entries=entries,
        )

    def _of_objects(self, tasks: Sequence[Task | str]) -> Iterator[Any]:
        """Yield the settings of a task that was made in Python."""
        for part in (choose_task(self._catalog, each) for each in tasks if isinstance(each, Task)):
            changed = {k: v for k, v in part.values.items() if v != part.options[k].default}
            if part.name not in self._catalog.names("task") or (changed and len(tasks) > 1):
                raise _InMemory(f"The task {part.name}")
            yield from ((name, [value]) for name, value in changed.items())

    def _settings(self, settings: Settings) -> Settings:
        grid, tune = (
            {key: [self._value(key, each) for each in values] for key, values in part.items()}
            for part in (settings.grid, settings.tune)
        )
        return replace(settings, grid=grid, tune=tune)

    def _value(self, key: str, value: Any) -> Any:
        name, text = parse_key(key).name, "none" if value is None else plain(value)
        text = text.item() if hasattr(text, "item") else text  # One of NumPy's numbers.
        if isinstance(value, Arrays) or not isinstance(text, str | int | float):
            raise _InMemory(key)
        if not isinstance(text, str) or not names_a_file(name, text):
            return text
        if name in FUNCTIONS:
            origin = self._catalog.find(name, text).plugin.origin
            assert origin
            return f"{self._code(origin)}:{text.rpartition(':')[2]}"
        if single_file.names_a_function(text):
            return f"{self._code(single_file.read_function(name, text))}:{text.rpartition(':')[2]}"
        if name not in DATA:
            file = Path(text).expanduser().resolve()
            return self._kept(file, {file.name: file.read_bytes()})
        self.data[f"{key}={text}"] = None
        path = Path(text).expanduser()
        is_near = not path.is_absolute() or path.is_relative_to(Path.cwd())
        return os.path.relpath(path.parent.resolve() / path.name, self._home) if is_near else text

    def _code(self, origin: single_file.Origin) -> str:
        return self._kept(Path(origin["file"]), single_file.files_of(origin))

    def _kept(self, file: Path, files: Mapping[str, bytes]) -> str:
        count = len(self._folders)
        folder = self._folders.setdefault(file.parent, f"files-{count + 1}" if count else "files")
        self.files |= {f"{folder}/{k}": v for k, v in files.items()}
        return f"{folder}/{file.name}"
