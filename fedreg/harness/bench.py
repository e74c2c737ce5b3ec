"""Running a study, one back end at a time, saving the results after every run."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fedreg.errors import InputError, PartError
from fedreg.harness import environment, folder
from fedreg.harness.jobs import Job, prepare
from fedreg.harness.progress import Display
from fedreg.harness.study import Study, expand
from fedreg.harness.supervisor import IN_WORKER, Supervisor
from fedreg.registry import catalog
from fedreg.report.results import Results


def run_study(study: Study, out: Path, progress: bool) -> Results:
    """Run a study. Bad input raises `InputError` before any run; a run's fault is in its record."""
    if os.environ.get(IN_WORKER):
        raise InputError(
            "A module that a worker imports calls fedreg.bench. Put that call under "
            "`if __name__ == '__main__':`."
        )
    known = catalog.load(study.plugins)
    runs, notes = expand(study, known)
    varied = [key for key, values in study.grid.items() if len(values) > 1]
    machine = environment.describe(known)
    try:
        with (
            Display(len(runs), varied, progress) as display,
            tempfile.TemporaryDirectory() as temporary,
        ):
            for note in notes:
                display.say(note)
            scratch = Path(temporary)
            jobs = prepare(runs, scratch)
            backends = [known.find("backend", name) for name in _backends(jobs)]
            for backend in backends if study.device == "gpu" else ():
                Supervisor(backend, "gpu", scratch, scratch / "check.log").check()
            with folder.claim(out) as destination:
                records: dict[int, dict[str, Any]] = {}
                for backend in backends:
                    log = out / "logs" / f"{folder.safe(backend.entry.name)}.log"
                    supervisor = Supervisor(backend, study.device, scratch, log)
                    try:
                        for index, job in _jobs_of(backend.entry.name, jobs):
                            records[index] = _run(job, supervisor, destination, display)
                            finished = [records[index] for index in sorted(records)]
                            results = Results(out, machine, finished, len(jobs))
                            destination.save(results)
                    finally:
                        supervisor.stop()
            if destination.earlier:
                display.say(f"The folder's earlier results are kept in {destination.earlier}.")
    except OSError as error:
        raise InputError(
            f"Can't write {error.filename or out}: {error.strerror or error}."
        ) from error
    if all(run["status"] == "skipped" for run in results.runs):
        raise InputError(f"Nothing could run. {results.runs[0]['error']}")
    return results


def _backends(jobs: Sequence[Job]) -> list[str]:
    return list(dict.fromkeys(job.record["backend"] for job in jobs))


def _jobs_of(backend: str, jobs: Sequence[Job]) -> list[tuple[int, Job]]:
    """Return them in an order that restarts the worker least."""
    own = [(index, job) for index, job in enumerate(jobs) if job.record["backend"] == backend]
    order = list(dict.fromkeys([frozenset(), *(job.guests for _, job in own)]))
    return sorted(own, key=lambda each: order.index(each[1].guests))


def _run(
    job: Job, supervisor: Supervisor, destination: folder.Folder, display: Display
) -> dict[str, Any]:
    record = job.record
    display.begin(record)
    if job.request is not None:
        record = record | supervisor.run(job, display.at_round)
        if record["status"] in ("ok", "diverged"):
            record |= destination.keep(
                record, supervisor.weights, _picture(job, supervisor, record)
            )
    display.end(record)
    return record


def _picture(job: Job, supervisor: Supervisor, record: dict[str, Any]) -> bytes | None:
    try:
        return job.judge.picture(supervisor.samples)
    except PartError as error:
        record["notes"] = [*record["notes"], f"Warning: there is no picture: {error}"]
        return None
