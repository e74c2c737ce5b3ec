"""Running a whole study: its tuning trials, then its runs, with the results saved as they come."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from fedreg.errors import InputError
from fedreg.harness import placement
from fedreg.harness.jobs import Job, JobFactory
from fedreg.harness.progress import Display
from fedreg.harness.record_builder import environment_of
from fedreg.harness.recording import FROM_CALLBACK, Callback, ResultsWriter, RunRecorder
from fedreg.harness.storage import output_dir, scratch, source
from fedreg.harness.study import fairness, shards, tuning
from fedreg.harness.study.expand import expand
from fedreg.harness.study.spec import Run, Study
from fedreg.harness.workers.dask import Cluster
from fedreg.harness.workers.local import LocalWorkers
from fedreg.harness.workers.process import IN_WORKER
from fedreg.harness.workers.scheduler import Pool, Scheduler
from fedreg.registry import catalog, own_modules
from fedreg.results.files import SavedResults
from fedreg.results.record import RunRecord, Shard, Tuning
from fedreg.results.scoring import require_baseline


def run_study(
    study: Study,
    command: str,
    progress: bool,
    on_saved: Callable[[SavedResults], object],
    callback: Callback | None = None,
    on_finished: Callable[[SavedResults], object] = lambda results: None,
    meanwhile: Callable[[], object] = lambda: None,
) -> SavedResults:
    """Run a study. Bad input raises `InputError` before any run; a run's fault is in its record.

    `on_saved` gets whatever was saved, even if the study is cut off, while its folder is locked.
    Before that, `on_finished` gets the results of a study that has come to its end. `meanwhile`
    is as in `Scheduler`. A shard calls none of them, since it has only some of a table's runs.
    """
    if study.shard:
        on_saved, on_finished, meanwhile = (lambda _: None), (lambda _: None), (lambda: None)
    if os.environ.get(IN_WORKER):
        raise InputError(
            "A module that a worker imports calls fedreg.bench. Put that call under "
            "`if __name__ == '__main__':`."
        )
    own_modules.forget_versions()
    known = catalog.load(study.plugins)
    with contextlib.ExitStack() as stack:
        stack.enter_context(_writing(study.folder))
        display = stack.enter_context(Display(_varied(study), progress, study.debug))
        checking = functools.partial(display.preparing, what="Checking settings")
        runs, notes = expand(study, known, checking)
        environment = environment_of(known, command, study.text)
        for note in notes:
            display.say(note)
        temporary = stack.enter_context(scratch.folder())
        trials = tuning.trials_of(runs, {})
        local = None
        if study.cluster is None:
            count = min(study.jobs, len(runs) + len(trials))
            local = LocalWorkers(count, study.device, temporary, display.say, study.debug)
            stack.callback(local.close)
        factory = JobFactory(known, study.device, temporary, local.device_of if local else None)
        first = next((run for run in (*trials, *runs) if not run.skipped), None)
        if local and first and not study.debug:
            local.start(factory.start(first.backend))
        runs, trials, jobs, trial_jobs = _planned(runs, factory, display)
        snapshot = source.Snapshot(study, runs, known)

        pool: Pool = local or Cluster(str(study.cluster), study.device, temporary, display.say)
        stack.callback(pool.close)
        output = stack.enter_context(output_dir.claim(study.folder, display.say))
        planned = zip([*trials, *runs], [*trial_jobs, *jobs], strict=True)
        if answers := placement.inquire(known, planned, pool, output):
            moved = placement.placed(study, known, answers, display.say)
            runs, trials, jobs, trial_jobs = _planned(moved, factory, display)
        environment["source"] = snapshot.save(runs)
        if study.shard:
            environment["shard"], runs, jobs = _share(study.shard, runs, jobs)
            trials = tuning.trials_of(runs, {})
            trial_jobs = _prepared(trials, factory, display)
        display.expect(len(runs))
        blank = SavedResults(study.folder, environment, [], len(runs))
        writer = ResultsWriter(blank, output, display)
        stack.callback(writer.close, on_saved)
        stack.callback(pool.close)  # No run may go on while the report is written.
        scheduler = Scheduler(pool, functools.partial(RunRecorder, writer, callback), meanwhile)

        tried: dict[int, list[tuple[Run, RunRecord]]] = {}
        while trials:
            display.expect(len(trials))
            scheduler.run(writer.enter("trials", trial_jobs))
            for trial, record in zip(trials, writer.results().trials[-len(trials) :], strict=True):
                tried.setdefault(trial.tuning_group, []).append((trial, record))
            trials = tuning.trials_of(runs, tried)
            trial_jobs = _prepared(trials, factory, display)
        jobs = _with_winners(runs, jobs, tried, factory, display)
        scheduler.run(writer.enter("runs", jobs))
        results = writer.results()
        if not study.shard and all(run["status"] == "skipped" for run in results.runs):
            raise InputError(f"Nothing could run. {results.runs[0]['error']}")
        writer.settle()
        display.close()
        on_finished(results)
    return results


@contextlib.contextmanager
def _writing(out: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if FROM_CALLBACK in getattr(error, "__notes__", ()):
            raise
        raise InputError(
            f"Can't write {error.filename or out}: {error.strerror or error}."
        ) from error


def _planned(
    runs: list[Run], factory: JobFactory, display: Display
) -> tuple[list[Run], list[Run], list[Job], list[Job]]:
    """Return the runs and their first trials, and then the jobs of each."""
    runs = fairness.with_equal_updates(runs, factory.population)
    trials = tuning.trials_of(runs, {})
    jobs, trial_jobs = (_prepared(each, factory, display) for each in (runs, trials))
    if all(job.record["status"] == "skipped" for job in (*jobs, *trial_jobs)):
        raise InputError(f"Nothing can run. {jobs[0].record['error']}")
    require_baseline([job.record for job in jobs])
    return runs, trials, jobs, trial_jobs


def _share(
    text: str, runs: Sequence[Run], jobs: Sequence[Job]
) -> tuple[Shard, list[Run], list[Job]]:
    """Return a shard, and its own runs and jobs."""
    shard, rows = shards.dealt(runs, text)
    own = [n for n, run in enumerate(runs) if shard["owners"][rows[n]][run.seed] == shard["number"]]
    placed = [replace(jobs[n], record={**jobs[n].record, "row": rows[n]}) for n in own]
    return shard, [runs[n] for n in own], placed


def _prepared(runs: Sequence[Run], factory: JobFactory, display: Display) -> list[Job]:
    jobs: list[Job] = []
    for run in runs:
        jobs.append(factory.job(run))
        display.preparing(len(jobs), len(runs))
    return jobs


def _varied(study: Study) -> set[str]:
    """Return the keys that tell a study's runs apart."""
    levels = [study.settings, *(entry.settings for entry in study.entries)]
    keys = {k for level in levels for k, v in {**level.grid, **level.tune}.items() if len(v) > 1}
    return keys.union(*(entry.settings.keys() for entry in study.entries if not entry.label))


def _with_winners(
    runs: Sequence[Run],
    jobs: Sequence[Job],
    tried: tuning.Tried,
    factory: JobFactory,
    display: Display,
) -> list[Job]:
    """Return the runs' jobs, in which each tuned run has the setting that its trials chose."""
    final, choices = list(jobs), dict[tuple[int, str], tuple[Run, Tuning]]()
    for place, run in enumerate(runs):
        if run.candidates:
            display.preparing(place, len(runs))
            key, group = (run.tuning_group, run.backend), tried[run.tuning_group]
            winner, summary = choices[key] = choices.get(key) or tuning.choose(run, group)
            winner = replace(run, config=winner.config)
            final[place] = _tuned(winner, summary, jobs[place], group, factory)
    return final


def _tuned(
    winner: Run,
    summary: Tuning,
    job: Job,
    tried: Sequence[tuple[Run, RunRecord]],
    factory: JobFactory,
) -> Job:
    """Return the job of a run's best setting, or one that says why there is none."""
    if summary["chosen"] is not None:
        chosen = factory.job(winner)
        return replace(chosen, record={**job.record, **chosen.record, "tuning": summary})
    records = [record for trial, record in tried if trial.backend == summary["backend"]]
    error = f"No tuned setting gave a score on validation data. {records[0]['error'] or ''}"
    status = records[0]["status"]
    if all(record["status"] == "skipped" for record in records):
        return Job({**job.record, "status": "skipped", "error": records[0]["error"]})
    if status == "ok" or any(record["status"] != status for record in records):
        status = "failed"
    return Job({**job.record, "tuning": summary, "status": status, "error": error.strip()})
