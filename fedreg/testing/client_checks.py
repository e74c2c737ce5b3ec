"""The checks of clients that differ, and of declared privacy."""

import contextlib
from typing import Any

import numpy as np

from fedreg.engine.program.records import Summaries
from fedreg.errors import InputError
from fedreg.protocol import ClientOutput, Context, Mean
from fedreg.protocol.options import own_options
from fedreg.testing.case import Case, NotApplicable, overriding
from fedreg.testing.toys import ORDINARY

UNHELD = "unheld"


def own_options_agree(case: Case) -> str | None:
    part, values = case.config.parts["client_update"], dict[str, Any]()
    # Those that it shares with FedAvg only shape its phases.
    declarers = [base for base in part.declaration.__mro__ if "batch_size" not in own_options(base)]
    for name in (name for base in declarers for name in own_options(base) if name in part.options):
        option, value = part.options[name], part.value(name)
        if option.by_client and not option.run_time and (value or int in option.types):
            with contextlib.suppress(InputError, TypeError):
                values[name] = option.parse(2 if int in option.types else value / 2)
    if not values:
        raise NotApplicable
    for_all = {f"client_update.{name}": value for name, value in values.items()}
    dealt = "+".join(f"{name}:{value}" for name, value in values.items())
    shared = case.changing(client_settings=None, **for_all)
    difference = shared.difference(case.changing(client_settings=dealt))
    return difference and (
        f"client_settings={dealt} isn't the same as those values for the whole run: {difference}. "
        "Read such an option only in phases, privacy, and the methods that have a ctx.client."
    )


def held_entries(case: Case) -> str | None:
    if not case.process.parts.divides_weights:
        raise NotApplicable
    end = type(case.process.parts.client_update).end

    def telling(self: Any, ctx: Context, broadcast: Any, carry: Any) -> ClientOutput:
        xp, output = ctx.xp, end(self, ctx, broadcast, carry)
        held = {name: mask for name, mask in ctx.client.holds.items() if name in output.delta}
        moved = sum(
            (xp.sum(xp.where(m, 0.0, xp.abs(output.delta[k]))) for k, m in held.items()), 0.0
        )
        return output._replace(metrics={**output.metrics, UNHELD: Mean(moved, 1.0)})

    watching = case.build(overriding(case.config, "client_update", {"end": telling}))
    if watching.rounds(2).metrics[f"train_{UNHELD}"] == 0:
        return None
    return (
        "A client changes entries that it doesn't hold, so it trains another model than it is "
        "charged for. Keep them at 0, as with xp.where(ctx.client.holds[name], gradient, 0.0)."
    )


def privacy(case: Case) -> str | None:
    declared = {k: v for k, v in case.config.private.items() if k in case.target.roles}
    if not any(each.noise_multiplier for each in declared.values()):
        raise NotApplicable
    for role, each in declared.items():
        if not case.difference(case.changing(**{f"{role}.{each.noise_option}": 0})):
            return (
                f"{each.noise_option}=0 changes nothing, so the noise that privacy declares is "
                "never added. Declare it, and add ctx.noise to the sum."
            )
    if not case.process.parts.protects("row"):
        return None
    program, planner, engine = case.synchronous.training
    fresh = [program.client.initial_state] * len(ORDINARY)
    plans = (planner.plan(round, np.array(ORDINARY)) for round in (1, 2))
    one, other = (engine.round(program.initial_state, fresh, plan).summaries for plan in plans)
    if np.array_equal(Summaries.of(one).weight, Summaries.of(other).weight):
        return None
    return (
        "A client's weight depends on the rows that were drawn, which gives them away. Send "
        "ctx.client.size as the weight, and divide by the expected size of a batch."
    )
