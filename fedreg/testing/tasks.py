"""The checks of a task, which run on its own data."""

import numpy as np

from fedreg import tree
from fedreg.data.holdout import with_test_data
from fedreg.engine.checks import blame
from fedreg.protocol import Dataset
from fedreg.registry.catalog import Catalog
from fedreg.registry.setup import Setup
from fedreg.simulation.judge import judge_of, scorer_of
from fedreg.simulation.process import Process
from fedreg.simulation.start import clients_of


def shapes(known: Catalog, setup: Setup) -> str | None:
    task, dataset = setup.part("task"), _read(setup)
    with blame(setup.labels["task"], "read"):
        data, scorer = clients_of(setup, task, dataset, 0), scorer_of(task, dataset)
        wanted = task.scores(dataset)
    setup = setup.for_population(len(data.train))
    backend = known.find("backend", setup.backend).load()("auto", owns_process=False)
    process = Process(setup, backend, data, 0, judge_of(setup, len(data.train), scorer))
    state, metrics = process.next(process.initialize())
    if metrics["dropped"]:
        return "Some of the first updates are not finite. Remove NaN from the data, and scale it."
    scores = process.evaluate(state)
    if data.test is not None and (missing := [name for name in wanted if name not in scores]):
        return (
            f"No run gives the score {missing[0]}. Have scores() name some of: {', '.join(scores)}."
        )
    return None


def determinism(known: Catalog, setup: Setup) -> str | None:
    def arrays(dataset: Dataset) -> list[np.ndarray]:
        return tree.leaves([(e.columns, e.clients) for e in (dataset.train, dataset.test) if e])

    pairs = zip(arrays(_read(setup)), arrays(_read(setup)), strict=False)
    if all(one.tobytes() == other.tobytes() for one, other in pairs):
        return None
    return "Two reads differ. Seed what read draws, as with np.random.default_rng(self.split_seed)."


def _read(setup: Setup) -> Dataset:
    with blame(setup.labels["task"], "read"):
        task = setup.part("task")
        return with_test_data(task, task.read())


CHECKS = {"shapes": shapes, "determinism": determinism}
