"""From a saved run to the files of an app. They hold no rows, client names or personal weights."""

import base64
import json
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from fedreg.config.core_options import RunOptions
from fedreg.data import cache
from fedreg.data.initial_weights import read_weights
from fedreg.data.new_rows.rows import Inputs
from fedreg.deployment.app import FILE, App, Stored
from fedreg.engine.program.round import Program
from fedreg.errors import InputError
from fedreg.prediction.description import code_of
from fedreg.protocol.option_types import digest
from fedreg.protocol.options import options_of
from fedreg.protocol.roles import ROLES, swappable
from fedreg.registry import catalog, single_file
from fedreg.results import files
from fedreg.results.record import RunRecord
from fedreg.saving import sha256_of, write_whole
from fedreg.simulation.setup.client_settings import is_dealt

SIMULATED = {
    "attack": "an attack",
    "devices": "a simulated clock",
    "client_dropout": "simulated absences",
    "shift": "a simulated shift of the features",
}
"""By option, what a run has only for the sake of an experiment."""
FOR_SCORING = "evaluation", "metric"


class Exported(NamedTuple):
    """What a target makes its app of."""

    files: Mapping[str, bytes]
    """By their paths in the app's folder."""
    name: str
    rounds: int
    clients: int


def exported(run: RunRecord, home: Path, trust: bool) -> Exported:
    """Return a run's app. Its code runs only if this user has run it before, or gives `trust`."""
    folder = Path(run.get("home", home), files.RUNS, str(run["id"]))
    if not (folder / files.MANIFEST).is_file():
        raise InputError(f"{folder / files.MANIFEST} is missing. Export needs the run's folder.")
    hashes = files.read_json(folder / files.MANIFEST)["files"]

    def read(name: str) -> Any:
        stored = files.read_json(folder / name)
        if hashes[name] != sha256_of(folder / name):
            raise InputError(f"{folder / name} is damaged: its checksum differs from run.json's.")
        return stored

    if files.MODEL not in hashes:
        raise InputError(f"The run {run['id']} is from an earlier fedreg. Run its bench again.")
    inputs, own = read(files.INPUTS), read(files.MODEL)["source"]
    plugins: Any = {"sources": [own] if own else [], "obstacle": None}
    plugins = read(files.PLUGINS) if files.PLUGINS in hashes else plugins
    _refuse(run, [plugins["obstacle"], *_of_the_record(run, inputs)])
    for code in () if trust else map(code_of, plugins["sources"]):
        if cache.recalled("trained", code) is None:
            raise InputError(
                f"The run {run['id']} has Python code in {folder}, which you haven't run here. If "
                "you trust whoever did, add --trust."
            )
    with tempfile.TemporaryDirectory(prefix="fedreg-app-") as scratch:
        app = _written(Path(scratch), run, inputs, plugins["sources"], folder.parents[1])
        try:
            program = App(Path(scratch)).half().training.program
        except InputError as error:
            raise InputError(f"The run {run['id']} can't be deployed. {error}") from error
        _refuse(run, (each.replace(f"{scratch}/", "") for each in _of_the_program(program)))
    return Exported(app, run["algorithm"], run["rounds"], run["data"]["clients"])


def _refuse(run: RunRecord, reasons: Iterable[str | None]) -> None:
    for reason in filter(None, reasons):
        raise InputError(f"The run {run['id']} can't be deployed, since {reason}.")


def _of_the_record(run: RunRecord, inputs: Inputs) -> Iterator[str]:
    options = run["options"]
    for name, what in SIMULATED.items():
        if value := options.get(f"run.{name}", options.get(name)):
            yield f"it has {what} ({name}={value}). Export a run without that"
    if (mode := options.get("run.mode", options.get("mode"))) != "federated":
        yield f"mode={mode} has no federation"
    if options.get("buffer"):
        yield "its rounds are asynchronous, and a deployment's wait for their cohort"
    if (given := options.get("client_settings")) and not is_dealt(given):
        yield "client_settings is a file, which names the clients. Deal the values in turn"
    if inputs["kind"] not in ("classification", "regression") or inputs["spec"]["has_token_labels"]:
        yield "a node reads only rows that have one class or one number as their label"
    if catalog.load().find("backend", run["backend"]).entry.python:
        yield f"the back end {run['backend']} has a runtime of its own. Run it on another"


def _of_the_program(program: Program) -> Iterator[str]:
    parts, labels = program.parts, program.parts.labels
    if parts.server_needs:
        yield "its server needs rows, and a deployment's holds none"
    if parts.addresses:
        yield f"{labels['server_update']} has a message for each client, which all would get"
    if parts.instructs and program.client.is_on_host:
        yield (
            f"{labels['server_update']} and its client are both on the host, where they exchange "
            "Python objects, but only arrays travel. Export a run with only one of the two"
        )
    if parts.sums and (program.client.noise["aggregator"] or _asks_of_the_client(program)):
        yield f"{labels['aggregator']} needs a client's own noise or facts, but runs on the server"


def _asks_of_the_client(program: Program) -> bool:
    """Return whether the aggregator's `transform` reads `ctx.client`."""
    asked: list[str] = []

    class Watched:
        def __init__(self, facts: Any) -> None:
            self._facts = facts

        def __getattr__(self, name: str) -> Any:
            asked.append(name)
            return getattr(self._facts, name)

    def term(shared: Any, update: Any, weight: Any, inputs: Any) -> Any:
        watching = inputs._replace(facts=Watched(inputs.facts))
        return program.client.term(shared, update, weight, watching)

    specs = program.shared_spec, program.report_spec.update, program.sum_spec.weight
    program.shapes(term, *specs, program.inputs_spec)
    return bool(asked)


def _written(
    folder: Path, run: RunRecord, inputs: Inputs, sources: Sequence[Mapping[str, str]], home: Path
) -> dict[str, bytes]:
    """Write an app's files into a folder, and return them."""
    code, plugins, functions = dict[str, bytes](), list[str](), dict[str, str]()
    folders = list(dict.fromkeys(Path(each["file"]).parent for each in sources))
    for source in sources:
        place = f"code-{1 + folders.index(Path(source['file']).parent)}"
        code |= {f"{place}/{name}": text for name, text in single_file.files_of(source).items()}
        file = f"{place}/{Path(source['file']).name}"
        kinds = source.keys() & ROLES.keys()
        functions |= {kind: f"{file}:{source[kind].rpartition(':')[2]}" for kind in kinds}
        plugins += [] if kinds else [file]
    for name, content in code.items():
        if not (folder / name).resolve().is_relative_to(folder.resolve()):
            raise InputError(f"The run {run['id']} is damaged: it names the file {name}.")
        write_whole(folder / name, content)
    parts = _parts(run, catalog.load(folder / name for name in plugins), functions, folder)
    stored: Stored = {
        "format": files.FORMAT,
        "config": {"algorithm": run["algorithm"], "backend": run["backend"], "parts": parts},
        "plugins": plugins,
        "code": sorted(code),
        "seed": run["seed"],
        "clients": run["data"]["clients"],
        "inputs": _without_clients(inputs),
        "init": _init(run, home),
        "void": run["privacy"].get("void") if run["privacy"] else None,
    }
    write_whole(folder / FILE, described := json.dumps(stored, indent=1).encode())
    return {FILE: described, **code}


def _parts(
    run: RunRecord, known: catalog.Catalog, functions: Mapping[str, str], folder: Path
) -> dict[str, Any]:
    """Return the parts with all their options, so that no later default changes an app."""
    options = run["options"]

    def values(role: str, declaration: Any) -> dict[str, Any]:
        keys = {
            n: f"{role}.{n}" if f"{role}.{n}" in options else n for n in options_of(declaration)
        }
        return {name: options[key] for name, key in keys.items() if key in options}

    own = values("run", RunOptions) | {"noise_seed": None, "init": None, "execution": "sequential"}
    parts = {"run": {"name": "run", "values": own}}
    rounds = (run["privacy"] and run["privacy"].get("target_rounds")) or options["rounds"]
    parts["bench"] = {"name": "bench", "values": {"rounds": rounds}}
    for role in (role for role in swappable() if role in options and role not in FOR_SCORING):
        name = functions.get(role) or options[role]
        found = str(folder / name) if role in functions else name
        declaration = known.find(ROLES[role].kind, found, run["backend"]).declaration()
        if role == "sampling" and declaration.accounted_as not in ("fixed", "poisson"):
            _refuse(run, [f"sampling={name} goes by what it knows of the clients"])
        parts[role] = {"name": name, "values": values(role, declaration)}
    return parts


def _without_clients(inputs: Inputs) -> Inputs:
    """A client's own scale has its name, and `range` has two single values."""
    encoding = inputs["encoding"].copy()
    if (scaling := encoding.get("scaling")) and scaling["clients"]:
        rescales = next(iter(scaling["clients"].values()))["factor"] is not None
        encoding["scaling"] = {**scaling, "default": None, "clients": {}, "rescales": rescales}
    return {**inputs, "range": None, "encoding": encoding}


def _init(run: RunRecord, home: Path) -> str | None:
    """Return any starting weights, from the user's file or the results' copy of that."""
    if not (wanted := run["data"].get("init_sha256")):
        return None
    given = Path(run["options"]["init"])
    copies = (each for each in home.glob("source/*/*/*") if each.name == given.name)
    for weights in (read_weights(each) for each in (*copies, given) if each.is_file()):
        if digest(weights) == wanted:
            arrays = {name: np.asarray(each, order="C") for name, each in weights.items()}
            return base64.b64encode(safetensors.numpy.save(arrays)).decode()
    raise InputError(f"The run {run['id']} started from init={given}, which is gone or changed.")
