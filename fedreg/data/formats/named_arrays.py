"""Examples in arrays with the names `x_train`, `y_train` and so on, from any format."""

import difflib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedreg.data.labels import labelled_dataset
from fedreg.errors import InputError
from fedreg.protocol import Dataset, Examples, TaskKind

NAMES = ("x_train", "y_train", "client_train", "x_test", "y_test", "client_test")


class Named(NamedTuple):
    """Arrays, and where they are from."""

    origin: str
    arrays: Mapping[str, NDArray[Any]]


def dataset_of_arrays(data: Named, test_data: Named | None, kind: TaskKind) -> Dataset:
    """The test rows are `test_data`'s if it is given: its test arrays, or else its others."""
    notes: list[str] = []
    path, arrays = data.origin, _known_arrays(data, notes)
    has_labels = kind != "generation" or len(np.unique(arrays.get("y_train", ()))) > 1
    labels = kind if has_labels else None
    train = _examples(path, arrays, "train", labels, notes)
    if not len(train):
        raise InputError(f"{path}: x_train has no rows.")
    test, test_path = None, (test_data or data).origin
    if test_data is not None:
        if _has(arrays, "test") and test_path != path:
            notes.append(f"The test rows in {path} are unused: those of {test_path} replace them.")
        other = _known_arrays(test_data, notes)
        test = _examples(
            test_path, other, "test" if _has(other, "test") else "train", labels, notes
        )
    elif _has(arrays, "test"):
        test = _examples(path, arrays, "test", labels, notes)
    if test is not None and len(test):
        _require_same_features(test_path, train.columns["x"], test.columns["x"])
    x = train.columns["x"]
    if x.dtype == np.uint8 and (x.ndim < 3 or x.max() < 128):
        notes.append(
            f"Warning: x_train is uint8, so it is divided by 255 (its largest value is {x.max()}). "
            "If these are not pixels, save them as floats."
        )
    return labelled_dataset(path, train, test, kind, notes)


def _has(arrays: dict[str, NDArray[Any]], split: str) -> bool:
    return any(name.endswith(split) for name in arrays)


def _known_arrays(data: Named, notes: list[str]) -> dict[str, NDArray[Any]]:
    path, arrays = data
    known = {name.lower(): array for name, array in arrays.items() if name.lower() in NAMES}
    others = [name for name in arrays if name.lower() not in NAMES]
    if len(known) + len(others) < len(arrays):
        raise InputError(f"{path} holds arrays whose names differ only in case: {sorted(arrays)}.")
    missing = [name for name in NAMES if name not in known]
    for name in (name for name in others if arrays[name].ndim):
        # Passing over a misspelt client_train or x_test would quietly change the experiment.
        reordered = "_".join(reversed(name.lower().split("_")))
        is_ids = name.lower().startswith("client") and "test" not in name.lower()
        of_clients = "client_train" if is_ids and "client_train" in missing else ""
        for spelling in (of_clients, name.lower(), reordered):
            if near := difflib.get_close_matches(spelling, missing, n=1, cutoff=0.75):
                raise InputError(f"{path} holds {name!r}. Did you mean {near[0]!r}? Rename it.")
    if not known:
        raise InputError(f"{path} needs x_train and y_train, but holds {sorted(arrays) or 'none'}.")
    if others:
        notes.append(f"Unused arrays in {path}: {', '.join(others)}.")
    return known


def _examples(
    path: str, arrays: dict[str, NDArray[Any]], split: str, kind: TaskKind | None, notes: list[str]
) -> Examples:
    x, y, client = (f"{column}_{split}" for column in ("x", "y", "client"))
    for name in (x, y) if kind else (x,):
        if name not in arrays:
            both = " With y_train, the test rows need labels too." if name == "y_test" else ""
            raise InputError(f"{path} has no {name}. It holds: {', '.join(sorted(arrays))}.{both}")
    for name in (x, y, client):
        if name in arrays and arrays[name].ndim == 0:
            raise InputError(f"{path}: {name} is a single value, not one row an example.")
        if name in arrays and len(arrays[name]) != len(arrays[x]):
            raise InputError(
                f"{path}: {x} has {len(arrays[x])} rows, but {name} has {len(arrays[name])}."
            )
    columns = {"x": _features(f"{path}: {x}", arrays[x])}
    if kind == "regression":
        targets = _features(f"{path}: {y}", arrays[y]).astype(np.float32)
        if targets.shape[1:] != (1,):
            raise InputError(f"{path}: {y} must hold one number a row, not {targets.shape[1:]}.")
        columns["y"] = targets[:, 0]
    elif kind:
        labels = arrays[y]
        if labels.ndim == 2 and labels.shape[1] > 1 and _is_one_hot(labels):
            notes.append(f"{y} is one-hot; each row's label is the position of its 1.")
            labels = labels.argmax(axis=1)
        columns["y"] = _column(f"{path}: {y}", labels, " To predict a number, use -t regression.")
    ids = _column(f"{path}: {client}", arrays[client]) if client in arrays else None
    return Examples(columns, ids)


def _is_one_hot(labels: NDArray[Any]) -> bool:
    if labels.dtype.kind not in "biuf":
        return False
    return bool(((labels == 0) | (labels == 1)).all() and (labels.sum(axis=1) == 1).all())


def _features(where: str, values: NDArray[Any]) -> NDArray[Any]:
    if values.dtype.kind not in "biuf":
        raise InputError(f"{where} must hold real numbers, not {values.dtype}.")
    if 0 in values.shape[1:]:
        raise InputError(f"{where} has no features: its shape is {values.shape}.")
    values = values[:, None] if values.ndim == 1 else values
    if values.dtype == np.uint8:
        return np.ascontiguousarray(values)
    with np.errstate(over="ignore"):
        features = np.ascontiguousarray(values, dtype=np.float32)
    if not (finite := np.isfinite(features)).all():
        place = tuple(int(i) for i in np.unravel_index(finite.argmin(), finite.shape))
        raise InputError(f"{where}{list(place)} is {values[place]}, not a finite float32 number.")
    return features


def _column(where: str, values: NDArray[Any], hint: str = "") -> NDArray[Any]:
    """Return labels or ids as int64 or text."""
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim != 1:
        raise InputError(f"{where} must hold one value a row, but its shape is {values.shape}.")
    if values.dtype.hasobject and {*map(type, values)} in ({str}, {bytes}, {int}):
        values = np.array(values.tolist())
    if values.dtype.kind == "S":
        return np.char.decode(values, "utf-8", "backslashreplace")
    if values.dtype.kind == "U":
        return values
    if values.dtype.kind not in "biuf":
        raise InputError(f"{where} must hold whole numbers or text, not {values.dtype}.")
    with np.errstate(invalid="ignore"):
        whole = values.astype(np.int64)
    if values.dtype.kind == "f" and (whole != values).any():
        row = int((whole != values).argmax())
        raise InputError(
            f"{where}[{row}] is {values[row]}, but whole numbers or text are needed.{hint}"
        )
    return whole


def _require_same_features(path: str, train: NDArray[Any], test: NDArray[Any]) -> None:
    if train.shape[1:] != test.shape[1:]:
        raise InputError(
            f"{path}: a test row has the shape {test.shape[1:]}, a training row {train.shape[1:]}."
        )
    if train.dtype != test.dtype:
        raise InputError(
            f"{path}: only one of the training and test features is uint8, which is divided by "
            "255, so their scales would differ. Save both with one type."
        )
