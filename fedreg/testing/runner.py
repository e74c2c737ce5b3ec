"""Running every check on every target and back end."""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fedreg.config.core_options import require_device
from fedreg.config.suggestions import unused
from fedreg.errors import BelongsElsewhere, InputError, NotOnBackend, shortened
from fedreg.testing import checks, targets, task_checks
from fedreg.testing.case import Case, NotApplicable
from fedreg.testing.targets import Target
from fedreg.testing.task_checks import TaskCase


@dataclass
class CheckReport:
    """What the checks found in one target."""

    target: Target
    problems: dict[str, dict[str, str | None]] = field(default_factory=dict)
    """By back end and check. None is a pass, and a check that didn't run is absent."""
    skipped: list[str] = field(default_factory=list)
    """Why some back ends can't run it."""

    def failures(self) -> list[str]:
        """Return each problem once, with its check and back ends."""
        found: dict[tuple[str, str], list[str]] = {}
        for backend, problems in self.problems.items():
            for check, problem in problems.items():
                if problem:
                    found.setdefault((check, problem), []).append(backend)
        return [f"{check} failed on {', '.join(on)}. {text}" for (check, text), on in found.items()]

    def run(self, backend: str, name: str, check: Callable[[], str | None]) -> None:
        """Run a check. A part that raises fails it, unless it only declines the setting."""
        try:
            problem = check()
        except (NotApplicable, NotOnBackend):
            return
        except Exception as error:
            problem = shortened(str(error))
        self.problems.setdefault(backend, {})[name] = problem


def examine(
    name: str,
    backends: Sequence[str] | None,
    settings: Mapping[str, Any],
    plugins: Sequence[str | Path] = (),
    device: str = "auto",
) -> Iterator[CheckReport]:
    """Yield a report for each target that `name` stands for. Bad input raises before the first."""
    require_device(device)
    known, found = targets.find(name, plugins)
    usable = known.usable_backends(backends)
    own = [each.of.entry.name for each in found if each.of.kind == "backend"]

    def cases_of(report: CheckReport) -> Iterator[Case | TaskCase]:
        target = report.target
        for backend in _backends(target, usable, own, backends):
            try:
                yield (Case if target.roles else TaskCase)(known, target, backend, settings, device)
            except NotOnBackend as error:
                report.skipped.append(str(error))

    def at_home(target: Target, home: str) -> list[Case]:
        is_due = home not in usable and not known.missing(home)
        return [Case(known, target, home, settings, device)] if is_due else []

    reports = [CheckReport(target) for target in found]
    by_report = [list(cases_of(report)) for report in reports]
    cases = list(itertools.chain(*by_report))
    if cases and (idle := sorted(settings.keys() - {key for case in cases for key in case.used})):
        raise unused(known, idle[0], [case.config for case in cases])
    if device == "gpu":  # A missing one is no fault of a part's.
        for backend in dict.fromkeys(case.backend for case in cases):
            known.find("backend", backend).load()(device, owns_process=False)
    for report, its_cases in zip(reports, by_report, strict=True):
        _run(report, its_cases, functools.partial(at_home, report.target))
        if report is reports[-1] and not any(one.problems for one in reports):
            raise InputError(f"Nothing can be checked. {' '.join(report.skipped)}")
        yield report


def _backends(
    target: Target, usable: Sequence[str], own: Sequence[str], named: Sequence[str] | None
) -> list[str]:
    if target.of.kind == "backend":
        return list(dict.fromkeys([usable[0], target.of.entry.name]))
    return list(usable if named else dict.fromkeys([*usable, *own]))


def _run(
    report: CheckReport, cases: list[Case | TaskCase], at_home: Callable[[str], list[Case]]
) -> None:
    first = None
    while cases:
        case = cases.pop(0)
        backend = case.backend
        if isinstance(case, TaskCase):
            for name, of_task in task_checks.CHECKS.items():
                report.run(backend, name, functools.partial(of_task, case))
                if report.problems[backend][name]:
                    break
            continue
        try:
            failure = checks.first_rounds(case)
        except NotOnBackend as error:
            report.skipped.append(str(error))
            cases += at_home(error.home) if isinstance(error, BelongsElsewhere) else []
            continue
        report.problems[backend] = dict([failure]) if failure else {"shapes": None, "state": None}
        if failure:
            continue
        for name, (check, roles) in checks.CHECKS.items():
            if roles & case.target.roles:
                report.run(backend, name, functools.partial(check, case))
        if first:
            report.run(backend, "agreement", functools.partial(checks.agreement, case, first))
            if report.problems[backend].get("agreement", "") is None:
                report.problems[first.backend]["agreement"] = None
        first = first or case
