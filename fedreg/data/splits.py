"""Holding out test data, where a task has none."""

from dataclasses import replace
from typing import Any

import numpy as np

from fedreg.data.partitions import random_ranks
from fedreg.data.scaling import standardized
from fedreg.data.validation import checked, share_in_training
from fedreg.errors import InputError
from fedreg.protocol import Dataset, Task
from fedreg.protocol.options import options_of
from fedreg.streams import Purpose, Streams


def with_test_data(task: Task, dataset: Dataset) -> Dataset:
    """Return `dataset` with the rows to score on as its test data, held out as the task says."""
    dataset, notes = checked(dataset), []
    read = dataset.train
    if dataset.test is None and task.holdout != "none":
        dataset = _hold_out(task, dataset, "testing", 0)
    elif dataset.test is not None and task.score_on == "test":
        if task.holdout != options_of(type(task))["holdout"].default or task.split_seed:
            notes.append("Warning: holdout and split_seed are unused, since test data is given.")
        if (share := share_in_training(dataset)) > 0.5:
            notes.append(
                f"Warning: about {share:.0%} of the test rows are training rows too, so scores "
                "may be optimistic."
            )
    if task.score_on == "validation":
        dataset = _hold_out(task, dataset, "validation, from the training part", 1)
    spec, labels = dataset.spec, dataset.train.columns.get("y")
    if labels is not None and labels.dtype.kind == "f" and labels.size:
        mean, scale = labels.mean(dtype=np.float64), labels.std(dtype=np.float64)
        spec = replace(spec, label_mean=float(mean), label_scale=float(scale) or 1.0)
    if "x" in dataset.train.columns:
        spec = replace(spec, is_scaled=bool(dataset.train.columns["x"].dtype == np.uint8))
    dataset = standardized(dataset, in_place=dataset.train is not read)  # Then it is a copy.
    return replace(dataset, spec=spec, notes=(*dataset.notes, *notes))


def _hold_out(task: Task, dataset: Dataset, purpose: str, stream: int) -> Dataset:
    train, rng = dataset.train, Streams(task.split_seed).at(Purpose.HOLDOUT, stream)
    owners = np.zeros(len(train), np.int64)
    if train.clients is not None:
        owners = np.unique(train.clients, return_inverse=True)[1]
    sizes = np.bincount(owners)
    if task.holdout != "clients":
        held = random_ranks(owners, rng) < _fifth(sizes)[owners]
        what = "the rows" if train.clients is None else "each client's rows"
    elif train.clients is None:
        raise InputError("holdout=clients needs data that names each row's client.")
    else:
        held = (rng.permutation(len(sizes)) < _fifth(len(sizes)))[owners]
        what = "the clients"
    count = f"{held.sum():,} rows, split_seed={task.split_seed}"
    note = f"Held out for {purpose}: a fifth of {what} ({count})."
    if (
        task.holdout != "clients"
        and train.clients is not None
        and (small := (_fifth(sizes) == 0).sum())
    ):
        note += f" {small:,} of the {len(sizes):,} clients are too small to give any."
    return replace(
        dataset, train=train.take(~held), test=train.take(held), notes=(*dataset.notes, note)
    )


def _fifth(count: Any) -> Any:
    return (count + 2) // 5  # To the nearest whole number, which is never all of them.
