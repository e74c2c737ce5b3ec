"""What the user sees while a study runs, on standard error."""

import importlib.util
from collections.abc import Collection, Mapping
from typing import Any, Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn


class Display:
    """A bar for the current run on a terminal; elsewhere a line for each finished run."""

    def __init__(self, runs: int, varied: Collection[str], shown: bool) -> None:
        self._varied = varied
        self._console = Console(stderr=True, quiet=not shown, markup=False, highlight=False)
        has_widgets = self._console.is_jupyter and bool(importlib.util.find_spec("ipywidgets"))
        self._is_live = shown and (self._console.is_terminal or has_widgets)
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
        self._task = self._bar.add_task("reading the data", total=None)
        self._runs, self._begun, self._name, self._drawn_at = runs, 0, "", 0.0

    def __enter__(self) -> Self:
        if self._is_live:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_live:
            self._bar.stop()

    def say(self, line: str) -> None:
        """Print a line that stays."""
        self._console.print(line, soft_wrap=True, emoji=False)

    def begin(self, record: Mapping[str, Any]) -> None:
        """Start the bar of the next run."""
        self._begun += 1
        given = "".join(f" {k}={v}" for k, v in record["given"].items() if k in self._varied)
        self._name = (
            f"[{self._begun}/{self._runs}] {record['algorithm']}{given} on {record['backend']}, "
            f"{record['task']}, seed {record['seed']}"
        )
        self._bar.reset(self._task, total=record["options"]["rounds"], description=self._name)

    def at_round(self, round: int) -> None:
        """Show the round that the run is in; 0 while it compiles."""
        if (now := self._bar.get_time()) - self._drawn_at > 0.4:
            self._drawn_at = now
            name = self._name if round else f"{self._name}: compiling"
            self._bar.update(
                self._task, completed=max(0, round - 1), description=name, refresh=True
            )

    def end(self, record: Mapping[str, Any]) -> None:
        """Note how a run ended."""
        if not self._is_live:
            self.say(f"{self._name}: {record['status']}")
