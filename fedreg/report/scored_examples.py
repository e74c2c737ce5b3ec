"""Which rows of a table were scored on the same examples, and the daggers of any that weren't."""

import collections
from collections.abc import Hashable, Iterator, Sequence

from fedreg.notes import Note, warning
from fedreg.report.seed_groups import SeedGroup
from fedreg.results.record import RunRecord, option_of

DAGGER = "\N{DAGGER}"


def examples_of(groups: Sequence[SeedGroup]) -> list[Hashable]:
    """Return a key for each row, which two rows share if they have the same scored examples."""
    runs = [(group.finished or group.runs)[0] for group in groups]
    partial = [run["metrics"] for run in runs if "scored_examples" in run["metrics"]]
    has_checksums = all("scored_checksum" in metrics for metrics in partial)
    is_by_client = any(group.is_personal for group in groups)
    keys = [
        (
            run["data"].get("source_sha256"),
            _selection(run, has_checksums),
            is_by_client and _attackers(run),
        )
        for run in runs
    ]
    checksums = [run["metrics"].get("scored_checksum") for run in runs]
    # Beside older records too, checksums that differ keep their rows apart.
    counts = collections.Counter(
        key for key, each in set(zip(keys, checksums, strict=True)) if each
    )
    return [(key, counts[key] > 1 and each) for key, each in zip(keys, checksums, strict=True)]


def _attackers(run: RunRecord) -> float:
    """Return their share of the clients. Beside personal models, their test rows aren't scored."""
    is_attacked = run["counters"].get("num_attacker_updates") and run["clients_file"]
    return float((is_attacked and option_of(run, "attack", "attackers")) or 0)


def _selection(run: RunRecord, has_checksums: bool) -> Hashable:
    """Return what stands for the part of the test rows that was scored. None is all of them."""
    if has_checksums or "scored_by" not in run:
        return run["metrics"].get("scored_checksum")
    return tuple(run["scored_by"])


def marks_of(groups: Sequence[SeedGroup]) -> list[str]:
    """Return each row's dagger with the number of its examples. If all agree, no row has one."""
    keys = {
        place: key
        for place, (group, key) in enumerate(zip(groups, examples_of(groups), strict=True))
        if group.finished and group.first["data"]["test_examples"]
    }
    marks = {key: f"{DAGGER}{n}" for n, key in enumerate(dict.fromkeys(keys.values()), 1)}
    return [marks[keys[p]] if p in keys and len(marks) > 1 else "" for p in range(len(groups))]


def explained(groups: Sequence[SeedGroup], marks: Sequence[str]) -> Iterator[Note]:
    """Yield a warning for each marked row, which says what its mark stands for."""
    runs = {place: groups[place].finished[0] for place, mark in enumerate(marks) if mark}
    # The data's hash also covers the training rows, and how the features were read and scaled.
    has_other_data = len({run["data"]["source_sha256"] for run in runs.values()}) > 1
    cause = "different examples, or with other data," if has_other_data else "different examples"
    is_by_client = any(group.is_personal for group in groups)
    for place, run in runs.items():
        but = ", but for the attackers'" if is_by_client and _attackers(run) else ""
        yield warning(
            f"{marks[place]} marks a score on {_counted(run)}{but}. "
            f"Rows with another mark were scored on {cause} and can't be compared with it."
        ).about(place)


def _counted(run: RunRecord) -> str:
    metrics = run["metrics"]
    rows = f"{run['data']['test_examples']:,} {option_of(run, 'task', 'score_on')} rows"
    if "scored_examples" in metrics:
        return f"{metrics['scored_examples']:,} of the {rows}"
    return f"the evaluation's own choice of the {rows}" if "scored_checksum" in metrics else rows
