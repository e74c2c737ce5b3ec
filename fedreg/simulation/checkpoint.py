"""A run's whole state as one safetensors file. It needs no random state: streams go by round."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from fedreg import tree
from fedreg.errors import InputError, NewerFormat
from fedreg.protocol import Tree
from fedreg.protocol.arrays_option import digest
from fedreg.simulation.rounds import Simulation, State

FORMAT = 1


def read(path: Path) -> tuple[dict[str, NDArray[Any]], dict[str, Any]]:
    """Return a checkpoint's arrays and its JSON. Raise `InputError` if it is damaged."""
    try:
        with safetensors.safe_open(path, "np") as file:
            header = file.metadata() or {}
            if int(header["format"]) > FORMAT:
                raise NewerFormat(path, header["format"], FORMAT)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if digest(arrays) != header["sha256"]:
            raise ValueError("its checksum is wrong")
        return arrays, json.loads(arrays.pop("json").tobytes())
    except NewerFormat:
        raise
    except (safetensors.SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is cut short or damaged ({error}).") from error


def save(state: State, extra: Mapping[str, Any], path: Path) -> None:
    """Write a state, with whatever else JSON can hold."""
    arrays = {f"weights/{name}": value for name, value in state.weights.items()}
    stacked = zip(*map(tree.leaves, state.clients.values()), strict=True)
    groups = {"server": state.server, "aggregator": state.aggregator}
    for group, held in (groups | {"clients": list(map(np.stack, stacked))}).items():
        arrays |= {f"{group}/{i}": leaf for i, leaf in enumerate(tree.leaves(held))}
    about = {"round": state.round, "counters": state.counters, "clients": [*state.clients]}
    # As an array, since the header's size is limited.
    arrays["json"] = np.frombuffer(json.dumps({**about, **extra}).encode(), np.uint8)
    arrays = {name: np.asarray(value, order="C") for name, value in arrays.items()}
    header = {"format": str(FORMAT), "sha256": digest(arrays)}
    path.write_bytes(safetensors.numpy.save(arrays, header))


def restore(simulation: Simulation, path: Path) -> tuple[State, dict[str, Any]]:
    """Return the state that `save` wrote, and the file's JSON."""
    arrays, stored = read(path)
    initial = simulation.initialize()
    ids = stored["clients"]

    def taken(name: str, like: Any, *leading: int) -> NDArray[Any]:
        like, found = np.asarray(like), arrays.pop(name, None)
        if found is None or (found.shape, found.dtype) != ((*leading, *like.shape), like.dtype):
            raise InputError(f"The checkpoint's {name} doesn't fit this run. Set reuse=none.")
        return found

    def leaves(group: str, like: Tree, *leading: int) -> list[NDArray[Any]]:
        return [taken(f"{group}/{i}", x, *leading) for i, x in enumerate(tree.leaves(like))]

    weights = {name: taken(f"weights/{name}", like) for name, like in initial.weights.items()}
    server = tree.unflatten(initial.server, leaves("server", initial.server))
    aggregator = tree.unflatten(initial.aggregator, leaves("aggregator", initial.aggregator))
    fresh = simulation.training.program.client.initial_state
    stacked = leaves("clients", fresh, len(ids)) if ids else []
    if arrays:
        raise InputError(f"The checkpoint's {min(arrays)} doesn't fit this run. Set reuse=none.")
    clients = {
        id: tree.unflatten(fresh, [np.array(each[place]) for each in stacked])
        for place, id in enumerate(ids)
    }
    weights, server, aggregator = simulation.backend.put((weights, server, aggregator))
    state = State(stored["round"], weights, server, aggregator, clients, stored["counters"])
    return state, stored
