"""The machine that this process runs on: its cores, its GPUs and its software."""

import contextlib
import math
import os
import platform
import subprocess
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import numpy as np

from fedreg.results.record import Machine
from fedreg.version import __version__

OWN_CGROUPS, CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def cores() -> int:
    """Return the number of cores that this process may use. A CPU quota is rounded up."""
    seen = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([seen or 1, *_quotas()])


def _quotas() -> Iterator[int]:
    """Yield the cores that each cgroup around this process allows, if it has a quota."""
    for folder in _cgroups():
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # Versions 2 and 1.
            with contextlib.suppress(OSError, ValueError, ZeroDivisionError):
                quota, period = map(int, " ".join((folder / n).read_text() for n in names).split())
                if quota > 0:  # No quota is "max" or -1.
                    yield math.ceil(quota / period)


def _cgroups() -> Iterator[Path]:
    """Yield the folders of its CPU cgroup and of those above. A container sees only the top one."""
    with contextlib.suppress(OSError, ValueError):
        for line in OWN_CGROUPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                own = PurePosixPath(path.lstrip("/"))
                for top in {controllers, "cpu"} if controllers else {""}:
                    yield from (CGROUPS / top / each for each in (own, *own.parents))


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
    names = [each.strip() for each in visible.split(",")]
    return {n: ids.get(n, n) for n in names if n in ids or (ids and n.startswith(("GPU-", "MIG-")))}


def _processor() -> str:
    with contextlib.suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
