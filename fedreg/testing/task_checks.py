"""The checks of a task or a partition, which run on the task's own data."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fedreg import tree
from fedreg.config.resolve import choose_task, resolve
from fedreg.engine.blame import blame
from fedreg.registry.catalog import Catalog
from fedreg.simulation.loaded_task import LoadedTask, load_task
from fedreg.simulation.process import Process
from fedreg.simulation.setup.build import clients_of
from fedreg.testing.targets import Target


class TaskCase:
    """A target that prepares the data, and so is checked on a real task."""

    def __init__(
        self, known: Catalog, target: Target, backend: str, settings: Mapping[str, Any], device: str
    ) -> None:
        self.known, self.backend, self.device, recipe = known, backend, device, target.recipe
        task = choose_task(known, target.of.entry.name if target.of.kind == "task" else recipe.task)
        settings = {**target.settings, **settings}
        self.config, self.used, _ = resolve(known, recipe, backend, task, settings, for_bench=True)

    def read(self) -> LoadedTask:
        """Read the task's data afresh."""
        with blame(self.config.labels["task"], "its constructor"):
            task = self.config.parts["task"].make()
        return load_task(task, self.config.labels["task"])


def shapes(case: TaskCase) -> str | None:
    task = case.read()
    backend = case.known.find("backend", case.backend).load()(case.device, owns_process=False)
    process = Process(case.config, task, backend, 0)
    state, metrics = process.next(process.initialize())
    if metrics["dropped"]:
        return "Some of the first updates are not finite. Remove NaN from the data, and scale it."
    scores = process.evaluate(state)
    if task.dataset.test and (missing := [name for name in task.scores if name not in scores]):
        return (
            f"No run gives the score {missing[0]}. Have scores() name some of: {', '.join(scores)}."
        )
    return None


def determinism(case: TaskCase) -> str | None:
    def arrays(task: LoadedTask) -> list[np.ndarray]:
        dataset = task.dataset
        train = clients_of(case.config, task.task, dataset, 0).train
        splits = [(e.columns, e.clients) for e in (dataset.train, dataset.test) if e]
        return tree.leaves([splits, train.rows, train.offsets])

    pairs = zip(arrays(case.read()), arrays(case.read()), strict=False)
    if all(one.tobytes() == other.tobytes() for one, other in pairs):
        return None
    return (
        "Two reads differ. Seed what read draws, as with np.random.default_rng(self.split_seed). "
        "A partition must draw from its rng."
    )


CHECKS = {"shapes": shapes, "determinism": determinism}
