"""One run's round loop, with its clock and its scoring. This runs in a worker."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from fedreg.config.core_options import BenchOptions
from fedreg.results.files import finite
from fedreg.results.record import Evaluation, Outcome
from fedreg.simulation.run import Simulation
from fedreg.simulation.scoring.evaluation import Measurement
from fedreg.simulation.state import State

DIVERGED_AFTER = 3
"""A run whose last so many rounds were all lost to non-finite values has diverged."""
CHECKPOINT_S, STRETCH_S = 10, 5
CHECKPOINT_SHARE = 0.05
"""The most of a run's time that automatic checkpoints may take."""


@dataclass
class Progress:
    """What the loop keeps beside the state. A checkpoint holds both."""

    history: list[Evaluation] = field(default_factory=list)
    initial: Evaluation | None = None
    """The evaluation before the first round."""
    metrics: dict[str, float] = field(default_factory=dict)
    """The latest round's."""
    tried: int = 0
    lost: int = 0
    rounds_s: float = 0.0
    eval_s: float = 0.0
    compile_s: float = 0.0
    """The most that any process has spent on it, so that a break adds nothing."""

    @property
    def train_s(self) -> float:
        return self.compile_s + self.rounds_s


class Scored(NamedTuple):
    """All the scores of one evaluation, and the seconds that it took to complete them."""

    scores: dict[str, float]
    seconds: float


class Listeners(NamedTuple):
    """What the loop calls."""

    on_round: Callable[[int], None]
    measure: Callable[[State], Measurement]
    score: Callable[[State, Measurement, Evaluation], Scored]
    """Also gets the rest of the evaluation's row. The clock is stopped meanwhile."""
    save: Callable[[State, Progress], None]


def train(
    simulation: Simulation,
    options: BenchOptions,
    start: Callable[[], State],
    progress: Progress,
    listeners: Listeners,
) -> tuple[State, Outcome]:
    """Run the remaining rounds. Return the last state, and how the run ended.

    A round's checkpoint comes before its evaluation. So it holds no trace of having been the last,
    and a longer run that starts from it equals an unbroken one. `start` hands over the first state,
    which a caller that kept it would keep in memory.
    """
    state, save_at = start(), time.perf_counter() + CHECKPOINT_S
    while state.round < options.rounds:
        if options.eval_every and state.round % options.eval_every == 0:
            _evaluate(state, progress, listeners)
        listeners.on_round(state.round + 1)
        rounds = _stretch(options, state.round, progress) if simulation.plans_ahead else 1
        with _timed(simulation, progress):
            # No earlier state is kept, since it would hold on to the clients' earlier states.
            for state, metrics in simulation.advance(state, rounds):  # noqa: B007, B020
                _count(metrics, progress)
        now = time.perf_counter()
        every = options.checkpoint_every
        is_due = now >= save_at if every == "auto" else _is_due(state.round, every)
        if is_due or state.round == options.rounds:
            listeners.save(state, progress)
            save_at = now + max(CHECKPOINT_S, (time.perf_counter() - now) / CHECKPOINT_SHARE)
    scores = _evaluate(state, progress, listeners)
    error = _divergence(progress.metrics | scores, progress.lost, progress.tried, state)
    return state, {
        "status": "diverged" if error else "ok",
        "error": error,
        "rounds": state.round,
        "metrics": {**scores},
        "initial": progress.initial and finite(progress.initial),
        "counters": dict(state.counters),
        "timing": {
            "compile_s": progress.compile_s,
            "round_ms": 1000 * progress.rounds_s / state.round,
            "train_s": progress.train_s,
            "eval_s": progress.eval_s,
            "contended": False,  # Only the command can know better.
        },
    }


def _is_due(round: int, every: int) -> bool:
    return bool(round and every) and round % every == 0


def _stretch(options: BenchOptions, round: int, progress: Progress) -> int:
    """Return the rounds until the host next has to wait for the device, within a few seconds."""
    periods = [
        each for each in (options.eval_every, options.checkpoint_every) if each and each != "auto"
    ]
    affordable = int(STRETCH_S * round / progress.rounds_s) if progress.rounds_s > 0 else 1
    return max(1, min(options.rounds - round, affordable, *(n - round % n for n in periods)))


@contextlib.contextmanager
def _timed(simulation: Simulation, progress: Progress) -> Iterator[None]:
    started, compiled = time.perf_counter(), simulation.compile_s
    yield
    progress.rounds_s += time.perf_counter() - started - (simulation.compile_s - compiled)
    # A program counts for each run that uses it, or a run's time would depend on those before it.
    progress.compile_s = max(progress.compile_s, simulation.compile_s + simulation.shared_compile_s)


def _count(metrics: dict[str, float], progress: Progress) -> None:
    progress.metrics = metrics
    if metrics["updates"] or metrics["dropped"]:
        progress.tried += 1
        progress.lost = progress.lost + 1 if metrics["rejected"] or not metrics["updates"] else 0


def _evaluate(state: State, progress: Progress, listeners: Listeners) -> dict[str, float]:
    started = time.perf_counter()
    measured = listeners.measure(state)
    progress.eval_s += time.perf_counter() - started
    rest = {
        **progress.metrics,
        "train_s": progress.train_s,
        "rounds_s": progress.rounds_s,
        "bytes_up": state.counters.get("bytes_up", 0),
        "bytes_down": state.counters.get("bytes_down", 0),
    }
    scores, seconds = listeners.score(state, measured, rest)
    progress.eval_s += seconds
    row = {"round": state.round, **scores, **rest}
    if state.round:
        progress.history.append(row)
    else:
        progress.initial = row
    return scores


def _divergence(metrics: Mapping[str, float], lost: int, tried: int, state: State) -> str | None:
    advice = "Try a lower learning rate."
    if "epsilon" in metrics:
        advice = "Try less noise, or a lower learning rate."
    if state.counters.get("num_attacker_updates"):
        advice = "The attack may be the cause."
    if lost and lost >= min(DIVERGED_AFTER, tried):
        return f"The last {lost} of {state.round} rounds gave no finite update. {advice}"
    if metrics.get("finite_samples", 1) < 1:
        return f"The generator's samples are not finite. {advice}"
    loss = metrics.get("loss", metrics.get("train_loss", 0.0))
    return None if math.isfinite(loss) else f"The final loss is {loss}. {advice}"
