"""A run's whole state as one safetensors file. It needs no random state: streams go by round."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from numpy.typing import NDArray

from fedreg import tree
from fedreg.engine.executors.reports import Parcel
from fedreg.engine.executors.stacks import on_host
from fedreg.errors import InputError, NewerFormat
from fedreg.protocol import ArraySpec, Tree, spec_of
from fedreg.simulation.run import Simulation
from fedreg.simulation.state import Flight, State, client_states
from fedreg.simulation.storage import stacked_file

FORMAT = 1
CLIENTS = "clients/"
"""This starts the name of an array that has a row for each client."""
IN_FLIGHT, ON_HOST = "in_flight/", "host_server/"


def read(path: Path) -> tuple[dict[str, NDArray[Any]], dict[str, Any]]:
    """Return its arrays but the clients', and its JSON. Raise `InputError` if it is damaged."""
    try:
        with safetensors.safe_open(path, "np") as file:
            header = file.metadata() or {}
        if int(header["format"]) > FORMAT:
            raise NewerFormat(path, header["format"], FORMAT)
        arrays, digest = stacked_file.read(path, lambda name: name.startswith(CLIENTS))
        if digest != header["sha256"]:
            raise ValueError("its checksum is wrong")
        return arrays, json.loads(arrays.pop("json").tobytes())
    except NewerFormat:
        raise
    except (safetensors.SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is cut short or damaged ({error}).") from error


def save(simulation: Simulation, state: State, extra: Mapping[str, Any], path: Path) -> None:
    """Write a state, with whatever else JSON can hold. Of frozen weights it has only a hash."""
    weights = simulation.training.program.server.unfrozen(state.weights)
    arrays = {f"weights/{name}": value for name, value in weights.items()}
    groups = {"server": state.server, "aggregator": state.aggregator, "sampler": state.sampler}
    groups["visits"] = state.visits
    if simulation.training.program.server.is_on_host:
        arrays |= {ON_HOST + name: each for name, each in groups.pop("server").items()}
    for place, flight in enumerate(state.in_flight):
        groups[f"{IN_FLIGHT}{place}"] = list(map(on_host, flight.parcel or ()))
    for group, held in groups.items():
        arrays |= {f"{group}/{i}": leaf for i, leaf in enumerate(tree.leaves(held))}
    clients = dict(client_states(state).items())
    first = map(np.asarray, tree.leaves(on_host(next(iter(clients.values()), ()))))
    stacked = {
        f"{CLIENTS}{i}": ArraySpec((len(clients), *leaf.shape), leaf.dtype)
        for i, leaf in enumerate(first)
    }
    about = {"round": state.round, "counters": state.counters, "clients": [*clients]}
    if state.simulated_s or state.in_flight:
        about["simulated_s"] = state.simulated_s
        about["in_flight"] = [{**vars(each), "parcel": None} for each in state.in_flight]
    if simulation.frozen_hash:
        about["frozen"] = simulation.frozen_hash
    # As an array, since the header's size is limited.
    arrays["json"] = np.frombuffer(json.dumps({**about, **extra}).encode(), np.uint8)
    arrays = {name: np.asarray(value, order="C") for name, value in arrays.items()}
    rows = (tree.leaves(on_host(each)) for each in clients.values())
    stacked_file.write(path, arrays, stacked, rows, {"format": str(FORMAT)})


def restore(simulation: Simulation, path: Path) -> tuple[State, dict[str, Any]]:
    """Return the state that `save` wrote, and the file's JSON."""
    arrays, stored = read(path)
    initial = simulation.initialize()

    def fitting(name: str, found: NDArray[Any] | None, like: Any) -> NDArray[Any]:
        if found is None or spec_of(found) != spec_of(like):
            raise _misfit(name)
        return found

    def taken(name: str, like: Any) -> NDArray[Any]:
        return fitting(name, arrays.pop(name, None), like)

    def group(name: str, like: Tree) -> Tree:
        found = [taken(f"{name}/{i}", each) for i, each in enumerate(tree.leaves(like))]
        return tree.unflatten(like, found)

    def rows(name: str, like: Any) -> list[NDArray[Any]]:
        found = (row for block in stacked_file.blocks(path, name) for row in block)
        return [fitting(name, np.array(row), like) for row in found]

    weights = initial.weights
    if "frozen" in stored:
        if stored["frozen"] != simulation.frozen_hash:
            raise _misfit("hash of the frozen weights")
        weights = simulation.training.program.server.unfrozen(weights)
    weights = {name: taken(f"weights/{name}", like) for name, like in weights.items()}
    program, sampler = simulation.training.program, group("sampler", initial.sampler)
    aggregator, put = group("aggregator", initial.aggregator), simulation.backend.put
    if program.server.is_on_host:
        names = [name for name in arrays if name.startswith(ON_HOST)]
        server = {name.removeprefix(ON_HOST): arrays.pop(name) for name in names}
    else:
        server = put(group("server", initial.server))
    visits = group("visits", initial.visits)
    fresh, ids = program.client.initial_state, stored["clients"]
    flights = [Flight(**each) for each in stored.get("in_flight", ())]
    for place, flight in enumerate(flights):
        if flight.answers:
            summary, own, update = group(f"{IN_FLIGHT}{place}", program.report_spec)
            flights[place] = replace(flight, parcel=Parcel(summary, own, update))
    wanted = {f"{CLIENTS}{i}": like for i, like in enumerate(tree.leaves(fresh)) if ids}
    with safetensors.safe_open(path, "np") as file:
        present = {name for name in file.keys() if name.startswith(CLIENTS)}  # noqa: SIM118
    if unmatched := arrays.keys() | (present ^ wanted.keys()):
        raise _misfit(min(unmatched))
    leaves = [rows(name, like) for name, like in wanted.items()]
    clients = {id: tree.unflatten(fresh, own) for id, *own in zip(ids, *leaves, strict=True)}
    weights, aggregator = put((weights, aggregator))
    weights = initial.weights | weights
    rest = stored["counters"], stored.get("simulated_s", 0.0), sampler, tuple(flights), visits
    state = State(stored["round"], weights, server, aggregator, clients, *rest)
    return state, stored


def _misfit(name: str) -> InputError:
    return InputError(f"The checkpoint's {name} doesn't fit this run. Set reuse=none.")
