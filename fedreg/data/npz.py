"""Examples and their classes in NPZ files."""

import difflib
import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg.data.files import load_arrays
from fedreg.errors import InputError
from fedreg.protocol import Dataset, DataSpec, Examples

NAMES = ("x_train", "y_train", "client_train", "x_test", "y_test", "client_test")
MOST_CLASSES = 10_000


def read_npz(
    path: str | os.PathLike[str],
    test_path: str | os.PathLike[str] | None = None,
    *,
    needs_labels: bool = True,
) -> Dataset:
    """Read `x_train` and `y_train`, and any of `x_test`, `y_test`, `client_train`, `client_test`.

    The test rows come from `test_path` if it is given: its test arrays, or else its training ones.
    """
    path, test_path = Path(path), None if test_path is None else Path(test_path)
    notes: list[str] = []
    arrays = _known_arrays(path, notes)
    labelled = needs_labels or len(np.unique(arrays.get("y_train", ()))) > 1
    train = _examples(path, arrays, "train", labelled, notes)
    if not len(train):
        raise InputError(f"{path}: x_train has no rows.")
    test = None
    if test_path is not None:
        if _has(arrays, "test") and test_path != path:
            notes.append(f"The test rows in {path} are unused: those of {test_path} replace them.")
        other = _known_arrays(test_path, notes)
        split = "test" if _has(other, "test") else "train"
        test = _examples(test_path, other, split, labelled, notes)
    elif _has(arrays, "test"):
        test = _examples(path, arrays, "test", labelled, notes)
    if test is not None and len(test):
        _require_same_features(test_path or path, train.columns["x"], test.columns["x"])
    x = train.columns["x"]
    if x.dtype == np.uint8 and (x.ndim < 3 or x.max() < 128):
        notes.append(
            f"Warning: x_train is uint8, so it is divided by 255 (its largest value is {x.max()}). "
            "If these are not pixels, save them as floats."
        )
    if not labelled:
        return Dataset(DataSpec(x.shape[1:]), train, test, tuple(notes))
    return _numbered(path, train, test, notes)


def _has(arrays: dict[str, NDArray[Any]], split: str) -> bool:
    return any(name.endswith(split) for name in arrays)


def _known_arrays(path: Path, notes: list[str]) -> dict[str, NDArray[Any]]:
    arrays = load_arrays(path)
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
    path: Path, arrays: dict[str, NDArray[Any]], split: str, labelled: bool, notes: list[str]
) -> Examples:
    x, y, client = (f"{column}_{split}" for column in ("x", "y", "client"))
    for name in (x, y) if labelled else (x,):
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
    if labelled:
        labels = arrays[y]
        if labels.ndim == 2 and labels.shape[1] > 1 and _is_one_hot(labels):
            notes.append(f"{y} is one-hot; each row's label is the position of its 1.")
            labels = labels.argmax(axis=1)
        columns["y"] = _column(f"{path}: {y}", labels)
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


def _column(where: str, values: NDArray[Any]) -> NDArray[Any]:
    """Return labels or ids as int64 or text."""
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim != 1:
        raise InputError(f"{where} must hold one value a row, but its shape is {values.shape}.")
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
        raise InputError(f"{where}[{row}] is {values[row]}, but whole numbers or text are needed.")
    return whole


def _require_same_features(path: Path, train: NDArray[Any], test: NDArray[Any]) -> None:
    if train.shape[1:] != test.shape[1:]:
        raise InputError(
            f"{path}: a test row has the shape {test.shape[1:]}, a training row {train.shape[1:]}."
        )
    if train.dtype != test.dtype:
        raise InputError(
            f"{path}: only one of the training and test features is uint8, which is divided by "
            "255, so their scales would differ. Save both with one type."
        )


def _numbered(path: Path, train: Examples, test: Examples | None, notes: list[str]) -> Dataset:
    """Give the labels the numbers 0 to classes - 1."""
    splits = [split.columns["y"] for split in (train, test) if split is not None and len(split)]
    if len({labels.dtype.kind for labels in splits}) > 1:
        raise InputError(f"{path}: one of the training and test labels is text, the other numbers.")
    names = np.unique(np.concatenate(splits))
    if not 2 <= len(names) <= MOST_CLASSES:
        raise InputError(
            f"{path}: the labels take {len(names):,} different values, but classification needs "
            f"2 to {MOST_CLASSES:,}."
        )
    if len(unseen := np.setdiff1d(names, splits[0])):
        notes.append(f"Warning: test labels that no training row has: {_some(unseen)}.")
    if names.dtype.kind == "i" and names[0] >= 0 and names[-1] < MOST_CLASSES:
        names = np.arange(names[-1] + 1)
    else:
        notes.append(f"The labels are numbered in sorted order: {_some(names)}.")

    def numbered(split: Examples) -> Examples:
        labels = np.searchsorted(names, split.columns["y"].astype(names.dtype)).astype(np.int32)
        return Examples({**split.columns, "y": labels}, split.clients)

    spec = DataSpec(train.columns["x"].shape[1:], len(names))
    return Dataset(spec, numbered(train), None if test is None else numbered(test), tuple(notes))


def _some(values: NDArray[Any]) -> str:
    return ", ".join(map(str, values[:8])) + (", ..." if len(values) > 8 else "")
