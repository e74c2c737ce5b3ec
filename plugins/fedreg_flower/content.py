"""What a strategy and a client tell each other, in one form for both of Flower's interfaces."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, MetricRecord, RecordDict
from flwr.common import ndarrays_to_parameters, parameters_to_ndarrays

from fedreg.protocol import Memo, Tensors

ARRAYS, CONFIG, METRICS, EXAMPLES = "arrays", "config", "metrics", "num-examples"
"""Flower's usual keys."""


class Content(NamedTuple):
    """A message's."""

    weights: Tensors
    """By the model's names, and in its order."""
    more: Tensors
    """Any further arrays that are in one record or list with the weights."""
    records: Mapping[str, Any]
    """All the other records."""
    key: str = ARRAYS
    """That of the record with the weights."""

    @classmethod
    def of_records(cls, records: Mapping[str, Any], names: Sequence[str]) -> "Content":
        """Read a `RecordDict`, for a model whose weights have these `names`."""
        keys = [key for key, record in records.items() if isinstance(record, ArrayRecord)]
        if not keys:
            raise ValueError("a message has no ArrayRecord")
        key = max(keys, key=lambda key: (set(names) <= records[key].keys(), key == ARRAYS))
        others = {other: record for other, record in records.items() if other != key}
        arrays = {name: array.numpy() for name, array in records[key].items()}
        if list(arrays) == list(map(str, range(len(arrays)))):  # It was made from a list.
            return cls(*_named(list(arrays.values()), names), others, key)
        if lacked := [name for name in names if name not in arrays]:
            raise ValueError(f"the weights lack {lacked[0]!r}. They are {', '.join(arrays)}")
        return cls({name: arrays.pop(name) for name in names}, arrays, others, key)

    @classmethod
    def of_parameters(cls, parameters: Any, names: Sequence[str], **records: Any) -> "Content":
        """Read the older interface's list of arrays."""
        return cls(*_named(parameters_to_ndarrays(parameters), names), records)

    def as_records(self) -> Any:
        """Return a `RecordDict`."""
        arrays = {
            name: Array(np.asarray(each)) for name, each in (self.weights | self.more).items()
        }
        return RecordDict({self.key: ArrayRecord(arrays), **self.records})

    def as_parameters(self) -> Any:
        """Return the older interface's list of arrays."""
        return ndarrays_to_parameters(list(map(np.asarray, (self.weights | self.more).values())))

    def settings(self) -> dict[str, Any]:
        """Return all the entries of its configurations and metrics."""
        flat = (r for r in self.records.values() if isinstance(r, ConfigRecord | MetricRecord))
        return {name: value for record in flat for name, value in record.items()}

    def as_memo(self, *beside: Any) -> Memo:
        """Return it with its size beside the weights. A single number or text counts as nothing."""
        records = (each for each in self.records.values() if isinstance(each, ArrayRecord))
        arrays = [*self.more.values(), *(a.numpy() for each in records for a in each.values())]
        lists = (each for each in self.settings().values() if isinstance(each, bytes | list))
        size = sum(len(each) if isinstance(each, bytes) else 4 * len(each) for each in lists)
        return Memo((self, *beside), size + sum(each.nbytes for each in arrays))


def _named(arrays: Sequence[Any], names: Sequence[str]) -> tuple[Tensors, Tensors]:
    if len(arrays) < len(names):
        raise ValueError(f"there are {len(arrays)} arrays, but the model has {len(names)}")
    more = {str(place): arrays[place] for place in range(len(names), len(arrays))}
    return dict(zip(names, arrays, strict=False)), more
