"""A study as TOML: reading one, and writing one."""

import dataclasses
import os
import tomllib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import tomli_w

from fedreg.config.core_options import WITH_A_FLAG
from fedreg.config.settings import parse_key
from fedreg.data.checked_open import reading
from fedreg.errors import InputError, suggest
from fedreg.harness.study.spec import SAVED_FLAGS, Settings, Study, StudyEntry
from fedreg.registry.registration import FUNCTIONS
from fedreg.registry.single_file import names_a_function
from fedreg.simulation.setup.client_settings import is_dealt

NAMES = ("algorithms", "backends", "task", "tasks", "plugins")
TEXTS = ("device", "cluster", "out")
COUNTS = ("seeds", "jobs")
PATHS = ("data", "test_data", "init")


def read_study(path: Path | None) -> Study:
    """Return the study in a file, whose paths are relative to it. Without one, the default."""
    if path is None:
        return Study()
    if path.suffix.lower() != ".toml":
        raise InputError(
            f"{path} is no study file, whose name ends in .toml. For data, use --data."
        )
    with reading(path, "a TOML"):
        text = path.read_text(encoding="utf-8-sig")
        stored = tomllib.loads(text)
    if not stored:
        raise InputError(f'{path} is empty. A study needs a line such as algorithms = ["fedavg"].')
    try:
        return dataclasses.replace(_study(stored, path.parent), text=text)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def as_toml(study: Study) -> str:
    """Return a study's file, without where it runs and is saved. Its values must be plain."""

    def tables(settings: Settings) -> dict[str, Any]:
        return {
            name: {key: each[0] if len(each) == 1 else each for key, each in grid.items()}
            for name, grid in (("set", settings.grid), ("tune", settings.tune))
            if grid
        }

    def filled(table: Mapping[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in table.items() if value}

    stored = {key: getattr(study, key) for key in (*NAMES, "seeds", "device") if key != "task"}
    entries = [
        filled(
            {
                "label": each.label,
                "algorithm": each.algorithm,
                "task": each.tasks,
                **tables(each.settings),
            }
        )
        for each in study.entries
    ]
    settings = study.settings
    own = settings.only(settings.keys() - settings.layers.keys())
    flags = settings.only(settings.layers)
    return tomli_w.dumps(
        filled({**stored, **tables(own), "flags": tables(flags), "entry": entries})
    )


def _study(stored: dict[str, Any], folder: Path) -> Study:
    _require_keys(
        stored, (*NAMES, *TEXTS, *COUNTS, *WITH_A_FLAG, "set", "tune", "entry", "flags"), "[set]"
    )
    fields = {key: _names(key, stored[key]) for key in NAMES if key in stored}
    if "task" in fields:
        fields["tasks"] = [*fields.pop("task"), *fields.get("tasks", ())]
    fields |= {key: _text(key, stored[key]) for key in TEXTS if key in stored}
    fields |= {key: stored[key] for key in COUNTS if key in stored}
    fields["plugins"] = [_beside(folder, each) for each in fields.get("plugins", ())]
    if "out" in fields:
        fields["out"] = Path(_beside(folder, fields["out"]))
    listed = stored.get("entry", [])
    if not isinstance(listed, list) or not all(isinstance(each, dict) for each in listed):
        raise InputError("Each entry starts with [[entry]], in double brackets.")
    entries = [_entry(number, each, folder) for number, each in enumerate(listed, 1)]
    labels = [(e.label, task) for e in entries if e.label for task in e.tasks or [""]]
    if repeated := [each for each in labels if labels.count(each) > 1]:
        raise InputError(f"Two entries have the label {repeated[0][0]!r}.")
    if not isinstance(flags := stored.get("flags", {}), dict):
        raise InputError("flags must be a table, with the tables set and tune.")
    _require_keys(flags, ("set", "tune"), "[flags.set]")
    settings = _settings(stored, folder).joined(_settings(flags, folder), SAVED_FLAGS)
    return Study(**fields, settings=settings, entries=entries)


def _entry(number: int, stored: dict[str, Any], folder: Path) -> StudyEntry:
    try:
        _require_keys(
            stored, ("label", "algorithm", "task", *WITH_A_FLAG, "set", "tune"), "set = { ... }"
        )
        if "algorithm" not in stored:
            raise InputError('It needs an algorithm, such as algorithm = "fedavg".')
        label = " ".join(_text("label", stored["label"]).split()) if "label" in stored else None
        name = _text("algorithm", stored["algorithm"])
        tasks = _names("task", stored.get("task", []))
        return StudyEntry(name, label, _settings(stored, folder), tasks)
    except InputError as error:
        raise InputError(f"entry {number}: {error}") from None


def _require_keys(stored: Mapping[str, Any], known: Collection[str], options: str) -> None:
    if unknown := [key for key in stored if key not in known]:
        hint = suggest(unknown[0], known)
        raise InputError(f"Unknown key {unknown[0]!r}. {hint} An option goes in {options}.")


def _settings(stored: Mapping[str, Any], folder: Path) -> Settings:
    tables: dict[str, dict[str, list[Any]]] = {"set": {}, "tune": {}}
    for name, found in tables.items():
        if not isinstance(table := stored.get(name, {}), dict):
            raise InputError(f"{name} must be a table of options.")
        flags = [(key, stored[key]) for key in WITH_A_FLAG if key in stored and name == "set"]
        for key, value in (*flags, *_flat(table)):
            if key in found:
                raise InputError(f"{key} is set twice.")
            if key in (*NAMES, *TEXTS, *COUNTS):
                raise InputError(f"{key} is in the table {name}. Move it above the first table.")
            values = value if isinstance(value, list) else [value]
            found[key] = [_placed(folder, parse_key(key).name, each) for each in values]
    return Settings(tables["set"], tables["tune"])


def _flat(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """TOML makes a table of `fedavg.epochs`."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _placed(folder: Path, option: str, value: Any) -> Any:
    return _beside(folder, value) if names_a_file(option, value) else value


def names_a_file(option: str, value: Any) -> bool:
    """Return whether a value of one of fedreg's own options starts with a path."""
    if not isinstance(value, str) or value.lower() in ("", "none"):
        return False
    is_path = option in PATHS or (option in FUNCTIONS and names_a_function(value))
    is_path = is_path or (option == "devices" and bool(Path(value).suffix))
    is_path = is_path or (option == "server_data" and not value.strip().isdigit())
    return is_path or (option == "client_settings" and not is_dealt(value))


def _beside(folder: Path, path: str) -> str:
    return str(folder / os.path.expanduser(path))  # noqa: PTH111


def _names(key: str, value: Any) -> Any:
    return [_text(key, each) for each in (value if isinstance(value, list) else [value])]


def _text(key: str, value: Any) -> Any:
    if not isinstance(value, str) or not value.strip():
        raise InputError(f"{key} takes text in quotation marks, not {value!r}.")
    return value
