"""Collecting a study's records as its runs end, and writing them to results.json."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from fedreg.harness import tensorboard
from fedreg.harness.jobs import Job
from fedreg.harness.progress import Display
from fedreg.harness.record_builder import filled
from fedreg.harness.storage.fingerprint import Fingerprint
from fedreg.harness.storage.output_dir import OutputDir
from fedreg.results.files import INPUTS, SavedResults
from fedreg.results.record import Outcome, RunRecord

SAVING_SHARE = 0.05
"""The most of a study's time that goes to results.json. Each run is in its own folder anyway."""


class ResultsWriter:
    """Keeps the records in the study's order, and saves them as they come."""

    def __init__(self, blank: SavedResults, output: OutputDir, display: Display) -> None:
        self._blank, self.output, self.display = blank, output, display
        self._jobs: dict[str, list[Job]] = {"trials": [], "runs": []}
        self._records: dict[Job, RunRecord] = {}
        self._alike: dict[Fingerprint, list[Job]] = {}
        """The unfinished jobs. Those that differ in their label or scoring only share one run."""
        self._save_at, self._saved = 0.0, 0

    def enter(self, section: str, jobs: Sequence[Job]) -> list[Job]:
        """Record the jobs that need no worker. Return the others, in the order to run them in."""
        self._jobs[section] += jobs
        reused = 0
        for done, job in enumerate(jobs):
            self.display.preparing(done, len(jobs), "Looking for saved runs")
            if job.assignment is None:
                self._add(job, {})
            elif outcome := self.output.cache.finished(
                job.record, job.fingerprint, job.place, job.kept[INPUTS], job.saves_personal
            ):
                self._add(job, outcome, is_reused=True)
                reused += 1
            else:
                self._alike.setdefault(job.fingerprint, []).append(job)
        if reused:
            self.display.say(f"Reused {reused:,} of the {len(jobs):,} {section}.")
        self._save_if_due()
        waiting = [first for first, *_ in self._alike.values()]
        # A worker is restarted for another back end, and to be rid of a plugin.
        backends = list(dict.fromkeys(job.backend for job in waiting))
        plugins = list(dict.fromkeys([frozenset(), *(job.third_party for job in waiting)]))
        return sorted(
            waiting, key=lambda job: (backends.index(job.backend), plugins.index(job.third_party))
        )

    def finish(self, job: Job, outcome: Outcome) -> None:
        """Record how a job ended."""
        for each in self._alike.pop(job.fingerprint):
            self._add(each, outcome)
        self._save_if_due()

    def results(self) -> SavedResults:
        """Return what is recorded so far."""
        runs, trials = (
            [self._records[job] for job in self._jobs[section] if job in self._records]
            for section in ("runs", "trials")
        )
        return replace(self._blank, runs=runs, trials=trials)

    def save(self) -> None:
        """Write results.json. Until there is a run to show, an earlier command's stays."""
        started = time.monotonic()
        if len(self._records) > self._saved and (results := self.results()).runs:
            self.output.save(results)
            self._saved = len(self._records)
            self._save_at = started + (time.monotonic() - started) / SAVING_SHARE

    def settle(self) -> None:
        """Save, for the last time."""
        self.save()
        self.output.tidy()

    def close(self, on_saved: Callable[[SavedResults], object]) -> None:
        """Save whatever there is, even if the study was cut off, and hand it to `on_saved`."""
        self.settle()
        if self.output.saved:
            on_saved(self.output.saved)

    def _save_if_due(self) -> None:
        if time.monotonic() >= self._save_at:
            self.save()

    def _add(self, job: Job, outcome: Outcome, is_reused: bool = False) -> None:
        self._records[job] = record = filled(job.record, outcome, job.fingerprint.code)
        if is_reused:
            tensorboard.Log(self.output.path, record, str(record["id"])).start(record["history"])
        self.display.end(job, record, is_reused)
