"""A serialized `tf.train.Example`, read without TensorFlow."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

BYTES, FLOATS, INTEGERS = 1, 2, 3
"""The fields of a `Feature`."""


def parse_example(blob: bytes) -> dict[str, NDArray[Any]]:
    """Return each feature's values: float32, int64, or bytes. Raise `ValueError` if it's none."""
    found = {}
    for features in _values(blob):
        for entry in _values(features):
            fields = dict(_fields(entry))
            kind, values = next(_fields(fields.get(2, b"")), (FLOATS, b""))
            found[fields.get(1, b"").decode()] = _array(kind, _values(values))
    return found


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
