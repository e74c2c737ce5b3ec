"""Running every check on every target and back end."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fedreg.config.core_options import require_device
from fedreg.config.resolve import choose_task, resolve
from fedreg.config.run_config import RunConfig
from fedreg.config.suggestions import unused
from fedreg.errors import InputError, NotOnBackend, shortened
from fedreg.registry.catalog import Catalog
from fedreg.testing import checks, targets, task_checks
from fedreg.testing.case import Case
from fedreg.testing.targets import Target


@dataclass
class CheckReport:
    """What the checks found in one target."""

    target: Target
    problems: dict[str, dict[str, str | None]] = field(default_factory=dict)
    """By back end and check. None is a pass, and a check that didn't run is absent."""
    skipped: list[str] = field(default_factory=list)
    """About methods that may be misspelt."""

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
    name: str,
    backends: Sequence[str] | None,
    settings: Mapping[str, Any],
    plugins: Sequence[str | Path] = (),
    device: str = "auto",
) -> Iterator[CheckReport]:
    """Yield a report for each target that `name` stands for. Bad input raises before the first."""
    require_device(device)
    known, found = targets.find(name, plugins)
    usable, _ = known.usable_backends(backends)
    own = [each.of.entry.name for each in found if each.of.kind == "backend"]
    reports = [CheckReport(target) for target in found]
    runs = [
        list(_prepare(known, each, _backends(each.target, usable, own, backends), settings, device))
        for each in reports
    ]
    used = {key for each in runs for _, keys, _ in each for key in keys}
    if any(runs) and (idle := sorted(settings.keys() - used)):
        raise unused(known, idle[0], [config for each in runs for config, _, _ in each])
    if device == "gpu":  # A missing one is no fault of a part's.
        for backend in dict.fromkeys(config.backend for each in runs for config, _, _ in each):
            known.find("backend", backend).load()(device, owns_process=False)
    for report, each in zip(reports, runs, strict=True):
        _run(known, report, each, device)
        if report is reports[-1] and not any(one.problems for one in reports):
            raise InputError(f"Nothing can be checked. {' '.join(report.skipped)}")
        yield report


def _backends(
    target: Target, usable: Sequence[str], own: Sequence[str], named: Sequence[str] | None
) -> list[str]:
    if target.of.kind == "backend":
        return list(dict.fromkeys([usable[0], target.of.entry.name]))
    return list(usable if named else dict.fromkeys([*usable, *own]))


Prepared = tuple[RunConfig, set[str], Case | None]


def _prepare(
    known: Catalog,
    report: CheckReport,
    backends: Sequence[str],
    settings: Mapping[str, Any],
    device: str,
) -> Iterator[Prepared]:
    target = report.target
    for backend in backends:
        try:
            if not target.roles:  # It prepares the data, and so is checked on a real task.
                is_task = target.of.kind == "task"
                task = choose_task(known, target.of.entry.name if is_task else target.recipe.task)
                config, used, _ = resolve(
                    known,
                    target.recipe,
                    backend,
                    task,
                    {**target.settings, **settings},
                    for_bench=True,
                )
                yield config, set(used), None
            else:
                case = Case(known, target, backend, settings, device)
                yield case.config, case.used, case
        except NotOnBackend as error:
            report.skipped.append(str(error))


def _run(known: Catalog, report: CheckReport, runs: Sequence[Prepared], device: str) -> None:
    first = None
    for config, _, case in runs:
        backend = config.backend
        if case is None:
            for name, of_task in task_checks.CHECKS.items():
                report.run(backend, name, functools.partial(of_task, known, config, device))
                if report.problems[backend][name]:
                    break
            continue
        try:
            failure = checks.first_rounds(case)
        except NotOnBackend as error:
            report.skipped.append(str(error))
            continue
        report.problems[backend] = dict([failure]) if failure else {"shapes": None, "state": None}
        if failure:
            continue
        for name, check in checks.CHECKS.items():
            if name in checks.ONLY.get(case.target.roles, checks.CHECKS):
                report.run(backend, name, functools.partial(check, case))
        if first:
            report.run(backend, "agreement", functools.partial(checks.agreement, case, first))
            if report.problems[backend].get("agreement", "") is None:
                report.problems[first.backend]["agreement"] = None
        first = first or case
