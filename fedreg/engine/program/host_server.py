"""Calling a `HostServer`, with the protocol's rules around it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg.engine.plan import Plan
from fedreg.engine.program.parts import Parts
from fedreg.engine.program.records import ServerState, Status, Summaries
from fedreg.engine.program.validation import host_copy, on_host_like, require_record
from fedreg.protocol import Cohort, Context, Reply, Server, ServerOutput, Tensors
from fedreg.streams import globally_seeded


def started(ctx: Context, parts: Parts, state: ServerState) -> ServerState:
    """Return the state before the first round, with the server's own."""
    weights = {name: host_copy(each) for name, each in _changing(ctx, state).items()}
    with parts.blame("server_update", "init"), globally_seeded(0):
        own = parts.server_update.init(replace(ctx, xp=np, round=0), weights)
        return state._replace(server=_flat(own))


def served(
    ctx: Context,
    parts: Parts,
    state: ServerState,
    plan: Plan,
    cohort: Cohort,
    summaries: NDArray[Any],
    names: Sequence[str],
) -> tuple[ServerState, bool, Tensors]:
    """Return the new state with the weights that changed, whether it is finite, and the metrics.

    `summaries` are those of all the plan's clients, with metrics of these `names`.
    """
    old = {name: np.asarray(each) for name, each in _changing(ctx, state).items()}
    deltas = {name: np.asarray(each) for name, each in cohort.updates.items() if name in old}
    _, weights, totals, counts = Summaries.of(
        summaries[Summaries.of(summaries).status == Status.USABLE]
    )
    replies = []
    for place, client in enumerate(cohort.clients.tolist()):
        whole = {k: v + deltas[k][place] if k in deltas else v.copy() for k, v in old.items()}
        measured = zip(names, totals[place].tolist(), counts[place].tolist(), strict=True)
        metrics = {name: total / count for name, total, count in measured if count}
        replies.append(Reply(client, on_host_like("", old, whole), float(weights[place]), metrics))
    rows = plan.server_work.rows if plan.server_work else {}
    given, own = ({k: host_copy(v) for k, v in each.items()} for each in (old, state.server))
    server = Server(given, own, {name: host_copy(each) for name, each in rows.items()})
    ctx, part = replace(ctx, xp=np, round=plan.round, server=server), parts["server_update"]
    with parts.blame("server_update", "aggregate"), globally_seeded(plan.seed):
        output = part.aggregate(ctx, given, own, replies)
        require_record(ServerOutput, output)
        new = ServerState(on_host_like("the weights", old, output.weights), _flat(output.state), ())
        metrics = {f"server_{name}": float(value) for name, value in output.metrics.items()}
        arrays = (*output.weights.values(), *new.weights.values(), *new.server.values())
        return new, all(np.isfinite(np.asarray(each)).all() for each in arrays), metrics


def _changing(ctx: Context, state: ServerState) -> Tensors:
    return ctx.select(state.weights, "trainable", "statistic")


def _flat(state: Any) -> Tensors:
    arrays = {name: np.asarray(each).copy() for name, each in dict(state).items()}
    if not all(isinstance(k, str) and v.dtype.kind in "biuf" for k, v in arrays.items()):
        raise TypeError("the state must be a flat dict, from names to arrays of numbers")
    return arrays
