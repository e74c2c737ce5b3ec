"""Calling a `HostServer`, with the protocol's rules around it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg.engine.plan import Memos, Plan
from fedreg.engine.program.parts import Parts
from fedreg.engine.program.records import ServerState, Status, Summaries
from fedreg.engine.program.validation import host_copy, on_host_like, require_pair, require_record
from fedreg.protocol import Cohort, Context, Memo, Reply, Server, ServerOutput, Tensors
from fedreg.streams import globally_seeded, one_seed


def started(ctx: Context, parts: Parts, state: ServerState) -> ServerState:
    """Return the state before the first round, with the server's own."""
    weights = {name: host_copy(each) for name, each in _changing(ctx, state).items()}
    with parts.blame("server_update", "init"), globally_seeded(0):
        own = parts.server_update.init(replace(ctx, xp=np, round=0), weights)
        return state._replace(server=_flat(own))


def instructed(
    ctx: Context, parts: Parts, state: ServerState, plan: Plan, cohort: NDArray[Any]
) -> tuple[ServerState, Plan]:
    """Return the state once the server has addressed a `cohort`, and the plan with its memos."""
    part, clients = parts["server_update"], cohort.tolist()
    if not parts.instructs or not clients:
        return state, plan
    ctx = _context(ctx, state, plan)
    with parts.blame("server_update", "instruct"), globally_seeded(one_seed([plan.seed])):
        returned = part.instruct(ctx, ctx.server.weights, ctx.server.state, clients)
        require_pair("state, memos", returned)
        own, memos = returned
        for memo in memos.values():
            require_record(Memo, memo)
        if memos and not ctx.has_host_clients:
            raise ValueError("only a HostClient can get a memo")
        return state._replace(server=_flat(own)), replace(plan, memos=Memos(memos, {}))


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
        memo = plan.memos.up.get(client, Memo(None)).content
        weight = float(weights[place])
        replies.append(Reply(client, on_host_like("", old, whole), weight, metrics, memo))
    ctx, part = _context(ctx, state, plan), parts["server_update"]
    with parts.blame("server_update", "aggregate"), globally_seeded(plan.seed):
        output = part.aggregate(ctx, ctx.server.weights, ctx.server.state, replies)
        require_record(ServerOutput, output)
        new = ServerState(on_host_like("the weights", old, output.weights), _flat(output.state), ())
        metrics = {f"server_{name}": float(value) for name, value in output.metrics.items()}
        arrays = (*output.weights.values(), *new.weights.values(), *new.server.values())
        return new, all(np.isfinite(np.asarray(each)).all() for each in arrays), metrics


def _context(ctx: Context, state: ServerState, plan: Plan) -> Context:
    rows = plan.server_work.rows if plan.server_work else {}
    held = _changing(ctx, state), state.server, rows
    server = Server(*({k: host_copy(v) for k, v in each.items()} for each in held))
    return replace(ctx, xp=np, round=plan.round, server=server)


def _changing(ctx: Context, state: ServerState) -> Tensors:
    """They are in the model's own order."""
    return {name: state.weights[name] for name in ctx.select(ctx.kinds, "trainable", "statistic")}


def _flat(state: Any) -> Tensors:
    arrays = {name: np.asarray(each).copy() for name, each in dict(state).items()}
    if not all(isinstance(k, str) and v.dtype.kind in "biuf" for k, v in arrays.items()):
        raise TypeError("the state must be a flat dict, from names to arrays of numbers")
    return arrays
