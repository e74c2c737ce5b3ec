"""Gathering the seeds of each setting into one row."""

import json
import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

Run: TypeAlias = Mapping[str, Any]


@dataclass(frozen=True)
class Row:
    """The runs that differ only in their seed."""

    runs: Sequence[Run]

    @property
    def first(self) -> Run:
        return self.runs[0]

    @property
    def ok(self) -> list[Run]:
        return [run for run in self.runs if run["status"] == "ok"]

    def values(self, section: str, name: str) -> list[float]:
        """Return one figure of each run that is ok and has it."""
        return [run[section][name] for run in self.ok if run[section].get(name) is not None]


def rows_by_task(runs: Sequence[Run]) -> dict[str, list[Row]]:
    """Group runs by task, and then by all but the seed."""
    groups: dict[str, dict[str, list[Run]]] = {}
    for run in runs:
        setting = json.dumps([run[key] for key in ("algorithm", "backend", "given", "options")])
        groups.setdefault(run["task"], {}).setdefault(setting, []).append(run)
    return {task: [Row(each) for each in rows.values()] for task, rows in groups.items()}


def interval(values: Sequence[float]) -> float:
    """Return half the width of the mean's 95% interval (Student's t), for two values or more."""
    from scipy.special import stdtrit  # Slow to import, and needed only with several seeds.

    error = statistics.stdev(values) / math.sqrt(len(values))
    return float(stdtrit(len(values) - 1, 0.975)) * error
