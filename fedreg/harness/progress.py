"""What the user sees while a study runs, on standard error."""

import importlib.util
import time
from collections.abc import Collection, Mapping
from typing import Any, Self

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TaskID,
    TextColumn,
    TimeElapsedColumn,
)

from fedreg.harness.jobs import Job
from fedreg.notes import warning
from fedreg.printing import on_progress, printable
from fedreg.results.record import Evaluation, RunRecord, option_of, written

PREPARING_S, RUNNING_S = 3, 30
"""Off a terminal, the longest silence while runs are prepared, and while they run."""


class Display:
    """A bar for each current run on a terminal; elsewhere a line for each finished run."""

    def __init__(self, varied: Collection[str], shown: bool, is_still: bool = False) -> None:
        """One that `is_still` writes nothing during a run, since a debugger may be waiting."""
        self._varied, self._is_still = varied, is_still
        self._console = Console(stderr=True, quiet=not shown, markup=False, highlight=False)
        has_widgets = self._console.is_jupyter and bool(importlib.util.find_spec("ipywidgets"))
        self._is_live = shown and not is_still and (self._console.is_terminal or has_widgets)
        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
        )
        # It is drawn only when told to, as drawing takes time from the worker's cores.
        self._bar = Progress(
            *columns,
            TimeElapsedColumn(),
            console=self._console,
            auto_refresh=False,
            transient=True,
            disable=not self._is_live,
        )
        self._total = self._bar.add_task("reading the data", total=None)
        self._bars: dict[Job, TaskID] = {}
        self._latest: dict[Job, str] = {}
        self._said: set[str] = set()
        self._runs, self._ended, self._drawn_at = 0, 0, 0.0
        self._spoke_at = time.monotonic()

    def __enter__(self) -> Self:
        if self._is_live:
            self._bar.start()
        self._listening = on_progress.set(self.preparing)
        return self

    def __exit__(self, *_: object) -> None:
        on_progress.reset(self._listening)
        self.close()

    def close(self) -> None:
        """Take the bars off the screen."""
        if self._is_live:
            self._is_live = False
            self._bar.stop()

    def say(self, line: str) -> None:
        """Print a line that stays, once."""
        if line not in self._said:
            self._said.add(line)
            self._print(line)

    def preparing(self, done: int, total: int, what: str = "Preparing runs") -> None:
        """Show how far the work before the runs has come."""
        if self._is_live:
            self._bar.update(self._total, completed=done, total=total, description=what)
            self._draw()
        elif time.monotonic() - self._spoke_at > PREPARING_S:
            self._print(f"{what}: {done:,} of {total:,}")

    def expect(self, runs: int) -> None:
        """Count some more runs in."""
        self._runs += runs

    def begin(self, job: Job, round: int) -> None:
        """Start a run's bar. It has run `round` rounds before."""
        self._bar.update(self._total, completed=self._ended, total=self._runs, description="runs")
        self._bars[job] = self._bar.add_task(self._name(job), total=job.fingerprint.rounds)
        if round:
            self.say(f"{self._name(job)}: resumes from round {round:,}")

    def at_round(self, job: Job, round: int) -> None:
        """Show the round that a run is in; 0 while it compiles."""
        if not self._is_live:
            if time.monotonic() - self._spoke_at > RUNNING_S and not self._is_still:
                doing = (
                    f"in round {round:,} of {job.fingerprint.rounds:,}" if round else "compiling"
                )
                self._print(f"{self._name(job)}: {doing}")
            return
        name = f"{self._name(job)}{self._latest.get(job, '') if round else ': compiling'}"
        self._bar.update(self._bars[job], completed=max(0, round - 1), description=name)
        self._draw()

    def at_evaluation(self, job: Job, row: Evaluation) -> None:
        """Put a run's latest score beside its name."""
        if score := _score(job.record, row):
            self._latest[job] = f": {score}"

    def abandon(self, job: Job, cause: str) -> None:
        """Note that a run must start again."""
        self._bar.remove_task(self._bars.pop(job))
        self.say(warning(f"{cause} Its run goes to another: {self._name(job)}."))

    def end(self, job: Job, record: RunRecord, is_reused: bool) -> None:
        """Note how a run ended."""
        self._ended += 1
        self._bar.update(self._total, completed=self._ended, total=self._runs, description="runs")
        if job in self._bars:
            self._bar.remove_task(self._bars.pop(job))
        if not self._is_live:
            words = [record["status"], "reused" if is_reused else ""]
            words += [_score(record, record["metrics"])] if record["status"] == "ok" else []
            ending = ", ".join(word for word in words if word)
            self._print(f"[{self._ended}/{self._runs}] {self._name(job)}: {ending}")

    def _print(self, line: str) -> None:
        self._console.print(printable(line), soft_wrap=True, emoji=False)
        self._spoke_at = time.monotonic()

    def _draw(self) -> None:
        if self._is_live and (now := self._bar.get_time()) - self._drawn_at > 0.4:
            self._drawn_at = now
            self._bar.refresh()

    def _name(self, job: Job) -> str:
        record = job.record
        given = written({k: v for k, v in record["given"].items() if k in self._varied})
        trial = ", validation" if option_of(record, "task", "score_on") == "validation" else ""
        name = " ".join([record["label"] or record["algorithm"], *given])
        place = f"{job.backend}, {record['task']}{trial}"
        return printable(f"{name} on {place}, seed {record['seed']}")


def _score(record: RunRecord, metrics: Mapping[str, Any]) -> str:
    """Return the main metric with its value, or nothing if there is none."""
    name = record["scores"][0] if record["scores"] else ""
    return "" if metrics.get(name) is None else printable(f"{name} {metrics[name]:#.4g}")
