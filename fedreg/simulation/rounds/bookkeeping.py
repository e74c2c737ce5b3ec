"""The end of a round of either sort: its counters, its metrics and the sampler's feedback."""

import collections
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedreg.engine.backend import RoundOutput
from fedreg.engine.plan import Plan
from fedreg.engine.program.records import Status, Summaries
from fedreg.protocol import Feedback
from fedreg.protocol.host import EXAMPLES
from fedreg.simulation.rounds.selection import LOSS_BYTES, Call, Selection
from fedreg.simulation.scoring.metrics import by_example, of_each_client
from fedreg.simulation.state import ClientStates, Flight, State


class Turnout(NamedTuple):
    """How a round's clients came and went, beside what those in its plan have sent."""

    calls: Sequence[Call]
    absent: NDArray[Any]
    """The clients that the server has given up on."""
    late: int
    """How many of those missed the deadline."""
    seconds: NDArray[Any]
    """What each client of the plan took."""
    ended_s: float
    staleness: NDArray[Any] | None = None
    """That of each client of the plan, in an asynchronous round."""
    is_chosen: bool = False
    """Whether the user named the cohort."""
    in_flight: tuple[Flight, ...] = ()


def concluded(
    selection: Selection,
    state: State,
    clients: ClientStates,
    plan: Plan,
    output: RoundOutput,
    turnout: Turnout,
) -> tuple[State, dict[str, float]]:
    """Return the state after a round, in which the clients have come to these states."""
    counted = _counted(selection, plan, output, turnout)
    counters = collections.Counter(state.counters)
    counters.update(counted)
    sampler = state.sampler
    if selection.sampling.observes:
        sampler = selection.sampling.observe(sampler, _feedback(selection, plan, output, turnout))
    held: Any = clients
    visits = state.visits
    if len(visits):
        visits = visits + np.bincount(plan.clients, minlength=len(visits)).astype(np.int32)
    new = State(
        plan.round,
        *output.state,
        held,
        dict(counters),
        turnout.ended_s,
        sampler,
        turnout.in_flight,
        visits,
    )
    return new, _metrics(selection, output, turnout, counted)


def _counted(
    selection: Selection, plan: Plan, output: RoundOutput, turnout: Turnout
) -> dict[str, int]:
    """Return what a round adds to the run's counters. An absent client only downloads."""
    program, planner, _ = selection.training
    status = Summaries.of(output.summaries).status
    usable, empty, dropped = (int((status == each).sum()) for each in Status)
    polls = [call.poll for call in turnout.calls]
    memos_down, memos_up = plan.memos.sizes()
    counted = collections.Counter(
        bytes_up=int(selection.traffic.up(plan.clients).sum())
        + LOSS_BYTES * sum(p.answers for p in polls)
        + memos_up,
        bytes_down=sum(call.bytes_down for call in turnout.calls) + memos_down,
        num_rounds=1,
        num_empty_rounds=int(not usable),
        num_rejected_rounds=int(output.rejected),
        num_updates=usable,
        num_empty_updates=empty,
        num_dropped_updates=dropped,
        num_absent_clients=len(turnout.absent),
        num_attacker_updates=int(plan.attackers.sum()),
    )
    examples = planner.layouts.examples(plan.clients)
    if program.client.is_on_host:
        read = Summaries.of(output.summaries).totals[:, program.metric_names.index(EXAMPLES)]
        examples = [int(read.sum(dtype=float))]
    for phase, count in zip(program.client.phases, examples, strict=True):
        counted[f"num_{phase.name}_examples"] += count
    if output.served:
        for each in program.server.phases:
            counted[f"num_{each.name}_examples"] += each.steps * each.batch_size
    counted["num_chosen_rounds"] = int(turnout.is_chosen)
    if selection.clock.deadline:
        counted["num_late_clients"] = turnout.late
    if polled := sum(len(poll.clients) for poll in polls):
        counted["num_polled_clients"] = polled
    return counted


def _metrics(
    selection: Selection, output: RoundOutput, turnout: Turnout, counted: dict[str, int]
) -> dict[str, float]:
    program = selection.training.program
    kept = output.summaries[Summaries.of(output.summaries).status != Status.DROPPED]
    trained = by_example(program.parts.model, program.metric_names, kept)
    found = {
        **output.metrics,
        **{f"train_{name}": value for name, value in trained.items()},
        "clients": len(output.summaries) + counted["num_absent_clients"],
        "updates": counted["num_updates"],
        "dropped": counted["num_dropped_updates"],
        "absent": counted["num_absent_clients"],
        "rejected": counted["num_rejected_rounds"],
        "bytes_up": counted["bytes_up"],
        "bytes_down": counted["bytes_down"],
    }
    if selection.clock.is_running:
        found["simulated_s"] = turnout.ended_s
    if turnout.staleness is not None and len(turnout.staleness):
        found["staleness"] = float(turnout.staleness.mean())
    return found


def _feedback(selection: Selection, plan: Plan, output: RoundOutput, turnout: Turnout) -> Feedback:
    program, summaries = selection.training.program, output.summaries.copy()
    columns = Summaries.of(summaries)
    columns.counts[columns.status == Status.DROPPED] = 0
    figures = of_each_client(program.parts.model, program.metric_names, summaries)
    metrics = {name: np.full(len(summaries), np.nan) for name in program.metric_names}
    metrics |= {name: np.ma.filled(each, np.nan) for name, each in figures.items()}
    none = np.zeros(len(summaries), np.int64)
    staleness = none if turnout.staleness is None else turnout.staleness
    return Feedback(plan.round, plan.clients, metrics, turnout.seconds, staleness, turnout.absent)
