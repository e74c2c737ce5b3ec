"""The machine that this process runs on: its cores, its GPUs and its software."""

import contextlib
import os
import platform
import subprocess
from pathlib import Path

import numpy as np

from fedreg.results.record import Machine
from fedreg.version import __version__


def cores() -> int:
    """Return the number of cores that this process may use, within a container's CPU quota."""
    import joblib  # type: ignore[import-untyped]  # Slow, and few commands need it.

    return int(joblib.cpu_count())


def describe() -> Machine:
    """Describe it for the record."""
    return {
        "platform": platform.platform(),
        "processor": _processor(),
        "cores": cores(),
        "python": platform.python_version(),
        "numpy": np.__version__,
        "fedreg": __version__,
    }


def gpus() -> dict[str, str]:
    """Return this process's GPUs: each one's `CUDA_VISIBLE_DEVICES`, and its id on this machine."""
    ids = {}
    with contextlib.suppress(OSError, ValueError, subprocess.SubprocessError):
        query = ["nvidia-smi", "--query-gpu=index,uuid", "--format=csv,noheader"]
        listed = subprocess.run(query, capture_output=True, text=True, check=True, timeout=60)
        ids = dict(line.split(", ") for line in listed.stdout.splitlines())
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return ids
    names = [name.strip() for name in visible.split(",")]
    return {n: ids.get(n, n) for n in names if n in ids or (ids and n.startswith(("GPU-", "MIG-")))}


def _processor() -> str:
    with contextlib.suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
