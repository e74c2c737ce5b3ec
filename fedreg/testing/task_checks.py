"""The checks of a task or a partition, which run on the task's own data."""

import numpy as np

from fedreg import tree
from fedreg.config.run_config import RunConfig
from fedreg.engine.blame import blame
from fedreg.registry.catalog import Catalog
from fedreg.simulation.loaded_task import LoadedTask, load_task
from fedreg.simulation.process import Process
from fedreg.simulation.setup.build import clients_of


def shapes(known: Catalog, config: RunConfig, device: str) -> str | None:
    task = _read(config)
    backend = known.find("backend", config.backend).load()(device, owns_process=False)
    process = Process(config, task, backend, 0)
    state, metrics = process.next(process.initialize())
    if metrics["dropped"]:
        return "Some of the first updates are not finite. Remove NaN from the data, and scale it."
    scores = process.evaluate(state)
    if task.dataset.test and (missing := [name for name in task.scores if name not in scores]):
        return (
            f"No run gives the score {missing[0]}. Have scores() name some of: {', '.join(scores)}."
        )
    return None


def determinism(known: Catalog, config: RunConfig, device: str) -> str | None:
    def arrays(task: LoadedTask) -> list[np.ndarray]:
        dataset = task.dataset
        train = clients_of(config, task.task, dataset, 0).train
        splits = [(e.columns, e.clients) for e in (dataset.train, dataset.test) if e]
        return tree.leaves([splits, train.rows, train.offsets])

    pairs = zip(arrays(_read(config)), arrays(_read(config)), strict=False)
    if all(one.tobytes() == other.tobytes() for one, other in pairs):
        return None
    return (
        "Two reads differ. Seed what read draws, as with np.random.default_rng(self.split_seed). "
        "A partition must draw from its rng."
    )


def _read(config: RunConfig) -> LoadedTask:
    with blame(config.labels["task"], "its constructor"):
        made = config.parts["task"].make()
    return load_task(made, config.labels["task"])


CHECKS = {"shapes": shapes, "determinism": determinism}
