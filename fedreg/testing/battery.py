"""Running every check on every subject and back end."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fedreg.errors import InputError, NotOnBackend
from fedreg.registry.catalog import Catalog
from fedreg.registry.resolve import choose_task, resolve
from fedreg.registry.setup import Setup
from fedreg.registry.unknown import unused
from fedreg.report.notes import shortened
from fedreg.testing import checks, subjects, tasks
from fedreg.testing.subjects import Subject
from fedreg.testing.trial import Trial


@dataclass
class Report:
    """What the checks found in one subject."""

    subject: Subject
    problems: dict[str, dict[str, str | None]] = field(default_factory=dict)
    """By back end and check. None is a pass, and a check that didn't run is absent."""
    skipped: list[str] = field(default_factory=list)

    def failures(self) -> list[str]:
        """Return each problem once, with its check and back ends."""
        found: dict[tuple[str, str], list[str]] = {}
        for backend, problems in self.problems.items():
            for check, problem in problems.items():
                if problem:
                    found.setdefault((check, problem), []).append(backend)
        return [f"{check} failed on {', '.join(on)}. {text}" for (check, text), on in found.items()]

    def run(self, backend: str, name: str, check: Callable[[], str | None]) -> None:
        """Run a check. A part that raises fails it."""
        try:
            problem = check()
        except checks.NotApplicable:
            return
        except Exception as error:
            problem = shortened(str(error))
        self.problems.setdefault(backend, {})[name] = problem


def examine(
    target: str,
    backends: Sequence[str] | None,
    settings: Mapping[str, Any],
    plugins: Sequence[str | Path] = (),
) -> Iterator[Report]:
    """Yield a report for each subject of `target`. Bad input raises before the first."""
    known, found = subjects.find(target, plugins)
    usable, _ = known.usable_backends(backends)
    own = [each.of.entry.name for each in found if each.of.kind == "backend"]
    reports = [Report(subject) for subject in found]
    runs = [
        list(_prepare(known, report, _backends(report.subject, usable, own, backends), settings))
        for report in reports
    ]
    used = {key for each in runs for _, keys, _ in each for key in keys}
    for key in sorted(settings.keys() - used) if any(runs) else ():
        raise unused(known, key, [setup for each in runs for setup, _, _ in each])
    for report, each in zip(reports, runs, strict=True):
        _run(known, report, each)
        if report is reports[-1] and not any(one.problems for one in reports):
            raise InputError(f"Nothing can be checked. {' '.join(report.skipped)}")
        yield report


def _backends(
    subject: Subject, usable: Sequence[str], own: Sequence[str], named: Sequence[str] | None
) -> list[str]:
    if subject.of.kind == "backend":
        return list(dict.fromkeys([usable[0], subject.of.entry.name]))
    return list(usable if named else dict.fromkeys([*usable, *own]))


Prepared = tuple[Setup, set[str], Trial | None]


def _prepare(
    known: Catalog, report: Report, backends: Sequence[str], settings: Mapping[str, Any]
) -> Iterator[Prepared]:
    subject = report.subject
    for backend in backends:
        try:
            if subject.of.kind == "task":
                task = choose_task(known, subject.of.entry.name)
                setup, used = resolve(
                    known, subject.recipe, backend, task, settings, for_bench=True
                )
                yield setup, set(used), None
            else:
                trial = Trial(known, subject, backend, settings)
                yield trial.setup, trial.used, trial
        except NotOnBackend as error:
            report.skipped.append(str(error))


def _run(known: Catalog, report: Report, runs: Sequence[Prepared]) -> None:
    first = None
    for setup, _, trial in runs:
        backend = setup.backend
        if trial is None:
            for name, of_task in tasks.CHECKS.items():
                report.run(backend, name, functools.partial(of_task, known, setup))
                if report.problems[backend][name]:
                    break
            continue
        try:
            failure = checks.first_rounds(trial)
        except NotOnBackend as error:
            report.skipped.append(str(error))
            continue
        report.problems[backend] = dict([failure]) if failure else {"shapes": None, "state": None}
        if failure:
            continue
        for name, check in checks.CHECKS.items():
            report.run(backend, name, functools.partial(check, trial))
        if first:
            report.run(backend, "agreement", functools.partial(checks.agreement, trial, first))
            if report.problems[backend].get("agreement", "") is None:
                report.problems[first.backend]["agreement"] = None
        first = first or trial
