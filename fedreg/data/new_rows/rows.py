"""What is known of the training rows, and new rows once they have been read."""

import typing
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, NotRequired, TypedDict

import numpy as np
from numpy.typing import NDArray

from fedreg.data.encoding import Encoding
from fedreg.data.labels import class_names_of
from fedreg.errors import InputError
from fedreg.printing import some
from fedreg.protocol import Dataset, DataSpec, TaskKind
from fedreg.results.files import FORMAT


class Inputs(TypedDict):
    """The content of inputs.json."""

    format: int
    kind: TaskKind
    spec: dict[str, Any]
    class_names: list[str]
    arrays: dict[str, tuple[list[int], str]]
    """For each column of a batch, one row's shape and its type."""
    range: tuple[float, float] | None
    """Of `x` in the training rows, once it is scaled, if it is floats."""
    clients: Literal["own", "replaced", "made"]
    """Whether they are the data's own, a partition in place of those, or a partition alone."""
    encoding: Encoding
    is_beside_personal: NotRequired[bool]
    """Its usual metrics were then taken as a personal run's are."""


def inputs_of(kind: TaskKind, dataset: Dataset) -> Inputs:
    """Describe a data set, as far as that doesn't depend on its clients."""
    columns = dataset.train.columns
    return {
        "format": FORMAT,
        "kind": kind,
        "spec": asdict(dataset.spec),
        "class_names": class_names_of(dataset),
        "arrays": {name: (list(each.shape[1:]), each.dtype.name) for name, each in columns.items()},
        "range": None,
        "clients": "made",
        "encoding": typing.cast(Encoding, dict(dataset.encoding)),
    }


def spec_in(inputs: Inputs) -> DataSpec:
    """Return what a model must know of the data."""
    return DataSpec(**{**inputs["spec"], "input_shape": tuple(inputs["spec"]["input_shape"])})


def as_trained(origin: str, labels: NDArray[Any], inputs: Inputs) -> NDArray[Any]:
    """Return the labels of further rows, as a run's own are numbered or shifted."""
    spec, names = spec_in(inputs), inputs["class_names"]
    if not spec.classes:
        return np.asarray(labels - spec.label_offset)
    numbers = {name: number for number, name in enumerate(names)}
    # A task's names have numbers that files may use. Those of a table's column have none.
    if not (inputs["encoding"].get("label") or any(map(str.isdigit, names))):
        numbers |= {str(number): number for number in range(len(names))}
    written, places = np.unique(labels.astype(str), return_inverse=True)
    if unknown := [each for each in written.tolist() if each not in numbers]:
        raise InputError(
            f"{origin} has the label {unknown[0]!r}, but the classes are {some(names)}."
        )
    return np.take(np.array([numbers[each] for each in written.tolist()], np.int32), places)


@dataclass
class Rows:
    """Rows in the form of a task's training rows, but not yet scaled."""

    origin: str
    columns: dict[str, NDArray[Any]]
    skipped: NDArray[Any]
    """Whether each row gets no prediction, since it lacks a value or names an unknown item."""
    clients: NDArray[Any] | None = None
    files: NDArray[Any] | None = None
    """Each row's file, if they are from a folder."""
    notes: list[str] = field(default_factory=list)
    known: Callable[[], Mapping[str, NDArray[Any]]] = dict
    """Reads any `labels`, as they are written, `subjects` and `splits`. A prediction needs none."""
    is_one_split: bool = False
    """Whether they are only the test split of a file that has others."""

    def __len__(self) -> int:
        return len(self.skipped)
