"""One run's round loop, with its clock and its scoring. This runs in a worker."""

import math
import time
from collections.abc import Callable, Mapping
from typing import Any

from fedreg.registry.run_options import BenchOptions
from fedreg.simulation.process import Process, State

DIVERGED_AFTER = 3
"""A run whose last so many rounds were all lost to non-finite values has diverged."""


def train(
    process: Process,
    options: BenchOptions,
    on_round: Callable[[int], None],
    on_evaluation: Callable[[dict[str, Any]], None],
) -> tuple[State, dict[str, Any]]:
    """Run all rounds. Return the last state, and the fields that they give the run's record."""
    state, setup_s = process.initialize(), process.compile_s
    rounds_s = eval_s = 0.0
    lost = tried = 0
    for round in range(1, options.rounds + 1):
        on_round(round)
        started = time.perf_counter()
        state, metrics = process.next(state)
        rounds_s += time.perf_counter() - started
        if metrics["updates"] or metrics["dropped"]:
            tried += 1
            lost = lost + 1 if metrics["rejected"] or not metrics["updates"] else 0
        if round == options.rounds or (options.eval_every and round % options.eval_every == 0):
            started = time.perf_counter()
            scores = process.evaluate(state)
            eval_s += time.perf_counter() - started
            traffic = {name: state.counters[name] for name in ("bytes_up", "bytes_down")}
            so_far = {"train_s": setup_s + rounds_s, **traffic}
            on_evaluation({"round": round, **scores, **metrics, **so_far})

    error = _divergence(metrics | scores, lost, tried, state)
    late_compile_s = process.compile_s - setup_s
    return state, {
        "status": "diverged" if error else "ok",
        "error": error,
        "rounds": state.round,
        "metrics": scores,
        "counters": dict(state.counters),
        "timing": {
            "compile_s": process.compile_s,
            "round_ms": 1000 * (rounds_s - late_compile_s) / options.rounds,
            "train_s": setup_s + rounds_s,
            "eval_s": eval_s,
        },
    }


def _divergence(metrics: Mapping[str, float], lost: int, tried: int, state: State) -> str | None:
    advice = (
        f"Try a lower {'clip, noise_multiplier or ' if 'epsilon' in metrics else ''}learning rate."
    )
    if state.counters.get("num_attacker_updates"):
        advice = "The attack may be the cause."
    if lost and lost >= min(DIVERGED_AFTER, tried):
        return f"The last {lost} of {state.round} rounds gave no finite update. {advice}"
    if metrics.get("finite_samples", 1) < 1:
        return f"The generator's samples are not finite. {advice}"
    loss = metrics.get("loss", metrics.get("train_loss", 0.0))
    return None if math.isfinite(loss) else f"The final loss is {loss}. {advice}"
