"""results.json: its format, and the object that holds it."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedreg.errors import InputError
from fedreg.report.table import as_text

FORMAT = 1
FILE = "results.json"


@dataclass(frozen=True, repr=False)
class Results:
    """A comparison's results. `runs` and `environment` are just as in results.json."""

    directory: Path
    environment: dict[str, Any]
    runs: list[dict[str, Any]]
    planned: int
    """How many runs the comparison has. `runs` is shorter if it was cut off."""

    @property
    def ok(self) -> bool:
        """Whether no run failed or diverged."""
        return all(run["status"] in ("ok", "skipped") for run in self.runs)

    def __repr__(self) -> str:
        return as_text(self.runs)


def dump(results: Results) -> str:
    """Return the text of results.json."""
    stored = {
        "format": FORMAT,
        "environment": results.environment,
        "planned": results.planned,
        "runs": results.runs,
    }
    return json.dumps(stored, indent=1, allow_nan=False) + "\n"


def load(directory: Path) -> Results:
    """Read the results in a folder."""
    path = directory / FILE
    try:
        stored = json.loads(path.read_text(encoding="utf-8"))
        if stored["format"] > FORMAT:
            raise InputError(f"{path} has format {stored['format']}: it needs a newer fedreg.")
        return Results(directory, stored["environment"], stored["runs"], stored["planned"])
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} holds no fedreg results ({type(error).__name__}).") from error


def finite(values: dict[str, Any]) -> dict[str, Any]:
    """Return `values` with None for each NaN or infinity, which strict JSON lacks."""
    return {
        k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in values.items()
    }
