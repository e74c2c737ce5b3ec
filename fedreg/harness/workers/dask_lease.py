"""A study's lease on a Dask worker, which holds its worker processes. This runs on the cluster."""

import asyncio
import socket
import tempfile
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fedreg import machine
from fedreg.errors import InputError
from fedreg.harness.workers.process import WorkerProcess

LAPSE_S = 20
"""A lease that isn't renewed for so long ends, since its study is dead."""


@dataclass
class _Lease:
    processes: dict[str, WorkerProcess]
    renewed: float = field(default_factory=time.monotonic)
    ended: threading.Event = field(default_factory=threading.Event)


_leases: dict[str, _Lease] = {}
_turn = threading.Lock()


def hold(token: str, device: str) -> None:
    """Keep a worker process for each GPU, or else one, while the lease lasts.

    This is a task, so that Dask sees the worker as busy. A second study waits for its turn.
    """
    from distributed import get_worker

    with _turn, tempfile.TemporaryDirectory(dir=get_worker().local_directory) as folder:
        gpus = machine.gpus() if device != "cpu" else {}
        processes = {
            id: WorkerProcess(Path(folder, f"worker-{number}"), Path(folder), visible)
            for number, (visible, id) in enumerate((gpus or {"": ""}).items())
        }
        lease = _leases[token] = _Lease(processes)
        try:
            while not lease.ended.wait(1) and time.monotonic() - lease.renewed < LAPSE_S:
                pass
        finally:
            del _leases[token]
            for process in processes.values():
                process.stop()


def renew(token: str, goes_on: bool) -> list[str]:
    """Extend or end a lease. Return the ids of its processes' GPUs; none if it isn't held."""
    if (lease := _leases.get(token)) is None:
        return []
    lease.renewed = time.monotonic()
    if not goes_on:
        lease.ended.set()
    return list(lease.processes)


async def call(token: str, gpu: str, method: str, arguments: tuple[Any, ...]) -> Any:
    """Call a method of a `WorkerProcess`, off the Dask worker's event loop.

    A fault such as a full disk is returned, so that it isn't taken for the loss of the worker.
    """
    try:
        return await asyncio.to_thread(getattr(_leases[token].processes[gpu], method), *arguments)
    except (OSError, InputError) as error:
        return InputError(f"on {socket.gethostname()}, a worker of the cluster: {error}")
