"""Arranging results as a paper does: methods by rows, and tasks or settings by columns."""

import collections
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from fedreg.errors import InputError, suggest
from fedreg.notes import Note, warning
from fedreg.printing import one_line
from fedreg.report import labels
from fedreg.report.row_stats import RowStats, name_of
from fedreg.report.seed_groups import SeedGroup, Tables, groups_by_task
from fedreg.report.short_names import short_names, uneven
from fedreg.report.summary import TaskSummary, summaries_of, summary_of
from fedreg.results.record import RunRecord, is_key_for, written
from fedreg.saving import safe

SPREADS = {"sd": "sample standard deviation", "ci": "95% interval (Student's t)"}
NONE, TASK, BACKEND, METRIC = "none", "task", "backend", "metric"
ANY = object()
"""In place of a row's value of an option that has no say in it. It stands in every column."""


@dataclass(frozen=True)
class View:
    """How the reader wants some results shown."""

    columns: Sequence[str] = ()
    """By default, whatever varies of the task and its partition."""
    metrics: Sequence[str] = ()
    spread: str | None = None
    plot: str | None = None
    algorithms: Sequence[str] = ()
    """If there are any, only these algorithms or labels are shown."""

    def __post_init__(self) -> None:
        if self.spread not in (None, *SPREADS):
            raise InputError(
                f"Unknown spread {self.spread!r}. {suggest(str(self.spread), SPREADS)}"
            )
        if NONE in self.columns and (len(self.columns) > 1 or self.is_chosen):
            raise InputError("columns=none gives the long tables, which take no other choice.")

    @property
    def is_chosen(self) -> bool:
        return bool(self.metrics or self.spread or self.plot)


class Column(NamedTuple):
    """The rows that have one task and one value of each of some options."""

    values: Mapping[str, Any]
    summary: TaskSummary

    @property
    def title(self) -> str:
        return title_of(self.values)


def title_of(values: Mapping[str, Any]) -> str:
    """Name a column by its values."""
    bare = [str(value) for key, value in values.items() if key in (TASK, BACKEND)]
    rest = {k: v for k, v in values.items() if k not in (TASK, BACKEND) and v not in (None, ANY)}
    return one_line(" ".join([*bare, *written(rest)])) or ("default" if values else "")


@dataclass(frozen=True)
class Comparison:
    """Some columns, in all of which a method has the same label."""

    columns: Sequence[Column]
    heading: str
    stem: str
    """What the names of its figures start with."""
    legend: Sequence[Note]
    """What the labels and the columns leave out."""
    methods: Sequence[str]
    """All the report's labels, in order, so that each has one look in every figure."""
    view: View

    @cached_property
    def rows(self) -> list[RowStats]:
        return [row for column in self.columns for row in column.summary.rows]

    @cached_property
    def notes(self) -> list[Note]:
        """Each once. One that is not about all the columns names its own."""
        titles: dict[Note, list[str]] = {}
        for column in self.columns:
            for note in column.summary.findings:
                # Here a star means something else.
                titles.setdefault(Note(note.text.removeprefix("* "), note.severity), []).append(
                    column.title
                )
        found = [
            Note(
                note.text if len(own) == len(self.columns) else f"At {'; '.join(own)}: {note.text}",
                note.severity,
            )
            for note, own in titles.items()
        ]
        return [*self.legend, *found]


class Report(NamedTuple):
    """Some results in no format yet."""

    comparisons: Sequence[Comparison]
    is_wide: bool
    """Whether there is one, with the paper's table. If not, each is one task's long tables."""

    @property
    def summaries(self) -> list[TaskSummary]:
        return [column.summary for each in self.comparisons for column in each.columns]


def report_of(runs: Sequence[RunRecord], view: View | None = None) -> Report:
    """Arrange some runs."""
    view = view or View()
    if not view.algorithms:
        return _arranged(runs, view)
    # A method keeps the look that it has among all the others.
    picked, whole = _arranged(runs, view), _arranged(runs, replace(view, algorithms=()))
    methods = _in_order(each.methods for each in (*whole.comparisons, *picked.comparisons))
    return picked._replace(comparisons=[replace(c, methods=methods) for c in picked.comparisons])


def _arranged(runs: Sequence[RunRecord], view: View) -> Report:
    tables = groups_by_task(_picked(runs, view.algorithms))
    keys = [] if NONE in view.columns else list(view.columns) or _varied(tables)
    if tables and (keys or view.is_chosen):
        keys = [*(key for key in keys if key != view.plot), *filter(None, [view.plot])]
        return Report([_in_columns(tables, list(dict.fromkeys(keys)), view)], True)
    summaries = summaries_of(tables)
    methods = _in_order(each.labels for each in summaries)
    alone = [Comparison([Column({}, s)], s.heading, s.stem, (), methods, view) for s in summaries]
    return Report(alone, False)


def _picked(runs: Sequence[RunRecord], names: Sequence[str]) -> Sequence[RunRecord]:
    known = {name for run in runs for name in (run["label"], run["algorithm"]) if name}
    if unknown := [name for name in names if name not in known]:
        raise InputError(f"No run is of {unknown[0]!r}. {suggest(unknown[0], known)}")
    return [run for run in runs if not names or {run["label"], run["algorithm"]} & {*names}]


def _in_order(lists: Iterable[Iterable[str]]) -> list[str]:
    return list(dict.fromkeys(itertools.chain.from_iterable(lists)))


def _varied(tables: Tables) -> list[str]:
    """Return those of the task and its data's options of which some one method has several."""
    rows = [row for groups in tables.values() for row in groups]
    keys = _in_order([[TASK], *(map(_name, row.first["data_keys"]) for row in rows)])
    found = []
    for key in keys:
        seen: dict[tuple[Any, ...], set[str]] = {}
        for run in (row.first for row in rows):
            task = None if key == TASK else run["task"]
            # Where runs are missing, each method may have only one of the values so far.
            method = () if run.get("missing") and task else (run["label"], run["algorithm"])
            seen.setdefault((*method, task), set()).add(repr(_given(run, key)))
        found += [key] * any(len(values) > 1 for values in seen.values())
    return found


def _name(key: str) -> str:
    return key.rpartition(".")[2]


def _given(run: RunRecord, key: str) -> Any:
    if key in (TASK, BACKEND):
        return run["task"] if key == TASK else run["backend"]
    return next((v for k, v in run["given"].items() if _name(k) == _name(key)), None)


def _values(rows: Sequence[SeedGroup], key: str) -> list[Any]:
    """Return each row's value of an option. Under a name such as task.alpha, only that part's."""
    name = _name(key)
    if key in (TASK, BACKEND):
        return [_given(row.first, key) for row in rows]
    if any(is_key_for(each, (name,)) for row in rows for each in row.first["data_keys"]):
        # A saved option doesn't say whether the partition read it, but `given` does.
        found = [_given(row.first, key) for row in rows]
        is_dealt = not name.endswith("data")
        pairs = zip(rows, found, strict=True)
        return [ANY if v is None and is_dealt and row.is_central else v for row, v in pairs]
    found = [row.first["options"].get(key, row.first["options"].get(name, ANY)) for row in rows]
    # It is spelt as the user did, so that 1 doesn't become 1.0.
    spelt = {v: v for row in rows if isinstance(v := _given(row.first, key), int | float)}
    found = [spelt.get(value, value) if isinstance(value, float) else value for value in found]
    if all(value is ANY for value in found):
        known = {TASK, BACKEND, *(each for row in rows for each in row.first["options"])}
        raise InputError(f"No run has an option {key!r}. {suggest(key, known)}")
    # A run without a part, such as an attack, belongs beside those with one, and not among them.
    lacking = NONE if all(isinstance(v, str) for v in found if v not in (ANY, None)) else ANY
    return [lacking if value is ANY else NONE if value is None else value for value in found]


def _in_columns(tables: Tables, keys: list[str], view: View) -> Comparison:
    """Scores are compared within a task only, so several tasks always get columns of their own."""
    tasks = _in_order([[task for task, _ in tables]])
    keys = [TASK, *keys] if len(tasks) > 1 and TASK not in keys else keys
    rows = _with_one_baseline([row for groups in tables.values() for row in groups])
    metrics = [metric for (_, metric), groups in tables.items() for _ in groups]
    keys = [key for key in keys if key != METRIC]
    places = zip(metrics, *(_values(rows, key) for key in keys), strict=True)
    columns = dict(_filled(dict(zip(rows, places, strict=True))))
    hidden = [METRIC, *map(_name, keys)]
    names, legend = short_names([*columns.values()], hidden)
    made = []
    for (metric, *values), own in columns.items():
        shown = dict(zip(keys, values, strict=True))
        shown |= {METRIC: metric} if len(tasks) < len(tables) else {}
        made.append(Column(shown, summary_of(own, [names[row] for row in own])))
    notes = [*_uneven(made, names, hidden)]
    counts = collections.Counter(row for own in columns.values() for row in own)
    if spanning := _in_order([[names[row] for row in rows if counts[row] > 1]]):
        legend.append(f"One set of runs stands in several columns for {', '.join(spanning)}.")
    tuned: dict[str, dict[str, None]] = {}
    for row in rows:
        if tuning := row.first["tuning"]:
            options = _in_order(trial["setting"] for trial in tuning["trials"])
            search = f"{len(tuning['trials'])} settings of {' and '.join(options)}"
            tuned.setdefault(search, {})[names[row]] = None
    legend += [
        f"Tuned in each column, on validation data, over {search}: {', '.join(own)}."
        for search, own in tuned.items()
    ]
    by_task = ([row for row in rows if row.first["task"] == task] for task in tasks)
    heading = "; ".join(
        labels.heading(*each, is_brief=True) for each in zip(tasks, by_task, strict=True)
    )
    stem = safe(tasks[0]) if len(tasks) == 1 else "tasks"
    methods = _in_order([map(names.__getitem__, rows)])
    return Comparison(made, heading, stem, [*map(Note, legend), *notes], methods, view)


def _with_one_baseline(rows: Sequence[SeedGroup]) -> list[SeedGroup]:
    """By default it is the first method, even in a column that lacks that."""
    ran = next((row for row in rows if row.first["data"]), rows[0])

    def changed(run: RunRecord) -> RunRecord:
        baseline = run["scoring"]["baseline"] or name_of(ran.first)
        return {**run, "scoring": {**run["scoring"], "baseline": baseline}}

    return [SeedGroup([*map(changed, row.runs)]) for row in rows]


def _uneven(
    columns: Sequence[Column], names: Mapping[SeedGroup, str], hidden: Sequence[str]
) -> Iterator[Note]:
    """Say where a method's settings differ between columns. Within one task that is a warning."""
    titles = {row.group: column.title for column in columns for row in column.summary.rows}
    methods: dict[str, list[SeedGroup]] = {}
    for row in titles:
        methods.setdefault(names[row], []).append(row)
    said: dict[tuple[str, str, bool], list[str]] = {}
    for name, rows in methods.items():
        tasks = _in_order([[row.first["task"] for row in rows]])
        within = [[row for row in rows if row.first["task"] == task] for task in tasks]
        warned = {row: text for own in within for row, text in uneven(own, hidden)}
        for row, text in uneven(rows, hidden) if len(tasks) > 1 else ():
            if row not in warned:
                said.setdefault((titles[row], text, False), []).append(name)
        for row, text in warned.items():
            said.setdefault((titles[row], text, True), []).append(name)
    for (title, text, is_warning), own in said.items():
        sentence = (
            f"{title}, unlike in other columns, {', '.join(dict.fromkeys(own))} ran with {text}."
        )
        yield warning(f"at {sentence}") if is_warning else Note(f"At {sentence}")


def _filled(
    places: Mapping[SeedGroup, tuple[Any, ...]],
) -> Iterator[tuple[tuple[Any, ...], list[SeedGroup]]]:
    """Yield each column's values and its rows, which keep their order."""
    rows: dict[tuple[Any, ...], list[SeedGroup]] = {}
    for row, place in places.items():
        rows.setdefault(place, []).append(row)
    order, partial = {row: n for n, row in enumerate(places)}, [p for p in rows if ANY in p]

    def covers(one: tuple[Any, ...], other: tuple[Any, ...]) -> bool:
        return one != other and all(a is ANY or a == b for a, b in zip(one, other, strict=True))

    for place, own in rows.items():
        if place not in partial or not any(covers(place, other) for other in rows):
            guests = (row for each in partial if covers(each, place) for row in rows[each])
            yield place, sorted([*own, *guests], key=order.__getitem__)
