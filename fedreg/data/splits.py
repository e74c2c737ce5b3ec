"""From a task's data as it was read to the checked and scaled rows that a run trains on."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg.data.holdout import with_rows_to_score
from fedreg.data.scaling import standardized
from fedreg.data.server_rows import (
    apart_from_test_rows,
    has_clients_rows,
    with_server_file,
    with_server_rows,
)
from fedreg.notes import warning
from fedreg.protocol import Dataset, DataSpec, Examples, Task
from fedreg.protocol.options import options_of

FAR = 10_000
"""Labels whose mean is over so many standard deviations from 0 are shifted."""
_FEATURE_SCALE = (
    "the features' means and standard deviations (set scaling=public or scaling=client)"
)
_SERVER_COPIES = "the server's copies of training rows (take them out of server_data)"
_LABEL_SCALE = "the label's mean and standard deviation (set scaling=none)"


def with_test_data(task: Task, dataset: Dataset) -> Dataset:
    """Return `dataset` with the rows to score on as its test data, held out as the task says."""
    dataset = with_server_file(task, dataset)
    is_open = getattr(task, "scaling", "auto") == "auto" and dataset.scaling == "pooled"
    has_scale = dataset.standardize or task.kind == "regression" or not task.is_public
    if task.unpooled and is_open and has_scale:
        is_by_client = dataset.standardize and task.kind != "generation"
        alone: Any = "public" if task.unpooled == "rows" else "client"
        dataset = replace(dataset, scaling=alone if is_by_client else "none")
    dataset, notes = checked(_near_zero(dataset)), []
    read, is_given = dataset.train, dataset.test is not None and task.score_on == "test"
    if is_given and (task.holdout != options_of(type(task))["holdout"].default or task.split_seed):
        notes.append("holdout and split_seed are unused, since test data is given.")
    dataset = with_rows_to_score(
        task, dataset, lambda d: apart_from_test_rows(task, with_server_rows(task, d))
    )
    if task.score_on == "validation":
        dataset = apart_from_test_rows(task, dataset)
    spec, labels, pooled = dataset.spec, dataset.train.columns.get("y"), list(dataset.pooled)
    pooled += [_SERVER_COPIES] if has_clients_rows(task, dataset) else []
    if labels is not None and labels.dtype.kind == "f" and labels.size:
        mean, scale = labels.mean(dtype=np.float64), labels.std(dtype=np.float64)
        if dataset.scaling == "pooled":
            spec = replace(spec, label_mean=float(mean), label_scale=float(scale) or 1.0)
            pooled += [_LABEL_SCALE] if task.kind == "regression" else []
        else:
            spec = replace(spec, baseline=float(mean))
            if max(abs(mean), scale) > 10:
                notes.append(
                    warning(
                        f"with scaling={dataset.scaling} the labels are not scaled, and they "
                        f"are about {max(abs(mean), scale):.3g} in size. Give them in units that "
                        "make them about 1, or lower client_lr."
                    )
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

    def shifted(rows: Any) -> Any:
        if rows is None or "y" not in rows.columns:
            return rows
        return replace(rows, columns={**rows.columns, "y": np.asarray(rows.columns["y"]) - offset})

    note = f"The labels are counted from {offset:.17g}, to keep their precision."
    return replace(
        dataset,
        train=shifted(dataset.train),
        test=shifted(dataset.test),
        server=shifted(dataset.server),
        spec=replace(dataset.spec, label_offset=offset),
        notes=(*dataset.notes, note),
    )


def checked(dataset: Dataset) -> Dataset:
    """Return `dataset` with 32-bit columns, or raise `ValueError` if it contradicts its spec."""
    train = _checked("training", dataset.train, dataset.spec)
    test = None if dataset.test is None else _checked("test", dataset.test, dataset.spec)
    if test is not None and test.columns.keys() != train.columns.keys():
        raise ValueError("the training and test data must have the same columns")
    server = None if dataset.server is None else _checked("server's", dataset.server, dataset.spec)
    if server is not None and server.columns.keys() | {"y"} != train.columns.keys() | {"y"}:
        raise ValueError("the server's data must have the training data's columns, but for y")
    return replace(dataset, train=train, test=test, server=server)


def _checked(which: str, examples: Examples, spec: DataSpec) -> Examples:
    columns = {name: _narrowed(np.asarray(column)) for name, column in examples.columns.items()}
    fields = {"clients": examples.clients, "groups": examples.groups, "times": examples.times}
    fields["places"] = examples.places
    beside = {name: np.asarray(values) for name, values in fields.items() if values is not None}
    lengths = {name: len(values) for name, values in (columns | beside).items()}
    if len(set(lengths.values())) != 1:
        raise ValueError(f"the {which} data's columns must have one length, not {lengths}")
    if len(examples) and "x" in columns and columns["x"].shape[1:] != tuple(spec.input_shape):
        shape = columns["x"].shape[1:]
        raise ValueError(f"a {which} row's x has the shape {shape}, not {spec.input_shape}")
    if spec.has_token_labels and len(examples) and "y" in columns:
        _require_token_labels(which, columns)
    for name, count in (("y", spec.classes), ("item", spec.items), ("x", spec.vocab_size)):
        column, least = columns.get(name, np.zeros(0)), -(name == "y" and spec.has_token_labels)
        if not count or not column.size:
            continue
        if column.dtype.kind not in "iu" or column.min() < least or column.max() >= count:
            raise ValueError(
                f"the {which} data's {name} must be whole numbers from {least} to {count - 1}"
            )
        columns[name] = column.astype(np.int32, copy=False)
    return Examples(columns, **beside)


def _require_token_labels(which: str, columns: dict[str, NDArray[Any]]) -> None:
    x, y = columns["x"], columns["y"]
    if y.ndim != 2 or y.shape != x.shape:
        raise ValueError(f"the {which} data's x and y must both be (rows, tokens), not {y.shape}")
    if not (y >= 0).any(axis=1).all():
        raise ValueError(f"each row of the {which} data needs a token with a label")


def _narrowed(column: NDArray[Any]) -> NDArray[Any]:
    if column.dtype == np.float64:
        return column.astype(np.float32)
    if column.dtype == np.int64:
        if (column != (narrow := column.astype(np.int32))).any():
            raise ValueError("a column holds whole numbers that don't fit 32 bits")
        return narrow
    return column
