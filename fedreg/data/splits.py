"""Holding out test data, where a task has none."""

import zlib
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg.data.partitions import random_ranks
from fedreg.data.scaling import standardized
from fedreg.data.validation import checked, share_in_training
from fedreg.errors import InputError
from fedreg.protocol import Dataset, Examples, Task
from fedreg.protocol.options import options_of
from fedreg.streams import Purpose, Streams

FAR = 10_000
"""Labels whose mean is over so many standard deviations from 0 are shifted."""
_FEATURE_SCALE = "the features' means and standard deviations (set scaling=client or scaling=none)"
_HELD_CLIENTS = "which clients are held out (give test data, or set holdout=rows)"
_LABEL_SCALE = "the label's mean and standard deviation (set scaling=none)"


def with_test_data(task: Task, dataset: Dataset) -> Dataset:
    """Return `dataset` with the rows to score on as its test data, held out as the task says."""
    dataset, notes = checked(_near_zero(dataset)), []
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
    spec, labels, pooled = dataset.spec, dataset.train.columns.get("y"), list(dataset.pooled)
    if labels is not None and labels.dtype.kind == "f" and labels.size:
        mean, scale = labels.mean(dtype=np.float64), labels.std(dtype=np.float64)
        if dataset.scaling == "pooled":
            spec = replace(spec, label_mean=float(mean), label_scale=float(scale) or 1.0)
            pooled += [_LABEL_SCALE] if task.kind == "regression" else []
        else:
            spec = replace(spec, baseline=float(mean))
            if max(abs(mean), scale) > 10:
                notes.append(
                    f"Warning: with scaling={dataset.scaling} the labels are not scaled, and they "
                    f"are about {max(abs(mean), scale):.3g} in size. Give them in units that make "
                    "them about 1, or lower client_lr."
                )
    if "x" in dataset.train.columns:
        spec = replace(spec, is_scaled=bool(dataset.train.columns["x"].dtype == np.uint8))
    if dataset.scaling == "pooled":
        pooled[:0] = [_FEATURE_SCALE] if dataset.standardize else []
        dataset = standardized(dataset, in_place=dataset.train is not read)  # Then it is a copy.
    return replace(dataset, spec=spec, notes=(*dataset.notes, *notes), pooled=tuple(pooled))


def _near_zero(dataset: Dataset) -> Dataset:
    """float32 would blur labels that are close together and far from 0, such as times."""
    labels = np.asarray(dataset.train.columns.get("y", ()))
    if labels.dtype != np.float64 or not labels.size or dataset.scaling != "pooled":
        return dataset
    offset = float(np.round(labels.mean()))
    if "x" not in dataset.train.columns or not abs(offset) > FAR * labels.std() > 0:
        return dataset

    def shifted(rows: Examples) -> Examples:
        return replace(rows, columns={**rows.columns, "y": np.asarray(rows.columns["y"]) - offset})

    note = f"The labels are counted from {offset:.17g}, to keep their precision."
    return replace(
        dataset,
        train=shifted(dataset.train),
        test=None if dataset.test is None else shifted(dataset.test),
        spec=replace(dataset.spec, label_offset=offset),
        notes=(*dataset.notes, note),
    )


def _hold_out(task: Task, dataset: Dataset, purpose: str, stream: int) -> Dataset:
    train, rng = dataset.train, Streams(task.split_seed).at(Purpose.HOLDOUT, stream)
    ids, owners, pooled = None, np.zeros(len(train), np.int64), dataset.pooled
    if train.clients is not None:
        ids, owners = np.unique(train.clients, return_inverse=True)
    sizes = np.bincount(owners)
    if task.holdout != "clients":
        if ids is None or dataset.scaling == "pooled":
            ranks = random_ranks(owners, rng)
        else:
            ranks = _own_ranks(ids, owners, Streams(task.split_seed), stream)
        held = ranks < _fifth(sizes)[owners]
        what = "the rows" if train.clients is None else "each client's rows"
    elif train.clients is None:
        raise InputError("holdout=clients needs data that names each row's client.")
    else:
        held = (rng.permutation(len(sizes)) < _fifth(len(sizes)))[owners]
        what = "the clients"
        if dataset.scaling != "pooled" and _HELD_CLIENTS not in pooled:
            pooled = (*pooled, _HELD_CLIENTS)
    count = f"{held.sum():,} rows, split_seed={task.split_seed}"
    note = f"Held out for {purpose}: a fifth of {what} ({count})."
    if (
        task.holdout != "clients"
        and train.clients is not None
        and (small := (_fifth(sizes) == 0).sum())
    ):
        note += f" {small:,} of the {len(sizes):,} clients are too small to give any."
    dataset = replace(dataset, notes=(*dataset.notes, note), pooled=pooled)
    return replace(dataset, train=train.take(~held), test=train.take(held))


def _own_ranks(ids: NDArray[Any], owners: NDArray[Any], streams: Streams, stream: int) -> Any:
    """Number each client's rows in an order that follows from its id, whoever else there is."""
    orders = [
        streams.at(Purpose.OWN_HOLDOUT, stream, zlib.crc32(ascii(id).encode())).permutation(size)
        for id, size in zip(ids.tolist(), np.bincount(owners), strict=True)
    ]
    ranks = np.empty(len(owners), np.int64)
    ranks[np.argsort(owners, kind="stable")] = np.concatenate(orders)
    return ranks


def _fifth(count: Any) -> Any:
    return (count + 2) // 5  # To the nearest whole number, which is never all of them.
