"""results.json: writing it, reading it, and finding a run in it."""

import contextlib
import json
import math
import shlex
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from fedreg.errors import InputError, NewerFormat
from fedreg.results.record import Environment, RunRecord, written
from fedreg.results.scoring import is_named

FORMAT = 1
FILE = "results.json"
INDEX = ".index"
"""What it takes to rebuild results.json from the runs' own folders."""
SHARD = "shard-{}-of-{}"
"""The folder of one share of a study, within the study's."""
RUNS, MANIFEST = "runs", "run.json"
WEIGHTS, PERSONAL, PICTURE = "weights.safetensors", "personal.safetensors", "samples.png"
CLIENTS, PARTITION, MODEL, INPUTS = "clients.csv", "partition.json", "model.json", "inputs.json"
PLUGINS = "plugins.json"
"""These and the names above are those of the files in a run's folder."""


class Unreadable(InputError):
    """A file's content is not that of results.json."""


@dataclass(frozen=True, repr=False)
class SavedResults:
    """A comparison's results. `runs`, `trials` and `environment` are just as in results.json."""

    directory: Path
    """The folder that they are in."""
    environment: Environment
    """The command and the machine that made them."""
    runs: list[RunRecord]
    """The record of each run."""
    planned: int
    """How many runs the comparison has. `runs` is shorter if it was cut off."""
    trials: list[RunRecord] = field(default_factory=list)
    """The runs on validation data, by which settings were chosen."""

    @property
    def ok(self) -> bool:
        """Whether no run failed or diverged, and no trial failed."""
        has_failed_trial = any(trial["status"] == "failed" for trial in self.trials)
        return all(run["status"] in ("ok", "skipped") for run in self.runs) and not has_failed_trial


def dump(results: SavedResults) -> str:
    """Return the text of results.json."""
    stored = {
        "format": FORMAT,
        "environment": results.environment,
        "planned": results.planned,
        "runs": results.runs,
        "trials": results.trials,
    }
    return json.dumps(stored, indent=1, allow_nan=False) + "\n"


def dump_index(results: SavedResults) -> str:
    """Return the text of the index. It lacks the histories that the runs' folders have."""

    def brief(runs: Sequence[RunRecord]) -> list[RunRecord]:
        return [{**run, "history": []} if run["id"] else run for run in runs]

    return dump(replace(results, runs=brief(results.runs), trials=brief(results.trials)))


def load(path: Path, say: Callable[[str], object] = warnings.warn) -> SavedResults:
    """Read the results in a folder, or in one of its JSON files.

    If results.json is damaged or gone, they are rebuilt from the saved runs, and `say` gets a note.
    """
    file = path / FILE if path.is_dir() else path
    try:
        return read(file)
    except NewerFormat:
        raise
    except InputError as error:
        if file.name != FILE or not has_runs(file.parent):
            raise
        if (found := rebuilt(file.parent)) is None:
            raise InputError(
                f"{error} The runs are still saved. To rebuild it from them, run the same fedreg "
                "bench again, with --set reuse=any-code if the code has changed since."
            ) from error
        say(f"{error} The results are rebuilt from the saved runs.")
        return found


def read(file: Path) -> SavedResults:
    """Read one file as it is."""
    try:
        stored = json.loads(file.read_bytes())
        if stored["format"] > FORMAT:
            raise NewerFormat(file, stored["format"], FORMAT)
        names = ("environment", "runs", "planned", "trials")
        return SavedResults(file.parent, *(stored[name] for name in names))
    except NewerFormat:
        raise
    except OSError as error:
        raise InputError(f"Can't read {file}: {error.strerror}.") from error
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise Unreadable(
            f"{file} is cut short or damaged, or holds no fedreg results ({type(error).__name__})."
        ) from error


def read_json(path: Path) -> Any:
    """Return one of the JSON files of a run, if its format is known."""
    try:
        stored = json.loads(path.read_bytes())
        is_newer = stored["format"] > FORMAT
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged ({type(error).__name__}).") from error
    if is_newer:
        raise NewerFormat(path, stored["format"], FORMAT)
    return stored


def file_of(run: RunRecord, name: str) -> Path | None:
    """Return one of a run's files, if it is there. results.json may have travelled alone."""
    if not run["id"] or "home" not in run:
        return None
    folder = Path(run["home"], RUNS).resolve()
    path = (folder / run["id"] / name).resolve()
    return path if path.is_relative_to(folder) and path.is_file() else None


def repeat_command(results: SavedResults, folder: str) -> str | None:
    """Return the command that repeats the results in a folder, if the folder holds their study."""
    if not (source := results.environment.get("source")) or not source["folder"]:
        return None
    return shlex.join(["fedreg", "bench", folder, *["--trust"] * source["has_code"]])


def has_runs(folder: Path) -> bool:
    """Return whether a bench has saved any runs in a folder."""
    return (folder / INDEX).is_file() or any((folder / RUNS).glob(f"*/{MANIFEST}"))


def rebuilt(folder: Path) -> SavedResults | None:
    """Return the latest command's results without results.json, if the folder has its index.

    A run whose own folder is damaged too is left out, so that there are fewer than were planned.
    """

    def whole(runs: Sequence[RunRecord]) -> Iterator[RunRecord]:
        for run in runs:
            with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
                if run["id"]:
                    manifest = json.loads((folder / RUNS / run["id"] / MANIFEST).read_bytes())
                    if manifest["outcome"]["started"] != run["started"]:
                        continue  # It was deleted, and another run has taken its name.
                    run["history"] = manifest["outcome"]["history"]
                yield run

    try:
        index = read(folder / INDEX)
    except InputError:
        return None
    return replace(index, runs=list(whole(index.runs)), trials=list(whole(index.trials)))


def finite(values: dict[str, Any]) -> dict[str, Any]:
    """Return `values` with None for each NaN or infinity, which strict JSON lacks."""
    return {
        k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in values.items()
    }


MOST_LISTED = 20


def find_run(runs: Sequence[RunRecord], wanted: Mapping[str, Any] | str | int | None) -> RunRecord:
    """Return a run that is ok, by its record, place, id or the start of that, or row's name."""
    if isinstance(wanted, int | np.integer):
        if not -len(runs) <= wanted < len(runs):
            raise InputError(f"There is no run {wanted}: there are {len(runs)}, counted from 0.")
        found = [runs[wanted]]
    elif isinstance(wanted, Mapping):
        found = [run for run in runs if run["id"] == wanted.get("id")][:1]
    elif wanted is None:
        found = list(runs)
    else:
        found = (
            [run for run in runs if run["id"] == wanted]
            or [run for run in runs if is_named(run, str(wanted))]
            or [run for run in runs if (run["id"] or "").startswith(str(wanted))]
        )
    # Rows that differ only in their label or scoring share one run.
    usable = {run["id"]: run for run in found if run["status"] == "ok"}
    if len(usable) == 1:
        return next(iter(usable.values()))
    if found and not usable:
        raise InputError(f"The run has no model to use, since it {_ended(found[0])}")
    listed = list(usable.values()) or [run for run in runs if run["status"] == "ok"]
    lines = [" ".join([f"  {run['id']}", *_details(run, listed)]) for run in listed[:MOST_LISTED]]
    lines += [f"  and {len(listed) - MOST_LISTED:,} more"] if len(listed) > MOST_LISTED else []
    problem = f"{len(usable)} runs could be meant" if usable else f"No run is named {wanted!r}"
    raise InputError("\n".join([f"{problem}. Choose one by its id, as with --run:", *lines]))


def _ended(run: RunRecord) -> str:
    how = "was skipped" if run["status"] == "skipped" else run["status"]
    return f"{how}. {run['error']}"


def _details(run: RunRecord, runs: Sequence[RunRecord]) -> list[str]:
    """Return a run's label, or the settings that not all the runs have."""
    own = {k: v for k, v in run["given"].items() if any(r["given"].get(k) != v for r in runs)}
    return [run["label"]] if run["label"] else written(own)
