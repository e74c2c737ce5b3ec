"""Giving examples the shape `input_shape`, and images their channels last."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg.data.encoding import Axes
from fedreg.errors import InputError, Question
from fedreg.protocol import Dataset, Examples

MOST_CHANNELS = 4
"""An axis that is no longer is taken for the channels', if the other end's is longer."""


_ANSWERS = {"the channels come first": "channels=first", "they come last": "channels=last"}


def shaped(dataset: Dataset, wanted: tuple[int, ...] | None, channels: str) -> Dataset:
    """Return the data set with examples of the shape `wanted`, whose channels may be first."""
    stored = dataset.spec.input_shape
    shape = _stored_shape(stored, wanted, channels) if wanted else stored
    if channels != "auto" and len(shape) != 3:
        raise InputError(
            f"channels={channels}, but an example has the shape {shape}, which is no image's with "
            "channels. If it is stored flat, set input_shape."
        )
    is_first = channels == "first" or (channels == "auto" and _leads_with_channels(shape))
    notes = []
    if is_first and channels == "auto":
        notes.append(
            f"Examples of the shape {shape} are read as images whose first axis is their channels. "
            "If it isn't, set channels=last."
        )
    elif channels == "auto" and len(stored) == 1 and _seems_planar(dataset.train, shape):
        raise Question("The images seem to be stored one channel after another.", _ANSWERS)
    elif (
        channels == "auto"
        and len(shape) == 3
        and shape[2] > MOST_CHANNELS
        and not shape[0] == shape[1] != shape[2]
    ):
        raise Question(f"An example has the shape {shape}. Which axis has its channels?", _ANSWERS)
    if shape == stored and not is_first:
        return dataset
    axes: Axes = {"stored": list(stored), "shape": list(shape), "is_first": is_first}
    dataset = _rearranged(dataset, axes)
    encoding = {**dataset.encoding, "axes": axes}
    return replace(dataset, notes=(*dataset.notes, *notes), encoding=encoding)


def arranged(x: NDArray[Any], axes: Axes) -> NDArray[Any]:
    """Return examples as a model takes them, from those that a file has."""
    x = x.reshape(len(x), *axes["shape"])
    return np.ascontiguousarray(np.moveaxis(x, 1, -1)) if axes["is_first"] else x


def as_stored(x: NDArray[Any], axes: Axes) -> NDArray[Any]:
    """The inverse of `arranged`."""
    return (np.moveaxis(x, -1, 1) if axes["is_first"] else x).reshape(len(x), *axes["stored"])


def _stored_shape(
    stored: tuple[int, ...], wanted: tuple[int, ...], channels: str
) -> tuple[int, ...]:
    """Return the shape of an example with its axes in the file's order."""
    if len(stored) == 3 and stored[:2] == wanted and 1 < stored[2] <= MOST_CHANNELS:
        return stored
    if math.prod(wanted) != math.prod(stored):
        raise InputError(f"input_shape is {wanted}, but an example has the shape {stored}.")
    is_first = channels == "first" or (channels == "auto" and _leads_with_channels(stored))
    if is_first and len(wanted) == 3 and wanted != stored and not _leads_with_channels(wanted):
        wanted = (wanted[2], *wanted[:2])
    long, other = ([size for size in each if size > 1] for each in (stored, wanted))
    if long != other and sorted(long) == sorted(other):
        raise InputError(
            f"input_shape would scramble examples of the shape {stored}, since it moves no axes. "
            "Leave it out. The option channels says where the channels are."
        )
    return wanted


def _leads_with_channels(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and shape[0] <= MOST_CHANNELS < shape[2]


def _seems_planar(examples: Examples, shape: tuple[int, ...]) -> bool:
    """Return whether flat images are much smoother when read as CIFAR stores them."""
    if len(shape) != 3 or not 1 < shape[2] <= MOST_CHANNELS < shape[0]:
        return False
    x = np.nan_to_num(examples.columns["x"][:200].astype(np.float32))
    last, first = x.reshape(-1, *shape), x.reshape(-1, shape[2], *shape[:2])
    return bool(1.25 * np.abs(np.diff(first, axis=2)).mean() < np.abs(np.diff(last, axis=1)).mean())


def _rearranged(dataset: Dataset, axes: Axes) -> Dataset:
    def of(rows: Examples) -> Examples:
        return replace(rows, columns={**rows.columns, "x": arranged(rows.columns["x"], axes)})

    train, places = of(dataset.train), dataset.standardize
    if places is not None:
        is_scaled = np.isin(np.arange(math.prod(dataset.spec.input_shape)), places)
        places = tuple(np.flatnonzero(arranged(is_scaled[None], axes)).tolist())
    spec = replace(dataset.spec, input_shape=train.columns["x"].shape[1:])
    test = of(dataset.test) if dataset.test else dataset.test
    return replace(dataset, spec=spec, train=train, test=test, standardize=places)
