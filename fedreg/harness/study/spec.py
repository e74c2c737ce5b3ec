"""What the user asked for, in flags or a study file, and each run that it stands for."""

import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from fedreg.config.run_config import RunConfig
from fedreg.errors import InputError
from fedreg.protocol import Task
from fedreg.results.files import SHARD

Grid: TypeAlias = Mapping[str, Sequence[Any]]
"""Each key's one value, or several."""
ENTRY, SAVED_FLAGS, FLAGS, DEBUG = 1, 2, 3, 4


@dataclass(frozen=True)
class Settings:
    """Options. Each value in `grid` gets its own runs; of those in `tune`, the best is chosen."""

    grid: Grid = field(default_factory=dict)
    tune: Grid = field(default_factory=dict)
    layers: Mapping[str, int] = field(default_factory=dict)
    """By key, `ENTRY` or above. Where two keys reach one option, the higher wins."""

    def __post_init__(self) -> None:
        if both := sorted(self.grid.keys() & self.tune.keys()):
            raise InputError(f"{both[0]} is both set and tuned.")
        for key, values in {**self.grid, **self.tune}.items():
            if not values:
                raise InputError(f"{key} is an empty list: give it at least one value.")
            if len(set(map(repr, values))) < len(values):
                raise InputError(
                    f"{key} has a value twice, but several values are a grid, with a run for each. "
                    "Layers' widths are written 64x64."
                )

    def keys(self) -> set[str]:
        """Return the keys, whether set or tuned."""
        return {*self.grid, *self.tune}

    def only(self, keys: Collection[str]) -> "Settings":
        """Return those of some keys."""
        grid, tune, layers = (
            {k: v for k, v in each.items() if k in keys} for each in vars(self).values()
        )
        return Settings(grid, tune, layers)

    def joined(self, other: "Settings", layer: int) -> "Settings":
        """Return these settings with those of another layer."""
        new = {key: layer for key in other.keys() if self.layers.get(key, 0) < layer}  # noqa: SIM118

        def both(own: Grid, theirs: Grid) -> Grid:
            kept = {key: values for key, values in own.items() if key not in new}
            return kept | {key: values for key, values in theirs.items() if key in new}

        grid, tune = both(self.grid, other.grid), both(self.tune, other.tune)
        return Settings(grid, tune, {**self.layers, **new})


@dataclass(frozen=True)
class StudyEntry:
    """An algorithm with settings of its own, and perhaps a name for its rows."""

    algorithm: str
    label: str | None = None
    settings: Settings = field(default_factory=Settings)
    tasks: Sequence[str] = ()
    """In place of the study's."""


@dataclass(frozen=True)
class Study:
    """A comparison."""

    algorithms: Sequence[str] | None = None
    backends: Sequence[str] | None = None
    tasks: Sequence[Task | str] | None = None
    """With none, each algorithm has its own."""
    settings: Settings = field(default_factory=Settings)
    entries: Sequence[StudyEntry] = ()
    seeds: int = 1
    device: str = "auto"
    plugins: Sequence[str | os.PathLike[str]] = ()
    jobs: int = 1
    cluster: str | None = None
    out: Path = Path("fedreg-results")
    text: str | None = None
    """The study file's, if there is one."""
    is_narrowed: bool = False
    """Whether flags chose the algorithms, so that the file may have options for others."""
    debug: bool = False
    """Whether its runs are in this process."""
    shard: str | None = None
    """`K/N`, if only the Kth of N shares is to run."""

    def __post_init__(self) -> None:
        for name, count in (("seeds", self.seeds), ("jobs", self.jobs)):
            if isinstance(count, bool) or not isinstance(count, int) or count < 1:
                raise InputError(f"{name}={count!r} is not valid: expected a count, at least 1.")
        if self.shard is not None:
            shard_of(self.shard)
        if self.cluster is not None and self.jobs > 1:
            raise InputError(
                "Give jobs or a cluster, not both: a cluster's workers set the number."
            )

    @property
    def folder(self) -> Path:
        """Where its results go. Each shard has a folder of its own, so that all can run at once."""
        return self.out / SHARD.format(*shard_of(self.shard)) if self.shard else self.out

    def for_debugging(self) -> "Study":
        """Return the study with its runs uncompiled, in this process, and never reused."""
        grid: Grid = {
            "run.execution": ["eager"],
            "bench.reuse": ["none"],
            "bench.time_limit": [None],
        }
        settings = self.settings.joined(Settings(grid), DEBUG)
        return replace(self, settings=settings, debug=True, jobs=1, cluster=None)

    def overridden(self, settings: Settings, plugins: Sequence[Any], **flags: Any) -> "Study":
        """Return the study under the flags that aren't None. `algorithms` also picks entries."""
        given = {name: value for name, value in flags.items() if value is not None}
        entries, own = self.entries, self.settings
        if names := given.get("algorithms"):
            entries = [each for each in entries if {each.algorithm, each.label} & {*names}]
            taken = {name for each in entries for name in (each.algorithm, each.label)}
            plain = [n for n in names if n not in taken or n in (self.algorithms or ())]
            given |= {"algorithms": plain or None, "is_narrowed": True}
        if tasks := given.get("tasks"):
            entries = [
                replace(each, tasks=[task for task in each.tasks if task in tasks])
                for each in entries
                if not each.tasks or any(task in tasks for task in each.tasks)
            ]
            if self.entries and not (entries or given.get("algorithms", self.algorithms)):
                raise InputError(
                    "Each of the study's entries is for another task than those of -t."
                )
            gone = [task for task in self.tasks or () if task not in tasks]
            own = own.only({key for key in own.keys() if key.partition(".")[0] not in gone})  # noqa: SIM118
        if given.keys() & {"jobs", "cluster"}:
            given = {"jobs": 1, "cluster": None} | given
        given |= {
            "settings": own.joined(settings, FLAGS),
            "plugins": [*self.plugins, *plugins],
        }
        return replace(self, **given, entries=entries)


def shard_of(text: str) -> tuple[int, int]:
    """Return the K and the N of `K/N`."""
    found = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", str(text))
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise InputError(
            f"shard={text!r} is not valid: expected K/N, with K from 1 to N, such as 2/3."
        )
    return int(found[1]), int(found[2])


class Candidate(NamedTuple):
    """One setting that tuning may choose."""

    setting: Mapping[str, Any]
    config: RunConfig


@dataclass(frozen=True)
class Run:
    """One algorithm, with one setting and seed, on one back end."""

    backend: str
    config: RunConfig
    seed: int
    seeds: int
    label: str | None
    given: Mapping[str, Any]
    """The user's settings that it runs with, but for the tuned ones."""
    skipped: str | None
    candidates: Sequence[Candidate] = ()
    """If it is tuned. Then `config` is the first one's."""
    tuning_group: int = 0
    """The runs that share a choice among their candidates have one number."""
    is_trial: bool = False
    beside_personal: bool = False
    """Whether any run of its task scores each client with its own model."""

    @property
    def task(self) -> str:
        return self.config.parts["task"].name

    @property
    def configs(self) -> list[RunConfig]:
        """All that it may come to run with."""
        return [each.config for each in self.candidates] or [self.config]

    def with_each(self, change: Callable[[RunConfig], RunConfig]) -> "Run":
        """Return it with a change to its configuration, and to its candidates'."""
        candidates = [each._replace(config=change(each.config)) for each in self.candidates]
        return replace(self, config=change(self.config), candidates=candidates)
