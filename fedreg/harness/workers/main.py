"""The program that a worker process runs: `python -m fedreg.harness.workers.main SCRATCH DATA`.

It reads requests and writes events as lines of JSON.
"""

import bdb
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
from dataclasses import replace
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import safetensors.numpy

from fedreg.config.run_config import RunConfig
from fedreg.data.datasets.transforms import Transformed
from fedreg.data.initial_weights import Copied
from fedreg.engine.backend import Backend
from fedreg.engine.blame import Blame
from fedreg.errors import BelongsElsewhere, InputError, NotOnBackend, PartError
from fedreg.harness.messages import (
    RunRequest,
    StartMessage,
    mapped_status,
)
from fedreg.harness.storage import shared_data
from fedreg.harness.workers.training import Listeners, Progress, Scored, train
from fedreg.protocol import Model
from fedreg.registry import code_hashes, own_modules, serialize, single_file
from fedreg.registry.catalog import Catalog
from fedreg.registry.discovery import Plugin
from fedreg.results.record import Evaluation, Outcome
from fedreg.saving import naming
from fedreg.simulation.privacy.seeds import Seeds
from fedreg.simulation.rounds.clock import Devices
from fedreg.simulation.run import Simulation
from fedreg.simulation.scoring.evaluation import Measurement
from fedreg.simulation.setup.adoption import adoption
from fedreg.simulation.setup.sharing import SharedPrograms
from fedreg.simulation.state import State
from fedreg.simulation.storage import checkpoint, personal_file

ATTACHMENT = "attachment"
"""The file that goes with a request or an event: a checkpoint, samples or weights."""
_covered: set[tuple[str, str | None]] = set()
_programs = SharedPrograms()


class Command:
    """A worker's end of the pipes to the command."""

    def __init__(self, requests: TextIO, events: TextIO, on_gone: Callable[[], None]) -> None:
        """`on_gone` is called from another thread when the command closes its pipe, or dies."""
        self._events = events
        self._inbox: queue.SimpleQueue[str] = queue.SimpleQueue()
        threading.Thread(target=self._listen, args=(requests, on_gone), daemon=True).start()

    def _listen(self, requests: TextIO, on_gone: Callable[[], None]) -> None:
        with requests:
            for line in requests:
                self._inbox.put(line)
        on_gone()
        self._inbox.put("")

    def receive(self) -> Any:
        if not (line := self._inbox.get()):
            raise SystemExit
        return json.loads(line)

    def send(self, kind: str, is_attached: bool = False, **fields: Any) -> None:
        print(json.dumps([kind, fields, is_attached]), file=self._events, flush=True)

    def ask(self, kind: str, is_attached: bool = False, **fields: Any) -> Any:
        self.send(kind, is_attached, **fields)
        return self.receive()


def main(scratch: Path, data: Path) -> None:
    """Serve in a process of its own. The pipes are moved off standard input and output."""
    faulthandler.enable()
    gc.disable()  # Until the framework is imported. Collecting takes a third of TensorFlow's start.
    requests = os.fdopen(os.dup(0), encoding="utf-8")
    events = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    serve(Command(requests, events, _end_process), scratch, data, owns_process=True)


def serve(command: Command, scratch: Path, data: Path, owns_process: bool) -> None:
    """Serve requests until the command closes the pipe or dies."""
    start: StartMessage = command.receive()
    try:
        if start["fedreg"] != code_hashes.of_fedreg():
            raise InputError("the worker has other code of fedreg than the command.")
        found = _catalog([start["plugin"]], scratch).find("backend", start["backend"])
        backend = found.load()(start["device"], owns_process=owns_process)
    except InputError as error:
        traceback.print_exc()
        command.send("error", cause=str(error))
        return
    if owns_process:
        gc.freeze()  # The framework's objects stay, so collecting after a run needn't visit them.
        gc.enable()
    command.send("ready", device=backend.device)
    while True:
        request: RunRequest = command.receive()
        try:
            known = _catalog([start["plugin"], *request["plugins"]], scratch)
            if request["is_inquiry"]:
                command.send("done", **_inquire(known, request, backend, data))
                continue
            outcome, frozen = _run(known, request, backend, command, scratch, data)
            modules = _modules(scratch, known)
            command.send("done", is_attached=True, outcome=outcome, modules=modules, frozen=frozen)
        except NotOnBackend as error:
            command.send("skipped", cause=str(error))
        except Exception as error:
            quits = (bdb.BdbQuit, SystemExit)  # From Python 3.14 on, pdb raises the second.
            if not owns_process and any(isinstance(e, quits) for e in (error, error.__cause__)):
                raise KeyboardInterrupt from None
            if isinstance(error, OSError) and error.filename == str(scratch / ATTACHMENT):
                command.send("error", unwritable=[error.errno, error.strerror, error.filename])
                continue
            traceback.print_exc()
            kind = "" if isinstance(error, InputError | PartError) else f"{type(error).__name__}: "
            command.send("error", cause=f"{kind}{error}")
        gc.collect()


def _catalog(origins: list[Mapping[str, str]], scratch: Path) -> Catalog:
    plugins = [_plugin(text, scratch) for text in dict.fromkeys(map(json.dumps, origins))]
    return Catalog(plugins)


@functools.cache
def _plugin(origin: str, scratch: Path) -> Plugin:
    _covered.update(serialize.covered(json.loads(origin)))
    return serialize.unpack(json.loads(origin), scratch)


@functools.lru_cache(maxsize=1)
def _opened(arguments: str, scratch: Path) -> Transformed:
    given = json.loads(arguments)
    _covered.update(serialize.covered(given["origin"]))
    return Transformed.opened(single_file.settled(given["origin"], scratch), given["how"])


def _modules(scratch: Path, known: Catalog) -> dict[str, str]:
    """Return the user's modules that have run here, but for those in the run's fingerprint.

    Those of earlier runs count too, since importing one again leaves no trace.
    """
    has_plugins = not all(plugin.is_built_in for plugin in known.plugins)
    loaded = [each for each in own_modules.loaded() if each not in _covered]
    # A framework writes code of its own into the temporary folder.
    files = own_modules.joined(e for e in loaded if not Path(e[0]).is_relative_to(scratch))
    return files | dict.fromkeys(own_modules.libraries() if has_plugins else (), "")


def _inquire(
    known: Catalog, request: RunRequest, backend: Backend, data: Path
) -> Mapping[str, Any]:
    """Return what `Adoption.facts` has of a run's model, or its home and what keeps it there."""
    config = RunConfig.from_json(known, request["config"])
    clients = shared_data.load(request["data"], data, request["tested"])
    blame = Blame(config.labels)
    try:
        return adoption(config, backend, clients, request["seed"], blame, _programs).facts
    except BelongsElsewhere as error:
        return {"home": error.home, "obstacle": str(error)}


def _run(
    known: Catalog,
    request: RunRequest,
    backend: Backend,
    command: Command,
    scratch: Path,
    data: Path,
) -> tuple[Outcome, list[str]]:
    """Return how the run ended, and the names of its frozen weights."""
    attachment, now = scratch / ATTACHMENT, mapped_status(scratch)
    if request["init"]:
        values = request["config"]["parts"]["run"]["values"]
        copied = Copied(np.load(data / request["init"]))
        copied.file, values["init"] = values["init"], copied
    config = RunConfig.from_json(known, request["config"])

    def on_part(current: str) -> None:
        now["part"][0] = current.encode(errors="replace")

    transformed = request["transformed"] and _opened(json.dumps(request["transformed"]), scratch)
    clients = shared_data.load(request["data"], data, request["tested"], transformed or None)
    devices = Devices(**np.load(data / request["devices"])) if request["devices"] else None
    seeds, is_beside = Seeds(*request["seeds"]), request["beside_personal"]
    settings = dict(np.load(data / request["settings"])) if request["settings"] else {}
    simulation = Simulation(
        config,
        backend,
        clients,
        request["seed"],
        on_part,
        _programs,
        devices,
        seeds,
        is_beside,
        settings,
    )
    state, progress = simulation.initialize(), Progress()
    if attachment.exists():
        state, stored = checkpoint.restore(simulation, attachment)
        progress = Progress(**stored["progress"])
    now["round"] = state.round
    command.ask(
        "begun", runtime=simulation.runtime, notes=simulation.notes, history=progress.history
    )

    def measure(state: State) -> Measurement:
        is_last = state.round == request["rounds"]
        return simulation.measure(state, request["samples"], request["directions"], is_last)

    def score(state: State, measured: Measurement, rest: Evaluation) -> Scored:
        if is_attached := measured.samples is not None:
            with naming(attachment), attachment.open("wb") as file:
                np.save(file, measured.samples)
        fields = {
            "metrics": measured.metrics,
            "counters": state.counters,
            "rest": rest,
            "clients": measured.clients,
        }
        return Scored(*command.ask("evaluation", is_attached, round=state.round, **fields))

    def save(state: State, progress: Progress) -> None:
        with naming(attachment):
            checkpoint.save(
                simulation, state, {"key": request["key"], "progress": vars(progress)}, attachment
            )
        command.ask("checkpoint", round=state.round, modules=_modules(scratch, known))

    listeners = Listeners(now["round"].fill, measure, score, save)
    options = replace(config.bench, rounds=request["rounds"])
    first = [state]
    del state
    state, outcome = train(simulation, options, first.pop, progress, listeners)
    if outcome["error"] and not config.parts["client_update"].is_built_in:
        outcome["error"] = f"{outcome['error']} The clients ran {config.labels['client_update']}."
    if request["saves_personal"]:
        with naming(attachment):
            personal_file.save(simulation.evaluator, state, attachment)
        command.ask("personal")
    weights = {name: np.asarray(value, order="C") for name, value in state.weights.items()}
    aliases = simulation.parts.model.weight_aliases()
    weights |= {alias: weights[name] for alias, name in aliases.items() if name in weights}
    with naming(attachment):
        attachment.write_bytes(safetensors.numpy.save(weights))
    outcome["libraries"] = own_modules.imported()
    outcome["own_loss"] = _own_loss(simulation.parts.model)
    # Some of it is known only now, such as the share of useful steps.
    outcome["runtime"] = {k: v for k, v in simulation.runtime.items() if k != "device"}
    fixed = simulation.training.program.server.fixed
    return outcome, [name for name in weights if aliases.get(name, name) in fixed]


def _own_loss(model: Model) -> str | None:
    """Name the class that defines what a model reports as its loss, unless that is the usual."""
    methods = Model.rests_on["has_usual_loss"]
    owner = next(base for base in type(model).__mro__ if vars(base).keys() & methods)
    return None if model.has_usual_loss else owner.__name__


def _end_process() -> None:
    """A worker leads a process group, which holds all that a plugin started."""
    if hasattr(os, "killpg") and os.getpgrp() == os.getpid():
        os.killpg(os.getpid(), signal.SIGKILL)
    os._exit(0)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
