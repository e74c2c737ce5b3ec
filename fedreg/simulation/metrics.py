"""A round's metrics and counters, from what its clients reported."""

import collections
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg.engine.backend import RoundOutput
from fedreg.engine.plan import Plan
from fedreg.engine.program.records import Status, Summaries
from fedreg.protocol import Model
from fedreg.simulation.build import CompiledRound


def by_example(model: Model, names: Sequence[str], summaries: NDArray[Any]) -> dict[str, float]:
    """Add the clients' totals and counts, and divide last. A metric of no examples is left out."""
    means = {
        name: totals.sum() / counts.sum() for name, (totals, counts) in _columns(names, summaries)
    }
    return {name: float(value) for name, value in model.finish_metrics(means).items()}


def of_each_client(
    model: Model, names: Sequence[str], summaries: NDArray[Any]
) -> dict[str, NDArray[Any]]:
    """Return each metric's value for each client. It is masked for a client without examples."""
    columns = dict(_columns(names, summaries))
    means = {
        name: totals[counts > 0] / counts[counts > 0] for name, (totals, counts) in columns.items()
    }
    counted = {name: counts > 0 for name, (_, counts) in columns.items()}
    found: dict[str, NDArray[Any]] = {}
    for name, values in model.finish_metrics(means).items():
        # One that the model has renamed or derived has the clients of any other with as many.
        alike = (each for each in counted.values() if each.sum() == np.size(values))
        found[name] = np.ma.array(np.zeros(len(summaries)), mask=True)
        found[name][counted[name] if name in counted else next(alike, slice(None))] = values
    return found


def by_client(figures: Mapping[str, Any], better: Mapping[str, str]) -> dict[str, float]:
    """Average the clients' own metrics; for those in `better`, over the worst tenth too."""
    found = {}
    for name, each in figures.items():
        if not len(values := each.compressed()):
            continue
        found[f"{name}_by_client"] = float(values.mean())
        if name in better:
            worst_first = np.sort(values)[:: 1 if better[name] == "higher" else -1]
            worst = worst_first[: math.ceil(len(values) / 10)]
            found[f"{name}_worst_tenth"] = (
                math.nan if np.isnan(values).any() else float(worst.mean())
            )
    return found


def _columns(names: Sequence[str], summaries: NDArray[Any]) -> list[tuple[str, NDArray[Any]]]:
    """Return the clients' totals and counts of each metric that has any example."""
    _, _, totals, counts = Summaries.of(summaries.astype(np.float64))
    pairs = np.stack([totals.T, counts.T], axis=1)
    return [(name, pair) for name, pair in zip(names, pairs, strict=True) if pair[1].sum() > 0]


def round_counters(
    compiled: CompiledRound, plan: Plan, output: RoundOutput, absent: int
) -> dict[str, int]:
    """Return what a round adds to the run's counters. An absent client only downloads."""
    program = compiled.program
    status = Summaries.of(output.summaries).status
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
    examples = compiled.planner.examples(plan.clients)
    for phase, count in zip(program.client.phases, examples, strict=True):
        counted[f"num_{phase.name}_examples"] += count
    if output.served:
        for each in program.server.phases:
            counted[f"num_{each.name}_examples"] += each.steps * each.batch_size
    return counted


def round_metrics(
    compiled: CompiledRound, output: RoundOutput, counted: dict[str, int]
) -> dict[str, float]:
    """Return a round's metrics."""
    kept = output.summaries[Summaries.of(output.summaries).status != Status.DROPPED]
    trained = by_example(compiled.program.parts.model, compiled.program.metric_names, kept)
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
