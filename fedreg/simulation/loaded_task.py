"""A task whose data has been read, with the rows to score on set apart."""

import copy
import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from fedreg.config.run_config import PartConfig
from fedreg.data.read_options import ReadOptions
from fedreg.data.splits import with_test_data
from fedreg.engine.blame import blame
from fedreg.protocol import Dataset, SampleScorer, Task
from fedreg.registry.code_hashes import foreign_classes


@dataclass(frozen=True)
class LoadedTask:
    """One task with its data."""

    task: Task
    label: str
    """The words that name the task in an error."""
    dataset: Dataset
    scores: Sequence[str]
    better: str | None
    """Which way the main score improves, if that is known."""
    has_pooled_classes: bool
    """Whether the training rows had a say in which classes there are."""

    def scored_by(self, metric: PartConfig | None) -> "LoadedTask":
        """Return it with the run's choice of the main score. The task's own then stands beside."""
        if metric is None:
            return self
        scores = list(dict.fromkeys([metric.name, *self.scores]))[:2]
        return replace(self, scores=scores, better=metric.declaration.better)

    @functools.cached_property
    def scorer(self) -> SampleScorer | None:
        """The task's scorer, if it has samples to score and test data to score them by."""
        if self.task.kind != "generation" or not self.dataset.test:
            return None
        with blame(self.label, "scorer"):
            return self.task.scorer(self.dataset)

    @property
    def directions(self) -> dict[str, str]:
        """The metrics to give the worst clients' figure of, and which way each improves."""
        return {self.scores[0]: self.better} if self.better else {}


def unpooled(task: Task, how: bool | str) -> Task:
    """Return a task as a private run takes it. The copy is kept, with whatever it has read."""
    if task.unpooled is not None or not how:
        return task
    if (key := f"_unpooled_{how}") not in vars(task):
        twin = copy.copy(task)
        vars(twin)["unpooled"] = how
        vars(twin).pop("dataset", None)
        vars(task)[key] = twin
    found: Task = vars(task)[key]
    return found


def load_task(task: Task, label: str, *, keep: bool = False) -> LoadedTask:
    """Read a task. With `keep`, it keeps what it read, for the next time."""
    with blame(label, "read"):
        dataset = task.dataset if keep else task.read()
        if _has_own_reader(task):  # It may have changed the rows since fedreg's reader made them.
            dataset = replace(dataset, encoding={})
        has_pooled_classes = _has_pooled_classes(task, dataset)
        dataset = with_test_data(task, dataset)
        scores = task.scores(dataset)
        better = task.better.get(scores[0]) if scores else None
        return LoadedTask(task, label, dataset, scores, better, has_pooled_classes)


def _has_own_reader(task: Task) -> bool:
    foreign = foreign_classes(type(task))
    return any(name.startswith("read") for each in foreign for name in vars(each))


def _has_pooled_classes(task: Task, read: Dataset) -> bool:
    """Only fedreg's readers are known to find the classes in the rows."""
    if task.is_public or not isinstance(task, ReadOptions) or "y" not in read.train.columns:
        return False
    return bool(read.class_names) and not (task.unpooled or task.class_names)
