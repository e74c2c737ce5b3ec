"""The machine and software that a study ran on."""

import contextlib
import datetime
import platform
import sys
from pathlib import Path
from typing import Any

import numpy as np

from fedreg.engine.lanes import cores
from fedreg.registry.catalog import Catalog
from fedreg.version import __version__


def describe(catalog: Catalog) -> dict[str, Any]:
    """Return the `environment` of results.json. Frameworks are in each run's `runtime`."""
    return {
        "started": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "command": [Path(sys.argv[0]).name, *sys.argv[1:]],
        "fedreg": __version__,
        "python": platform.python_version(),
        "numpy": np.__version__,
        "platform": platform.platform(),
        "processor": _processor(),
        "cores": cores(),
        "plugins": [
            {"name": p.name, "package": p.package, "version": p.version}
            for p in catalog.plugins
            if not p.error
        ],
    }


def _processor() -> str:
    with contextlib.suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
