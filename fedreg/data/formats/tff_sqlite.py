"""TensorFlow Federated's SQLite files, read without TensorFlow."""

import contextlib
import re
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg.data.cache import unpacked
from fedreg.data.checked_open import reading, require_size
from fedreg.data.formats.named_arrays import shards_of_arrays
from fedreg.data.read_options import ReadOptions
from fedreg.data.shards import TEST, TRAIN, Shard
from fedreg.errors import InputError, suggest
from fedreg.printing import some
from fedreg.protocol import Examples

BYTES, FLOATS, INTEGERS = 1, 2, 3
"""The fields of a `tf.train.Feature`."""


def shards_of_database(file: Shard, options: ReadOptions, notes: list[str]) -> list[Shard]:
    """Return a database's one long feature as `x`, or else its single values as `Examples`."""
    origin, splits = file.origin, read_sqlite(file.content, options.subset, notes)
    names = list(splits[0].columns)
    if list(splits[-1].columns) != names:
        raise InputError(f"{origin}: the training and test splits have different features.")
    dropped = options.listed("drop_columns", origin, names)
    long = [n for n in names if splits[0].columns[n].shape[1] != 1 and n not in dropped]
    if not long:
        return [Shard(origin, each, s) for s, each in zip((TRAIN, TEST), splits, strict=False)]
    label = options.label_of(origin, names)
    inputs = [name for name in long if name != label]
    if len(inputs) != 1:
        raise InputError(
            f"{origin} has the features {', '.join(names)}. Set label_column, and drop_columns so "
            "that one input remains."
        )
    unused = [name for name in names if name not in (label, inputs[0])]
    notes.append(
        f"Read from {origin}: the input ({inputs[0]}); the label ({label or 'none'})"
        + (f"; unused ({some(unused)})." if unused else ".")
    )
    xs = [each.columns[inputs[0]] for each in splits]
    is_pixels = all(x.dtype.kind == "i" and x.min() >= 0 and 127 < x.max() < 256 for x in xs)
    arrays: dict[str, Any] = {}
    for split, each, x in zip((TRAIN, TEST), splits, xs, strict=False):
        arrays[f"x_{split}"] = x.astype(np.uint8) if is_pixels else x
        arrays[f"client_{split}"] = each.clients
        arrays |= {f"y_{split}": each.columns[label]} if label else {}
    return shards_of_arrays(file, arrays, notes)


def read_sqlite(path: Path, subset: str | None, notes: list[str]) -> list[Examples]:
    """Return the training split, and the test split if there is one. Features are (rows, n)."""
    file = unpacked(path) if path.suffix.lower() in (".lzma", ".xz") else path
    with reading(path, "a TFF SQLite"):
        address = f"{file.resolve().as_uri()}?mode=ro"
        with contextlib.closing(sqlite3.connect(address, uri=True)) as database:
            query = "SELECT split_name, COUNT(*) FROM examples GROUP BY split_name"
            sizes = {str(name): size for name, size in database.execute(query)}
            chosen = _splits(path, sorted(sizes), subset)
            if len(chosen) < len(sizes):
                notes.append(f"Of the splits in {path}, used: {' and '.join(chosen)}.")
            return [_examples(path, database, name, sizes[name]) for name in chosen]


def _splits(path: Path, names: list[str], subset: str | None) -> list[str]:
    if not names:
        raise InputError(f"{path} has no examples.")
    if subset in names or (subset is None and len(names) == 1):
        return [subset or names[0]]
    pairs = {re.sub("_?train$", "", name): name for name in names if name.endswith("train")}
    if subset is None and len(pairs) != 1:
        raise InputError(
            f"{path} has the splits {', '.join(names)}. Set subset to one of: "
            f"{', '.join(pairs or names)}."
        )
    if subset is not None and subset not in pairs:
        raise InputError(f"{path} has no subset {subset!r}. {suggest(subset, pairs or names)}")
    train = pairs[subset or next(iter(pairs))]
    return [name for name in (train, f"{train.removesuffix('train')}test") if name in names]


def _examples(path: Path, database: sqlite3.Connection, split: str, size: int) -> Examples:
    query = "SELECT client_id, serialized_example_proto FROM examples WHERE split_name = ?"
    columns: dict[str, NDArray[Any]] = {}
    clients = []
    for row, (client, blob) in enumerate(database.execute(f"{query} ORDER BY rowid", [split])):
        try:
            if not isinstance(blob, bytes):
                raise ValueError("it is no blob")
            features = parse_example(blob)
            if not features:
                raise ValueError("it has no features")
            if not row:
                require_size(path, size * sum(each.nbytes for each in features.values()))
                columns = {k: np.empty((size, len(v)), v.dtype) for k, v in features.items()}
            if odd := features.keys() ^ columns.keys():
                raise ValueError(f"only some examples have the feature {min(odd)!r}")
            for name, values in features.items():
                if (values.dtype, len(values)) != (columns[name].dtype, columns[name].shape[1]):
                    raise ValueError(f"its {name!r} has another type or length than the first's")
                columns[name][row] = values
        except ValueError as error:
            raise InputError(
                f"{path}, split {split}, example {row + 1}, of the client {client!r}: {error}."
            ) from error
        clients.append(str(client))
    return Examples(dict(sorted(columns.items())), np.array(clients))


def parse_example(blob: bytes) -> dict[str, NDArray[Any]]:
    """Return a `tf.train.Example`'s features as float32, int64 or bytes, or raise `ValueError`."""
    example = {}
    for features in _values(blob):
        for entry in _values(features):
            fields = dict(_fields(entry))
            kind, values = next(_fields(fields.get(2, b"")), (FLOATS, b""))
            example[fields.get(1, b"").decode()] = _array(kind, _values(values))
    return example


def _array(kind: int, values: list[bytes]) -> NDArray[Any]:
    if kind == BYTES:
        return np.array(values, object)
    # Packed or one by one, numbers have the same bytes.
    if kind == FLOATS:
        return np.frombuffer(b"".join(values), "<f4")
    if kind != INTEGERS:
        raise ValueError(f"a feature has the unknown kind {kind}")
    octets = np.frombuffer(b"".join(values), np.uint8)
    if not len(octets) or octets.max() < 128:
        return octets.astype(np.int64)
    if octets[-1] >= 128:
        raise ValueError("a number is cut short")
    starts = np.flatnonzero(np.concatenate([[True], octets[:-1] < 128]))
    places = np.arange(len(octets)) - np.repeat(starts, np.diff(starts, append=len(octets)))
    digits = (octets & 127).astype(np.uint64) << (7 * places).astype(np.uint64)
    return np.asarray(np.add.reduceat(digits, starts)).view(np.int64)


def _values(message: bytes) -> list[bytes]:
    return [value for number, value in _fields(message) if number == 1]


def _fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield each field's number and bytes."""
    at = 0
    while at < len(message):
        tag, at = _varint(message, at)
        if tag & 7 == 2:
            size, at = _varint(message, at)
        elif tag & 7 == 0:
            size = _varint(message, at)[1] - at
        elif tag & 7 in (1, 5):
            size = 8 if tag & 7 == 1 else 4
        else:
            raise ValueError("a field has an unknown type")
        if at + size > len(message):
            raise ValueError("a field is cut short")
        yield tag >> 3, message[at : at + size]
        at += size


def _varint(message: bytes, at: int) -> tuple[int, int]:
    value = 0
    for place, octet in enumerate(message[at : at + 10]):
        value |= (octet & 127) << 7 * place
        if octet < 128:
            return value, at + place + 1
    raise ValueError("a number is cut short")
