"""Checking the data that any task returns, since a framework may train on bad data in silence."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg.protocol import Dataset, DataSpec, Examples


def checked(dataset: Dataset) -> Dataset:
    """Return `dataset` with 32-bit columns, or raise `ValueError` if it contradicts its spec."""
    train = _checked("training", dataset.train, dataset.spec)
    test = None if dataset.test is None else _checked("test", dataset.test, dataset.spec)
    if test is not None and test.columns.keys() != train.columns.keys():
        raise ValueError("the training and test data must have the same columns")
    return replace(dataset, train=train, test=test)


def _checked(which: str, examples: Examples, spec: DataSpec) -> Examples:
    columns = {name: _narrowed(np.asarray(column)) for name, column in examples.columns.items()}
    lengths = {name: len(column) for name, column in columns.items()}
    beside = {"clients": examples.clients, "groups": examples.groups, "times": examples.times}
    beside = {name: np.asarray(each) for name, each in beside.items() if each is not None}
    lengths |= {name: len(each) for name, each in beside.items() if each is not None}
    if len(set(lengths.values())) != 1:
        raise ValueError(f"the {which} data's columns must have one length, not {lengths}")
    if len(examples) and "x" in columns and columns["x"].shape[1:] != tuple(spec.input_shape):
        shape = columns["x"].shape[1:]
        raise ValueError(f"a {which} row's x has the shape {shape}, not {spec.input_shape}")
    if spec.has_token_labels and len(examples):
        _require_token_labels(which, columns)
    for name, count in (("y", spec.classes), ("item", spec.items), ("x", spec.vocab_size)):
        column, least = columns.get(name, np.zeros(0)), -(name == "y" and spec.has_token_labels)
        is_numbered = count and column.size
        if is_numbered and (
            column.dtype.kind not in "iu" or column.min() < least or column.max() >= count
        ):
            raise ValueError(
                f"the {which} data's {name} must be whole numbers from {least} to {count - 1}"
            )
        if is_numbered:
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
