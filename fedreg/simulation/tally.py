"""Counting what happened in a round."""

import collections
from typing import Any

from numpy.typing import NDArray

from fedreg.engine.backend import RoundOutput
from fedreg.engine.client import Status
from fedreg.engine.plan import Plan
from fedreg.protocol import Model
from fedreg.simulation.means import by_example
from fedreg.simulation.runner import Runner


def counts(runner: Runner, plan: Plan, output: RoundOutput, absent: int) -> dict[str, int]:
    """Return what a round adds to the run's counters. An absent client only downloads."""
    program, status = runner.program, output.summaries[:, 0]
    usable, empty, dropped = (int((status == each).sum()) for each in Status)
    counted = collections.Counter(
        bytes_up=len(status) * program.bytes_up,
        bytes_down=(len(status) + absent) * program.bytes_down,
        num_rounds=1,
        num_empty_rounds=int(not usable),
        num_rejected_rounds=int(output.rejected),
        num_updates=usable,
        num_empty_updates=empty,
        num_dropped_updates=dropped,
        num_absent_clients=absent,
        num_attacker_updates=int(plan.attackers.sum()),
    )
    examples = runner.planner.examples(plan.clients)
    for phase, count in zip(program.client.phases, examples, strict=True):
        counted[f"num_{phase.name}_examples"] += count
    for each in program.server.phases if output.served else ():
        counted[f"num_{each.name}_examples"] += each.steps * each.batch_size
    return counted


def metrics(
    runner: Runner, model: Model, output: RoundOutput, counted: dict[str, int]
) -> dict[str, float]:
    """Return a round's metrics."""
    summaries: NDArray[Any] = output.summaries[output.summaries[:, 0] != Status.DROPPED]
    trained = by_example(model, runner.program.metric_names, summaries)
    return {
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
