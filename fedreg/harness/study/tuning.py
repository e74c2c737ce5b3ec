"""Choosing a setting on validation data, so that the test data has no say in it."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace

from fedreg.config.settings import OptionId
from fedreg.harness.study.spec import Candidate, Run
from fedreg.results.record import RunRecord, Trial, Tuning

Tried = Mapping[int, Sequence[tuple[Run, RunRecord]]]
"""By tuning group, its trials with their records."""


def trials_of(runs: Sequence[Run], tried: Tried) -> list[Run]:
    """Return the trials that are due. They run on one back end, and the others take its choice.

    Only a run shows whether a back end can take a user's model. If it can't, the next is due.
    """
    trials = []
    backends: dict[int, str] = {}
    for run in (run for run in runs if run.candidates):
        before = tried.get(run.tuning_group, ())
        if any(r["status"] != "skipped" or trial.backend == run.backend for trial, r in before):
            continue
        if backends.setdefault(run.tuning_group, run.backend) != run.backend:
            continue
        for setting, config in run.candidates:
            config = config.with_value(OptionId("task", "score_on"), "validation")
            given, own = {**run.given, **setting}, [Candidate(setting, config)]
            trial = replace(run, config=config, given=given, candidates=own)
            trials.append(replace(trial, is_trial=True, beside_personal=False))
    return trials


def choose(run: Run, trials: Sequence[tuple[Run, RunRecord]]) -> tuple[Run, Tuning]:
    """Return a run with the winner of its tuning group, and its record's `tuning`.

    The setting with the fewest seeds gone wrong wins; of those, the best mean; of those, the first.
    """
    backend = trials[-1][0].backend
    own = [(t.candidates[0].setting, record) for t, record in trials if t.backend == backend]
    candidates = [each for each in run.candidates if any(each.setting == s for s, _ in own)]
    table: list[Trial] = []
    for candidate in candidates:
        records = [record for setting, record in own if setting == candidate.setting]
        scores = [
            each["score"]
            for each in records
            if each["status"] == "ok" and each["score"] is not None
        ]
        mean = statistics.fmean(scores) if scores else None
        table.append({"setting": dict(candidate.setting), "score": mean, "ok": len(scores)})
    sign = -1 if any(record["better"] == "higher" for _, record in own) else 1
    best = min(table, key=lambda each: (-each["ok"], sign * (each["score"] or 0)), default=None)
    tuning: Tuning = {"backend": backend, "chosen": None, "trials": table}
    if best is None or not best["ok"]:
        return run, tuning
    chosen = candidates[table.index(best)]
    return replace(run, config=chosen.config), {**tuning, "chosen": best["setting"]}
