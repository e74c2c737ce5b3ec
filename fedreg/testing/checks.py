"""The checks. Each returns what is wrong and what to change, or None if all is well."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from fedreg.engine.program.validation import UnstableState
from fedreg.errors import InputError, NotOnBackend, PartError, shortened
from fedreg.protocol import HostClient, StreamingAggregator
from fedreg.protocol.metric import is_computed
from fedreg.protocol.roles import ROLES
from fedreg.streams import Streams
from fedreg.testing import client_checks
from fedreg.testing.case import (
    ROUNDS,
    SYNCHRONOUS,
    Case,
    NotApplicable,
    needs_batch_norm,
    overriding,
)
from fedreg.testing.toys import BROKEN, EMPTY, LONE, ORDINARY, POPULATION, SEED, WithStatistic

LEAST_ROUNDS, MOST_ROUNDS, GOAL = 20, 300, 0.7
ON_BATCHES = {name for name, role in ROLES.items() if role.sees_batches}
ON_UPDATES = {"client_update", "compressor", "buffer", "mixing", "aggregator", "server_update"}
IN_ROUNDS = ROLES.keys() - {"metric", "sampling", "shift"}
"""No update passes through the other three."""


def first_rounds(case: Case) -> tuple[str, str] | None:
    """Run the target. If that fails, return whether `shapes` or `state` did, and the problem."""
    try:
        outcome = case.trajectory
    except NotOnBackend:
        raise
    except InputError as error:
        return "shapes", f"{error} To check it with other parts or options, use --set or a Recipe."
    except Exception as error:
        cause = shortened(str(error)).rstrip(".")
        if isinstance(error.__cause__, UnstableState | dataclasses.FrozenInstanceError):
            return "state", (
                f"{cause}. Keep nothing on self. Return the whole state from init (a carry from "
                "begin), and then always the same keys, shapes and types: 0.0 is a float, 0 is not."
            )
        if case.target.roles == {"sampling"}:
            return "shapes", f"{cause}. Return indices of idle clients, as pool.draw does."
        return "shapes", (
            f"{cause}. Return the names, shapes and types that came in. Methods are traced, so "
            "compute with ctx.xp and branch with xp.where; a part that is written in one "
            "framework must be registered with its backend."
        )
    if case.target.of.kind != "attack" and outcome.end.counters["num_rejected_rounds"]:
        return "shapes", (
            "On ordinary data the aggregate, the weights or a state is not finite. Look for a "
            "division by 0, or a root or logarithm of a value that can be 0 or less."
        )
    return None


def determinism(case: Case) -> str | None:
    again = case.changing()
    if case.trajectory.equals(case.run(again)):
        return None
    # A GPU may add numbers in another order each time.
    if again.backend.device == "gpu" and not case.difference(again):
        return None
    return (
        "Two runs of one seed differ. Draw no random numbers and keep nothing in Python between "
        "calls: declare noise and read ctx.noise, take dropout from batch['seed'] and initial "
        "weights from rng, and keep history in the state. A sampler draws from pool.rng."
    )


def inputs(case: Case) -> str | None:
    if not case.changed:
        return None
    return (
        f"{', '.join(dict.fromkeys(case.changed))} changes an argument in place. Build a new "
        "dict, as in {**old, name: value}, and return that."
    )


def padding(case: Case) -> str | None:
    difference = case.difference(case.changing(padding=False))
    return difference and (
        f"Padding a short batch changes the result: {difference}. Multiply each example's share "
        "by batch['mask'], and count examples as xp.sum(batch['mask']), not as the batch's length."
    )


def zero_weight(case: Case) -> str | None:
    without, beside = (case.synchronous.rounds(1, c) for c in (ORDINARY, [*ORDINARY, EMPTY]))
    if beside.metrics["dropped"] > without.metrics["dropped"]:
        return (
            "A client without examples sends a value that is not finite, so it would be counted "
            "as diverged. It takes no step: divide by xp.maximum(count, 1.0) in end."
        )
    if beside.metrics["updates"] > without.metrics["updates"]:
        return (
            "A client without examples has a weight above 0, so it dilutes the others. In end, "
            "give it the weight xp.where(examples > 0, weight, 0.0)."
        )
    return None


def weights(case: Case) -> str | None:
    if case.target.roles != {"aggregator"} or case.config.options().get("weighting") != "examples":
        raise NotApplicable
    try:
        tripled = case.changing(weighting=lambda metrics: 3 * metrics["examples"])
    except InputError:
        raise NotApplicable from None
    # Not any change is a fault: a rule may cap the weights.
    if tripled.rounds(1).moved > 2 * case.process.rounds(1).moved:
        return (
            "The step grows when every client's weight is tripled. Divide by the sum of the "
            "weights: finish gets the weighted total, and that sum."
        )
    claim = case.config.parts["aggregator"].make().weighted
    if claim in (None, bool(case.difference(case.changing(weighting="uniform")))):
        return None
    does = "ignores" if claim else "heeds"
    return f"It {does} the clients' weights, against its word. Set weighted = {not claim}."


def non_finite(case: Case) -> str | None:
    if (toy := case.config.parts["task"].make()).tokens or toy.vocab_size:
        raise NotApplicable  # An id can't be NaN.
    without, beside = (case.synchronous.rounds(1, c) for c in (ORDINARY, [*ORDINARY, BROKEN]))
    is_dropped = beside.metrics["dropped"] > without.metrics["dropped"]
    if is_dropped != case.process.parts.protects("row"):
        return None
    if is_dropped:
        return (
            "One row whose gradient isn't finite loses its client's whole update, which gives that "
            "row away. Count such a gradient as 0, with xp.where."
        )
    return (
        "A client whose data is NaN sends an update that looks sound, so divergence would go "
        "unreported. Let NaN through to the delta, and fedreg drops and counts it. xp.where(x > "
        "0, 1.0, -1.0) hides a NaN, while xp.sign(x) keeps it."
    )


def degenerate(case: Case) -> str | None:
    extremes = {"there is one client": case.synchronous.rounds(2, [LONE])}
    if "client_lr" in case.config.options() and case.target.roles != {"client_update"}:
        extremes["every delta is zero"] = case.changing(client_lr=0).rounds(2)
    for when, outcome in extremes.items():
        # A client may well need a rate above 0, so only the server's side is judged.
        is_lost = case.target.roles == {"compressor"} and outcome.metrics["dropped"]
        if outcome.end.counters["num_rejected_rounds"] or is_lost:
            return (
                f"When {when}, the round's result is not finite. Keep each divisor above 0, as in "
                "x / xp.maximum(norm, 1e-12), and each slice of the cohort from being empty."
            )
    return None


def statistics(case: Case) -> str | None:
    if "model" in case.used and issubclass(
        case.config.parts["client_update"].declaration, HostClient
    ):
        raise NotApplicable  # It may know only that network.
    try:
        process = case.changing(
            model=WithStatistic(), aggregator="mean", attack="none", **SYNCHRONOUS
        )
        if process.ctx.kinds["statistic"] != "statistic":
            raise NotApplicable  # It is local.
        found = float(process.rounds(2).end.weights["statistic"][0])
    except InputError:
        raise NotApplicable from None  # It refuses such a model, which is fair.
    except PartError as error:
        return (
            f"With a statistic and a frozen weight, {shortened(str(error))}. Only some weights "
            "have a gradient or a delta: pick them with ctx.select(weights, 'trainable')."
        )
    if abs(found - WithStatistic.SEEN) < 1e-5:
        return None
    return (
        f"Every client's statistic went from 1 to {WithStatistic.SEEN}, but the server's is "
        f"{found:.3g}, which would spoil batch norm. A client keeps forward.statistics and sends "
        "their plain change; a server leaves them alone. Or refuse them, with fedreg.InputError."
    )


def tables(case: Case) -> str | None:
    try:
        config, _ = case.resolve("ratings")
    except InputError:
        raise NotApplicable from None
    aggregator = config.parts["aggregator"].make()
    claims = {
        "client_update": config.parts["client_update"].make().row_wise(),
        "aggregator": isinstance(aggregator, StreamingAggregator)
        and type(aggregator).row_wise is not StreamingAggregator.row_wise,
        "model": config.parts["model"].make().tables(),
    }
    if not claims["client_update"] or not any(claims.get(role) for role in case.target.roles):
        raise NotApplicable
    if needs_batch_norm(config):
        raise NotApplicable  # The model of ratings has none.
    try:
        by_rows = case.build(config)
    except NotOnBackend:  # It can't act on the model of ratings.
        raise NotApplicable from None
    whole = overriding(config, "client_update", {"row_wise": lambda self: False})
    difference = by_rows.difference(case.build(whole))
    return difference and (
        f"Giving each client only its rows of a table changes the result: {difference}. Return "
        "False from row_wise, or leave the table out of the model's tables()."
    )


def learning(case: Case) -> str | None:
    if "attack" in case.config.roles:
        raise NotApplicable
    process = case.process
    state = process.initialize()
    first = last = process.error(state)
    if first is None:
        raise NotApplicable
    while state.round < MOST_ROUNDS:
        for _ in range(LEAST_ROUNDS):
            state, _ = process.next(state, ORDINARY)
        if (last := process.error(state)) is not None and last < GOAL * first:
            return None
    return (
        f"On an easy problem the error went from {first:.3g} to {last:.3g} in {state.round} "
        f"rounds, not below {GOAL * first:.3g}. Check the signs: a delta is new minus old, so the "
        "server adds it. If the toy doesn't suit it, give other rates with --set, or for a model "
        "that takes ids, --set tokens=N."
    )


def effect(case: Case) -> str | None:
    if "shift" in case.target.roles:
        is_idle = not case.difference(case.changing(shift="none"))
        return "The shift changes no client's rows. Return the changed ones." if is_idle else None
    # The scores would differ anyway, since those by client leave the attackers out.
    if case.process.difference(case.changing(attackers=0)):
        return None
    return (
        f"The attack changes nothing in {ROUNDS} rounds. Override poison, corrupt or forge, and "
        "return the change. If it starts later, make that an option, and --set it to round 1."
    )


def direction(case: Case) -> str | None:
    if not is_computed(case.config.parts["metric"].declaration):
        raise NotApplicable
    metric, classes = case.config.parts["metric"].make(), case.process.data.spec.classes
    labels: Any = np.arange(30) % (classes or 5)
    right = 0.9 * np.eye(classes)[labels] + 0.1 / classes if classes else 1.0 + labels
    labels = labels if classes else right
    good, bad = (metric.compute(labels, each) for each in (right, np.roll(right, 1, axis=0)))
    if good is None or bad is None or not np.isfinite([good, bad]).all():
        return "It gives no number for 30 ordinary rows. Return None only where it is undefined."
    if good == bad or (good > bad) == (metric.better == "higher"):
        return None
    return (
        f"Right predictions score {good:.3g} and wrong ones {bad:.3g}, so tuning would choose the "
        f"worst setting. Set better = {'lower' if metric.better == 'higher' else 'higher'!r}."
    )


def idle(case: Case) -> str | None:
    sampling, state = case.process.sampling, case.trajectory.end
    for client in range(POPULATION):
        busy = np.delete(np.arange(POPULATION), client)
        pool = sampling.pool(Streams(SEED), ROUNDS + 1, 0.0, busy, lambda each: np.ones(len(each)))
        sampling.sample(state.sampler, pool, 1)  # Which says what to change.
    return None


def upload(case: Case) -> str | None:
    size = case.process.training.program.bytes_up
    whole = case.changing(**{"run.compressor": "none"}).training.program.bytes_up
    if 0 < size <= whole:
        return None
    return (
        f"It counts {size:,} bytes for an update that takes {whole:,} uncompressed. upload_bytes "
        "gives bytes, and not bits, for all that the server needs to decode one update."
    )


def agreement(case: Case, first: Case) -> str | None:
    """Compare with the first back end."""
    ours, theirs = case.trajectory, first.trajectory
    starts = [
        {k: np.asarray(v).tobytes() for k, v in o.start.weights.items()} for o in (ours, theirs)
    ]
    if starts[0] != starts[1]:
        raise NotApplicable  # A Keras model and a Flax one.
    difference = first.difference(case.process)
    if difference and case.synchronous.has_dropout():
        ours, theirs = (each.process.rounds(0, scored=True) for each in (case, first))
        difference = ours.difference(theirs)
    return difference and (
        f"It disagrees with {first.backend}: {difference}. Make both forms compute the same. In "
        "shared code, keep to the documented part of xp, and don't read the batch's length."
    )


CHECKS: dict[str, tuple[Callable[[Case], str | None], set[str]]] = {
    "determinism": (determinism, set(ROLES)),
    "inputs": (inputs, IN_ROUNDS),
    "padding": (padding, ON_BATCHES),
    # To a compressor, an empty client's update is a zero delta, as in `degenerate`.
    "zero-weight": (zero_weight, IN_ROUNDS - {"compressor"}),
    "weights": (weights, {"aggregator"}),
    "non-finite": (non_finite, IN_ROUNDS),
    "degenerate": (degenerate, ON_UPDATES),
    "statistics": (statistics, {"client_update", "server_update"}),
    "tables": (tables, IN_ROUNDS),
    "own-options": (client_checks.own_options_agree, {"client_update"}),
    "holds": (client_checks.held_entries, {"client_update"}),
    "privacy": (client_checks.privacy, ON_UPDATES),
    "learning": (learning, IN_ROUNDS | {"sampling"}),
    "effect": (effect, {"attack", "shift"}),
    "direction": (direction, {"metric"}),
    "idle": (idle, {"sampling"}),
    "upload": (upload, {"compressor"}),
}
"""Each check, and the roles of which a target needs one to get it."""
