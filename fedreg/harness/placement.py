"""Choosing the back end for a user's network that several could run, as a PyTorch module is.

Only a worker may call the user's function, so one is asked before the study starts.
"""

import functools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from fedreg.harness.jobs import Job
from fedreg.harness.messages import WorkerEvent
from fedreg.harness.storage.output_dir import OutputDir
from fedreg.harness.study.expand import expand
from fedreg.harness.study.spec import Run, Study
from fedreg.harness.workers.scheduler import Pool, Scheduler
from fedreg.registry.catalog import Catalog
from fedreg.results.files import INPUTS
from fedreg.simulation.setup.adoption import functions_of

Answers = dict[tuple[Hashable, str], Mapping[str, Any]]
"""By network and back end: a guest's `home`, and its `obstacle` or if it is `faster_at_home`."""


def inquire(
    catalog: Catalog, planned: Iterable[tuple[Run, Job]], pool: Pool, output: OutputDir
) -> Answers:
    """Find out which of the runs' networks are guests. A finished run has the answer already."""
    answers: dict[tuple[Hashable, str, str], Mapping[str, Any]] = {}
    asked: dict[Job, tuple[Hashable, str, str]] = {}
    for run, job in planned:
        functions, assignment = functions_of(run.config), job.assignment
        key = _network(run), run.backend, repr(functions)
        has_guests = catalog.find("backend", run.backend).entry.guests
        if key in answers or not (assignment and assignment.request and functions and has_guests):
            continue
        outcome = output.cache.finished(
            job.record, job.fingerprint, job.place, job.kept[INPUTS], job.saves_personal
        )
        answers[key] = outcome["runtime"] if outcome else {}
        if not outcome:
            request = assignment.request | {"is_inquiry": True}
            asked[replace(job, assignment=assignment._replace(request=request))] = key

    def answer(job: Job, fields: Mapping[str, Any]) -> None:
        answers[asked[job]] = fields  # If it has failed, so will its runs, with the cause.

    Scheduler(pool, lambda job, _: _Inquiry(job, output, answer)).run(list(asked))
    # The rows with one network stay together, so the loss or loop that is most at home decides.
    guests = sorted(
        (each for each in answers.items() if "home" in each[1]),
        key=lambda each: ("obstacle" in each[1], bool(each[1].get("faster_at_home"))),
    )
    return {key[:2]: found for key, found in guests}


def placed(
    study: Study, catalog: Catalog, answers: Answers, say: Callable[[str], None]
) -> list[Run]:
    """Return a study's runs, with each guest on the back ends that suit it."""
    asked_for = catalog.usable_backends(study.backends)
    homes = [each["home"] for each in answers.values() if not catalog.missing(each["home"])]
    runs, _ = expand(replace(study, backends=list(dict.fromkeys([*asked_for, *homes]))), catalog)
    chosen, reasons = {}, {}
    for (network, host), found in answers.items():
        home, obstacle = found["home"], found.get("obstacle")
        skips = functools.partial(_skips, [run for run in runs if _network(run) == network])
        if home not in homes:
            chosen[network] = asked_for if study.backends else [host]
        elif not study.backends:
            best = [home] if obstacle else [home, host] if found["faster_at_home"] else [host, home]
            chosen[network] = [min(best, key=skips)]  # A plugin's part may run on only one.
        elif obstacle and home not in asked_for:
            chosen[network] = [home if each == host else each for each in asked_for]
        if obstacle and host not in chosen.get(network, asked_for):
            reasons[network, home] = obstacle
    for reason in dict.fromkeys(reasons.values()):
        say(reason)

    def noted(run: Run) -> Run:
        reason = reasons.get((_network(run), run.backend))
        return run.with_each(lambda config: config.noting(reason)) if reason else run

    return [noted(run) for run in runs if run.backend in chosen.get(_network(run), asked_for)]


def _network(run: Run) -> Hashable:
    """Return what settles a run's network. The task does, by its shapes."""
    parts = run.config.parts
    shaping = {k: v for k, v in parts["task"].values.items() if k != "score_on"}
    return parts["model"].name, parts["task"].name, repr(shaping)


def _skips(runs: Sequence[Run], backend: str) -> int:
    return sum(bool(run.skipped) for run in runs if run.backend == backend)


class _Inquiry:
    """What the scheduler needs of a `RunRecorder`."""

    checkpoint, round, is_contended = None, 0, False

    def __init__(
        self, job: Job, output: OutputDir, answer: Callable[[Job, Mapping[str, Any]], None]
    ) -> None:
        self.job, self._output, self._answer = job, output, answer

    def on_event(self, event: WorkerEvent, large_file: Iterable[bytes]) -> None:
        self._output.log(self.job.backend, event.log)

    def abandon(self, cause: str) -> None:
        pass

    def end(self, event: WorkerEvent) -> None:
        self.on_event(event, ())
        self._answer(self.job, event.fields)
