"""Finding the rows that have the same inputs, and whether chance explains them."""

import math
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg.data.encoding import width_of
from fedreg.protocol import Dataset, Examples

BLOCK_VALUES, SAMPLE_ROWS = 1 << 18, 5000
BY_CHANCE = 0.01
"""A table has few possible rows if chance alone would give so large a share of them a copy."""


def hashes(examples: Examples) -> NDArray[Any]:
    """Return a 64-bit hash of each row's inputs. Without `x`, as in ratings, the client is one."""
    found, rng = np.zeros(len(examples), np.uint64), np.random.default_rng(0)
    inputs = [column for name, column in sorted(examples.columns.items()) if name != "y"]
    if "x" not in examples.columns and examples.clients is not None:
        ids, owners = np.unique(examples.clients.astype(str), return_inverse=True)
        inputs.append(
            np.array([zlib.crc32(ascii(id).encode()) for id in ids.tolist()], np.uint32)[owners]
        )
    for column in inputs if len(examples) else ():
        flat = column.reshape(len(column), -1)
        factors = 2 * rng.integers(2**63, size=flat.shape[1], dtype=np.uint64) + 1
        step = max(1, BLOCK_VALUES // max(1, flat.shape[1]))
        for start in range(0, len(flat), step):
            block = flat[start : start + step]
            if block.dtype.kind == "f":
                block = (block.astype(np.float32) + np.float32(0)).view(np.uint32)  # -0 is 0.
                block ^= block >> 16  # The low bits of a round number are all 0.
            found[start : start + step] += block.astype(np.uint64) @ factors
    return found


def has_equal_rows(dataset: Dataset) -> bool:
    """Return whether any two rows, for training or for testing, have the same inputs."""
    ordered = np.concatenate([hashes(each) for each in (dataset.train, dataset.test) if each])
    ordered.sort()
    return bool((ordered[1:] == ordered[:-1]).any())


def are_by_chance(dataset: Dataset) -> bool:
    """Return whether so few rows are possible that equal ones needn't be copies."""
    if (x := dataset.train.columns.get("x")) is None:
        return False
    every = math.ceil((len(x) + len(dataset.test or ())) / SAMPLE_ROWS)
    sample = np.concatenate([e.columns["x"][::every] for e in (dataset.train, dataset.test) if e])
    # The chance that two rows agree, if the columns had nothing to do with each other.
    expected, pairs = float(len(x)), max(1, len(sample) * (len(sample) - 1))
    for values in _columns(dataset, sample.reshape(len(sample), -1)):
        counts = np.unique(values, return_counts=True)[1]
        if (expected := expected * (counts * (counts - 1)).sum() / pairs) < BY_CHANCE:
            return False
    return True


def _columns(dataset: Dataset, flat: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """Yield the values of each of a table's columns. A category's features count as one."""
    start = 0
    for column in dataset.encoding.get("columns", ()):
        own = flat[:, start : (start := start + width_of(column))]
        yield from own.T if "offsets" in column or not own.size else [own.argmax(axis=1)]
    yield from flat[:, start:].T
