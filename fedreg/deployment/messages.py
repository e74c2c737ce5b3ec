"""What a server and its nodes send each other. Each message is a flat dict of NumPy arrays."""

from typing import Any

import numpy as np

from fedreg import tree
from fedreg.engine.program.records import Report, ServerState, Status
from fedreg.engine.program.round import Program
from fedreg.protocol import Broadcast, Tensors, Tree, spec_of

GREETING, ROUND, FAREWELL = range(3)
"""The values of a message's `kind`. A farewell has what a client needs for its own model."""
BODY = "body/"


class Misshapen(ValueError):
    """A message that isn't as the run has it."""


def packed(body: Tree = (), **header: Any) -> Tensors:
    """Return a message with some whole numbers or bytes, and a tree of arrays."""
    message = {
        name: np.frombuffer(each, np.uint8) if isinstance(each, bytes) else np.array(each, np.int64)
        for name, each in header.items()
    }
    return message | {f"{BODY}{n}": np.asarray(each) for n, each in enumerate(tree.leaves(body))}


def number(message: Tensors, name: str) -> int:
    """Return a whole number from the header."""
    value = message.get(name)
    if value is None or value.shape or value.dtype != np.int64 or value < 0:
        raise Misshapen(f"it has no proper {name}")
    return int(value)


def body_of(message: Tensors, like: Tree) -> Tree:
    """Return the tree, if it has the shapes and types of another."""
    specs = {f"{BODY}{n}": spec_of(each) for n, each in enumerate(tree.leaves(like))}
    if {k: spec_of(v) for k, v in message.items() if k.startswith(BODY)} != specs:
        raise Misshapen("its arrays have the wrong names, shapes or types")
    return tree.unflatten(like, (message[name] for name in specs))


def require_finite(values: Tree) -> None:
    """Refuse arrays with a NaN or an infinity."""
    if not all(np.isfinite(each).all() for each in tree.leaves(values)):
        raise Misshapen("it is not finite")


def report_in(message: Tensors, program: Program) -> Report:
    """Return a client's report. The server takes no node's word that it is usable."""
    report: Report = body_of(message, program.report_spec._replace(state=()))
    status, weight = report.summary[:2]
    require_finite((weight, report.update))
    if status not in (Status.USABLE, Status.EMPTY):
        raise Misshapen("it is not finite")
    if weight < 0 or (weight > 0) != (status == Status.USABLE):
        raise Misshapen(f"it has the weight {weight}")
    return report


def travelling(program: Program, broadcast: Broadcast) -> Broadcast:
    """Return a broadcast without the weights that never change, which each node has."""
    return broadcast._replace(weights=program.server.unfrozen(broadcast.weights))


def parting(program: Program, state: ServerState) -> tuple[Tensors, Tree]:
    """Return a farewell's body. It has the server's state only if that holds the models."""
    is_needed = not program.parts.client_update.has_global_model and not program.server.is_on_host
    return program.server.unfrozen(state.weights), state.server if is_needed else ()


def has_own_models(program: Program) -> bool:
    """Return whether each client ends with a model of its own."""
    local = program.ctx.select(program.ctx.kinds, "local", "local-statistic")
    return bool(local) or program.parts.client_update.has_own_model
