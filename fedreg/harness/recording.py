"""Recording a study: each run as its worker reports, and then all of them in results.json."""

import io
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg.data import cache
from fedreg.errors import InputError, PartError
from fedreg.harness import tensorboard
from fedreg.harness.jobs import Job
from fedreg.harness.messages import WorkerEvent
from fedreg.harness.progress import Display
from fedreg.harness.record_builder import filled, now
from fedreg.harness.storage import source
from fedreg.harness.storage.fingerprint import Fingerprint
from fedreg.harness.storage.output_dir import OutputDir
from fedreg.notes import warning
from fedreg.registry import own_modules
from fedreg.results import clients_file, frozen_weights
from fedreg.results.files import CLIENTS, INPUTS, PERSONAL, PICTURE, WEIGHTS, SavedResults, finite
from fedreg.results.record import Machine, Outcome, RunRecord
from fedreg.simulation.scoring.evaluation import Measurement, scores_of
from fedreg.simulation.scoring.samples import sample_picture

SAVING_SHARE = 0.05
"""The most of a study's time that goes to results.json. Each run is in its own folder anyway."""


class ResultsWriter:
    """Keeps the records in the study's order, and saves them as they come."""

    def __init__(self, blank: SavedResults, output: OutputDir, display: Display) -> None:
        self._blank, self.output, self.display = blank, output, display
        self._jobs: dict[str, list[Job]] = {"trials": [], "runs": []}
        self._records: dict[Job, RunRecord] = {}
        self._alike: dict[Fingerprint, list[Job]] = {}
        """The unfinished jobs. Those that train alike share the run of the most demanding."""
        self._save_at, self._saved = 0.0, 0
        self._libraries = set(own_modules.imported())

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
        waiting = [max(alike, key=lambda job: job.demands) for alike in self._alike.values()]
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
        environment = self._blank.environment | {
            "libraries": sorted(self._libraries, key=str.lower)
        }
        return replace(self._blank, environment=environment, runs=runs, trials=trials)

    def save(self) -> None:
        """Write results.json. Until there is a run to show, an earlier command's stays."""
        started = time.monotonic()
        if len(self._records) > self._saved and (results := self.results()).runs:
            self.output.save(results)
            source.save_requirements(results)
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
        self._libraries.update(
            outcome.get("libraries", ()), () if is_reused else own_modules.imported()
        )
        if is_reused:
            tensorboard.Log(self.output.path, record, str(record["id"])).start(record["history"])
        self.display.end(job, record, is_reused)


Callback = Callable[[dict[str, Any], dict[str, Any]], object]
FROM_CALLBACK = "The callback of fedreg.bench raised this, which stopped the study."


class RunRecorder:
    """One try at a job, from its latest checkpoint if it has one."""

    def __init__(
        self, writer: ResultsWriter, callback: Callback | None, job: Job, machine: Machine
    ) -> None:
        self.job, self._writer, self._callback = job, writer, callback
        self._output, self._display = writer.output, writer.display
        self._saved, self.round, self.checkpoint = self._output.cache.open(
            job.record, job.fingerprint, job.place
        )
        self.is_contended = False
        self._outcome: Outcome = {"history": [], "notes": [], "started": now(), "machine": machine}
        self._samples: NDArray[Any] | None = None
        self._clients: clients_file.Figures | None = None
        self._log = tensorboard.Log(self._output.path, job.record, self._saved.path.name)
        self._display.begin(job, self.round)

    def on_event(self, event: WorkerEvent, large_file: Iterable[bytes]) -> Any:
        """Return the reply to an event, or the exception that the run must fail with.

        `large_file` reads the worker's checkpoint or personal weights, if the event is about those.
        """
        self._output.log(self.job.backend, event.log)
        self.round = event.round
        self._display.at_round(self.job, event.round)
        if event.kind == "begun":
            self._on_begun(event)
        elif event.kind == "checkpoint":
            self._add_modules(event)
            self._saved.save_checkpoint(event.fields["round"], large_file, self.is_contended)
        elif event.kind == "personal":
            self._saved.save_file(PERSONAL, large_file)
        elif event.kind == "evaluation":
            return self._on_evaluation(event)
        return None

    def end(self, event: WorkerEvent) -> None:
        """Take the run's last event. A failed run keeps its history."""
        self._output.log(self.job.backend, event.log)
        outcome = self._outcome
        if event.kind == "skipped":
            outcome = {"status": "skipped", "error": event.fields["cause"]}
        elif event.kind == "error":
            when = f"In round {event.round}" if event.round else "Before round 1"
            log = self._output.log_of(self.job.backend)
            outcome["status"] = "failed"
            outcome["error"] = f"{when}, {event.fields['cause'].rstrip('.')}. The log is {log}."
            outcome["rounds"] = max(0, event.round - 1)
        else:
            assert event.attachment is not None
            outcome.update(event.fields["outcome"])
            outcome["metrics"] = finite(outcome["metrics"])
            weights = event.attachment
            if frozen := event.fields["frozen"]:
                weights = frozen_weights.set_apart(weights, frozen, self._output.path)
            files = {WEIGHTS: weights, PICTURE: self._picture(), **self.job.kept}
            files[CLIENTS] = clients_file.dump(self._clients) if self._clients else None
            for name, content in files.items():
                if content:
                    self._saved.save_file(name, content)
            if self.job.scales:
                cache.remember("scales", weights, self.job.scales)
            self._add_modules(event)
            outcome = self._saved.finish(outcome, self.is_contended)
            for path in self._output.cache.edited(self._saved):
                note = f"{path} changed during the study, so its runs may differ in their code."
                outcome["notes"] = [*outcome["notes"], str(warning(note))]
        self._writer.finish(self.job, outcome)

    def abandon(self, cause: str) -> None:
        """Give up this try, for another."""
        self._display.abandon(self.job, cause)

    def _add_modules(self, event: WorkerEvent) -> None:
        self._saved.add_modules(event.fields["modules"])
        if self.job.has_own_scorer:  # Which runs in this process.
            self._saved.add_modules(dict(own_modules.loaded()))

    def _on_begun(self, event: WorkerEvent) -> None:
        runtime = event.fields["runtime"]
        self._outcome["device"] = runtime.pop("device")
        self._outcome["runtime"] = runtime
        self._outcome["notes"] = event.fields["notes"]
        self._outcome["history"] = [finite(row) for row in event.fields["history"]]
        self._log.start(self._outcome["history"])
        self._saved.add_segment(event.round, {**self._outcome["machine"], **runtime})

    def _on_evaluation(self, event: WorkerEvent) -> tuple[dict[str, float], float] | Exception:
        """Return all the scores, and the seconds that the command took to add its own."""
        job, fields, started = self.job, event.fields, time.perf_counter()
        self._samples = np.load(io.BytesIO(event.attachment)) if event.attachment else None
        self._clients = fields["clients"]
        try:
            measured = Measurement(fields["metrics"], self._samples)
            scores = scores_of(measured, fields["counters"], job.scorer, job.accountant)
        except (InputError, PartError) as fault:
            return fault
        seconds = time.perf_counter() - started
        if not fields["round"]:  # The run's outcome brings it, as `initial`.
            return scores, seconds
        row = finite({"round": fields["round"], **scores, **fields["rest"]})
        self._outcome["history"].append(row)
        self._log.add(row)
        self._display.at_evaluation(job, row)
        try:
            if self._callback:
                self._callback(job.summary(), dict(row))
        except Exception as error:
            error.add_note(FROM_CALLBACK)
            raise
        return scores, seconds

    def _picture(self) -> bytes | None:
        if not self.job.scorer or self._samples is None:
            return None
        try:
            return sample_picture(self.job.scorer, self._samples)
        except PartError as error:
            self._outcome["notes"].append(warning(f"there is no picture: {error}"))
            return None
