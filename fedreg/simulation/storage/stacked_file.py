"""A safetensors file whose largest arrays are written and read by rows, and never held whole."""

import functools
import hashlib
import itertools
import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from fedreg.protocol import ArraySpec

BLOCK_VALUES = 8 << 20


def write(
    path: Path,
    arrays: Mapping[str, NDArray[Any]],
    stacked: Mapping[str, ArraySpec],
    rows: Iterable[Sequence[NDArray[Any]]],
    metadata: Mapping[str, str],
) -> None:
    """Write some whole arrays, and some `stacked` ones. Each of `rows` has one row of all those.

    The metadata gets the digest that `read` gives, as `sha256`.
    """
    specs = {name: ArraySpec(each.shape, each.dtype) for name, each in arrays.items()} | {**stacked}
    entries, places, end = {}, {}, 0
    for name, spec in sorted(specs.items(), key=lambda item: (-item[1].dtype.itemsize, item[0])):
        places[name], end = end, end + spec.nbytes
        offsets = places[name], end
        entries[name] = {
            "dtype": _name_of(spec.dtype),
            "shape": spec.shape,
            "data_offsets": offsets,
        }

    def header(sha256: str) -> bytes:
        text = json.dumps({"__metadata__": {**metadata, "sha256": sha256}, **entries}).encode()
        text += b" " * (-len(text) % 8)
        return len(text).to_bytes(8, "little") + text

    by_row = (piece for row in rows for piece in zip(stacked, row, strict=True))
    with path.open("wb") as file:
        first = file.write(header("0" * 64))
        for name, piece in itertools.chain(arrays.items(), by_row):
            file.seek(first + places[name])
            places[name] += file.write(_bytes_of(np.asarray(piece, specs[name].dtype)))
        file.flush()
        file.seek(0)
        file.write(header(read(path, stacked.__contains__)[1]))


def read(path: Path, is_stacked: Callable[[str], bool]) -> tuple[dict[str, NDArray[Any]], str]:
    """Return the arrays that aren't stacked, and what `option_types.digest` gives for them all."""
    arrays, state = {}, hashlib.sha256()
    with safetensors.safe_open(path, "np") as file:
        for name in sorted(file.keys()):
            shape = tuple(file.get_slice(name).get_shape())
            if not is_stacked(name):
                arrays[name] = file.get_tensor(name)
            for place, block in enumerate([arrays[name]] if name in arrays else blocks(path, name)):
                if not place:
                    state.update(f"{name} {block.dtype.str} {shape}".encode())
                state.update(_bytes_of(block))
    return arrays, state.hexdigest()


def blocks(path: Path, name: str) -> Iterator[NDArray[Any]]:
    """Yield a stacked array in runs of rows."""
    first, rows = 0, 1
    while first < rows:
        # It is opened for each, since what has been read stays in memory while the file is open.
        with safetensors.safe_open(path, "np") as file:
            rows, *row = file.get_slice(name).get_shape()
            if rows * math.prod(row) <= BLOCK_VALUES:
                block = file.get_tensor(name)
            else:
                last = min(rows, first + max(1, BLOCK_VALUES // math.prod(row)))
                block = file.get_slice(name)[first:last]
        first += len(block)
        yield block


def _bytes_of(array: NDArray[Any]) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


@functools.cache
def _name_of(dtype: np.dtype[Any]) -> str:
    """Return the format's name for a type."""
    ((_, entry),) = safetensors.deserialize(safetensors.numpy.save({"": np.zeros(1, dtype)}))  # type: ignore[no-untyped-call]
    return str(entry["dtype"])
