"""The worker process: `python -m fedreg.harness.worker BACKEND DEVICE SCRATCH`.

It reads requests and writes events as lines of JSON. It may run in another environment than the
parent's, so it imports nothing but NumPy, pluggy, safetensors and its own framework.
"""

import faulthandler
import functools
import gc
import json
import os
import queue
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from fedreg.engine import checks
from fedreg.engine.backend import Backend
from fedreg.errors import InputError, NotOnBackend, PartError
from fedreg.harness import store
from fedreg.harness.training import train
from fedreg.registry import handover
from fedreg.registry.catalog import Catalog
from fedreg.registry.plugin import Plugin
from fedreg.registry.setup import Setup
from fedreg.simulation.judge import Judge
from fedreg.simulation.process import Process

WEIGHTS = "weights.safetensors"
SAMPLES = "samples.npy"
PART = "part.txt"
"""Says which part's method is being traced, if any."""


@dataclass(frozen=True, kw_only=True)
class _ParentsJudge(Judge):
    """Asks the parent, which has the libraries for scoring, and waits for its answer."""

    ask: Callable[..., Any]
    scratch: Path

    def scores(self, counters: Mapping[str, int], samples: NDArray[Any] | None) -> dict[str, float]:
        if samples is not None:
            np.save(self.scratch / SAMPLES, samples)
        return dict(self.ask(judge={"counters": counters, "samples": samples is not None}))


def round_counter(scratch: Path, mode: Any) -> Any:
    """Map the round that the worker is in. Sending it would disturb a short round's time."""
    return np.memmap(scratch / "round", np.int64, mode, shape=(1,))


def main(backend_name: str, device: str, scratch: Path) -> None:
    """Serve requests until the parent closes the pipe or dies."""
    faulthandler.enable()
    requests, events = _take_pipes()
    inbox: queue.SimpleQueue[str] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests, inbox), daemon=True).start()

    def send(**event: Any) -> None:
        print(json.dumps(event), file=events, flush=True)

    def ask(**event: Any) -> Any:
        send(**event)
        return json.loads(inbox.get())

    checks.witnesses.append(functools.partial(_testify, scratch / PART))
    home = json.loads(inbox.get())
    try:
        backend = _catalog([home]).find("backend", backend_name).load()(device, owns_process=True)
    except InputError as error:
        traceback.print_exc()
        send(refused=str(error))
        return
    send(ready=True)
    while True:
        request = json.loads(inbox.get())
        try:
            judge = _ParentsJudge(**request["judge"], ask=ask, scratch=scratch)
            setup = Setup.from_json(_catalog([home, *request["plugins"]]), request["setup"])
            send(done=_run(setup, request, backend, judge, scratch, send))
        except NotOnBackend as error:
            send(skipped=str(error))
        except Exception as error:
            traceback.print_exc()
            explained = isinstance(error, InputError | PartError)
            send(error=str(error) if explained else f"{type(error).__name__}: {error}")
        gc.collect()


def _catalog(origins: list[Mapping[str, str]]) -> Catalog:
    return Catalog([_plugin(text) for text in dict.fromkeys(map(json.dumps, origins))])


@functools.cache
def _plugin(origin: str) -> Plugin:
    return handover.unpack(json.loads(origin))


def _testify(file: Path, doing: str | None) -> None:
    file.write_text(doing or "", encoding="utf-8")


def _run(
    setup: Setup,
    request: Mapping[str, Any],
    backend: Backend,
    judge: Judge,
    scratch: Path,
    send: Callable[..., None],
) -> dict[str, Any]:
    data = store.load(request["data"], scratch)
    process = Process(setup, backend, data, request["seed"], judge)
    send(runtime=process.runtime, notes=process.notes)
    counter, options = round_counter(scratch, "r+"), setup.part("bench")
    options = replace(options, rounds=min(options.rounds, judge.last_round or options.rounds))
    state, fields = train(process, options, counter.fill, lambda row: send(history=row))
    weights = {name: np.array(value, order="C") for name, value in state.weights.items()}
    safetensors.numpy.save_file(weights, scratch / WEIGHTS)
    return fields


def _take_pipes() -> tuple[TextIO, TextIO]:
    """Move the parent's pipes off standard input and output, which a plugin might use."""
    pipes = os.fdopen(os.dup(0), encoding="utf-8"), os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return pipes


def _listen(requests: TextIO, inbox: "queue.SimpleQueue[str]") -> None:
    for line in requests:
        inbox.put(line)
    # The parent is gone. Its worker leads a process group, which holds all that a plugin started.
    if hasattr(os, "killpg") and os.getpgrp() == os.getpid():
        os.killpg(os.getpid(), signal.SIGKILL)
    os._exit(0)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
