"""Several folders as one: a study's shards, and the seeds of rows with equal settings and code."""

import json
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fedreg.errors import InputError
from fedreg.printing import some
from fedreg.results import files
from fedreg.results.files import SavedResults
from fedreg.results.record import RunRecord, option_of
from fedreg.results.scoring import FINISHED, scored


def load(path: Path, say: Callable[[str], object] = warnings.warn) -> SavedResults:
    """Read some results as `files.load` does, or join the shards that a folder holds."""
    folders = sorted(path.glob(files.SHARD.format("*", "*"))) if path.is_dir() else []
    # A shard that was killed before its first run ended has no results yet.
    begun = [f for f in folders if (f / files.FILE).exists() or (f / files.INDEX).exists()]
    if not begun:
        return files.load(path, say)
    studies = gathered({each.name: files.load(each, say) for each in begun})
    if len(studies) > 1 or (path / files.FILE).exists():
        names = [*studies, *([files.FILE] if (path / files.FILE).exists() else ())]
        raise InputError(
            f"{path} holds the results of several studies, in {some(names, None)}. Name the "
            "shards' own folders, or the file."
        )
    (whole,) = studies.values()
    environment = whole.environment.copy()
    if (source := environment.get("source")) and source["folder"]:
        environment["source"] = {**source, "folder": f"{whole.directory.name}/{source['folder']}"}
    return replace(whole, directory=path, environment=environment)


def gathered(folders: Mapping[str, SavedResults]) -> dict[str, SavedResults]:
    """Return some folders with each study's shards joined, under the first one's name.

    Two folders in which one run has other results are of two studies, whatever their settings.
    """
    studies: dict[str, list[SavedResults]] = {}
    outcomes: dict[str, dict[tuple[int, int], str]] = {}
    for name, results in folders.items():
        if not (shard := results.environment.get("shard")):
            studies[name] = [results]
            continue
        finished = (run for run in results.runs if run["status"] in FINISHED)
        own = {
            (run["row"], run["seed"]): _basis(run) + _json_of(run, "metrics") for run in finished
        }
        alike = (
            first
            for first, theirs in outcomes.items()
            if studies[first][0].environment["shard"]["study"] == shard["study"]
            and all(theirs.get(key, each) == each for key, each in own.items())
        )
        first = next(alike, name)
        studies.setdefault(first, []).append(results)
        outcomes.setdefault(first, {}).update(own)
    return {name: _joined(shards) for name, shards in studies.items()}


def _joined(shards: Sequence[SavedResults]) -> SavedResults:
    """Put the runs in the order of the whole study, so that the baseline is the same too."""
    if not (plan := shards[0].environment.get("shard")):
        return shards[0]
    runs: dict[tuple[int, int], RunRecord] = {}
    for results in shards:
        for run in results.runs:
            key = run["row"], run["seed"]
            if key not in runs or runs[key]["status"] not in FINISHED:
                runs[key] = _at_home(run, results)
    codes: dict[int, str] = {}
    for (row, _), run in runs.items():
        is_exact = option_of(run, "bench", "reuse") != "any-code"
        if is_exact and run["code"] and codes.setdefault(row, _basis(run)) != _basis(run):
            raise InputError(
                f"The seeds of {plan['rows'][row]} ran with different code, versions, devices or "
                f"data, as in {run['home']}. Run the shards' commands again, in one environment."
            )
    libraries = {pin for each in shards for pin in each.environment.get("libraries", ())}
    return SavedResults(
        shards[0].directory,
        shards[0].environment | {"libraries": sorted(libraries, key=str.lower)},
        [runs[key] for key in sorted(runs)],
        sum(map(len, plan["owners"])),
        [_at_home(trial, each) for each in shards for trial in each.trials],
    )


def _at_home(run: RunRecord, results: SavedResults) -> RunRecord:
    return {**run, "home": run.get("home", str(results.directory))}


def missing(results: SavedResults) -> str | None:
    """Say which of a study's runs are not there, if any aren't. Any shards must be joined."""
    if (count := results.planned - len(results.runs)) <= 0:
        return None
    if not (plan := results.environment.get("shard")):
        return f"the study was cut off and lacks {count:,} run(s), so rows may be missing."
    there = {(run["row"], run["seed"]) for run in results.runs}
    rows, shards = [], set[int]()
    for row, (name, owners) in enumerate(zip(plan["rows"], plan["owners"], strict=True)):
        if seeds := [seed for seed in range(len(owners)) if (row, seed) not in there]:
            rows.append(f"{name} (seed {some(seeds)})")
            shards.update(owners[seed] for seed in seeds)
    flags = some([f"{each}/{plan['count']}" for each in sorted(shards)], most=100)
    return (
        f"{count:,} of the study's {results.planned:,} runs are missing: {some(rows, None, 12)}. "
        f"To get them, run its command again with {'each of ' * (len(shards) > 1)}--shard {flags}."
    )


def merged(folders: Mapping[str, SavedResults]) -> list[RunRecord]:
    """Return several folders' runs, with the name and path of each. Rows that agree are pooled."""
    rows: dict[tuple[str, str], dict[int, RunRecord]] = {}
    for name, results in gathered(folders).items():
        lacked = missing(results)
        for run in results.runs:
            placed: RunRecord = {
                **_at_home(scored(run), results),
                "folder": name,
                "missing": lacked,
            }
            rows.setdefault((name, setting_of(run)), {})[run["seed"]] = placed
    pools: dict[str, list[dict[int, RunRecord]]] = {}
    for (_, setting), row in rows.items():
        alike = pools.setdefault(setting, [])
        if (pool := next((each for each in alike if _can_pool(each, row)), None)) is None:
            alike.append(row)
            continue
        folder = next(iter(pool.values()))["folder"]
        for seed, run in row.items():
            if seed not in pool or pool[seed]["status"] not in FINISHED:
                pool[seed] = {**run, "folder": folder}
        row.clear()
    return [run for row in rows.values() for run in _as_one_row(row)]


def _as_one_row(row: Mapping[int, RunRecord]) -> list[RunRecord]:
    seeds = max([len(row), *(run["seeds"] for run in row.values())])
    return [{**row[seed], "seeds": seeds} for seed in sorted(row)]


def _can_pool(one: Mapping[int, RunRecord], other: Mapping[int, RunRecord]) -> bool:
    """A seed that both have counts once, and so must be the same run on the same machine."""
    ours, theirs = (
        {s: r for s, r in row.items() if r["status"] in FINISHED} for row in (one, other)
    )
    names = ("metrics", "machine")
    return (
        not (ours and theirs) or {*map(_basis, ours.values())} == {*map(_basis, theirs.values())}
    ) and all(
        _json_of(ours[s], *names) == _json_of(theirs[s], *names) for s in ours.keys() & theirs
    )


def _basis(run: RunRecord) -> str:
    return f"{run['code']} {run['data']['source_sha256']}"


def setting_of(run: RunRecord) -> str:
    """Return what the runs of one row share, beside their folder."""
    return _json_of(run, "task", "label", "algorithm", "backend", "given", "options", "tuning")


def _json_of(run: Mapping[str, Any], *names: str) -> str:
    return json.dumps([run[name] for name in names])
