"""Telling a file's or a folder's format, and loading those formats that hold arrays."""

from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from fedreg.data.checked_open import files_in, load_arrays, reading
from fedreg.data.formats.idx import idx_files, read_idx_set
from fedreg.data.formats.leaf import read_leaf
from fedreg.data.formats.named_arrays import Named
from fedreg.data.formats.tff_sqlite import read_sqlite
from fedreg.data.labels import some
from fedreg.data.read_options import ReadOptions
from fedreg.errors import InputError
from fedreg.protocol import Examples
from fedreg.protocol.arrays_option import Arrays

Tabular: TypeAlias = list[Path | Arrays | Examples]
TABLES = (".csv", ".tsv", ".tab", ".parquet", ".pq")
SPLITS = ("train", "test")
_BY_SUFFIX = {
    ".npz": "NPZ",
    ".json": "LEAF JSON",
    **dict.fromkeys([".parquet", ".pq"], "Parquet"),
    **dict.fromkeys([".sqlite", ".lzma", ".xz"], "TFF SQLite"),
}
_BY_START = {b"PAR1": "Parquet", b"SQLite format 3": "TFF SQLite", b"\0\0\x08": "IDX"}


def format_of(data: Path | Arrays) -> str:
    """Name the format."""
    if isinstance(data, Arrays):
        is_named = any(name.lower().endswith(("_train", "_test")) for name in data.by_name)
        return "arrays" if is_named else "columns"
    if data.is_dir():
        folder = data / "train" if (data / "train").is_dir() else data
        if files_in(folder, *TABLES):
            return "a table for each client"
        if idx_files(data) or files_in(folder, ".json"):
            return "IDX" if idx_files(data) else "LEAF JSON"
        raise InputError(
            f"{data} is a folder without CSV, TSV, Parquet, JSON or IDX files of its own."
        )
    with reading(data, "a data"), data.open("rb") as file:
        start = file.read(16)
    by_start = (name for magic, name in _BY_START.items() if start.startswith(magic))
    other = "IDX" if data in idx_files(data.parent) or ".idx" in data.suffixes else "a text table"
    return next(by_start, _BY_SUFFIX.get(data.suffix.lower(), other))


def split_folders(data: Path) -> dict[str, Path]:
    """Return the subfolders `train` and `test`, or else the path itself as the training data."""
    folders = {split: data / split for split in SPLITS if (data / split).is_dir()}
    return folders if "train" in folders else {"train": data}


def load(data: Path | Arrays, options: ReadOptions, notes: list[str]) -> Named | Tabular:
    """Return named arrays, or else what to load tables from."""
    format, origin = format_of(data), str(data)
    if isinstance(data, Arrays):
        return Named(origin, data.by_name) if format == "arrays" else [data]
    if format in ("NPZ", "IDX"):
        return Named(origin, load_arrays(data) if format == "NPZ" else read_idx_set(data))
    if format == "TFF SQLite":
        return _features(origin, read_sqlite(data, options.subset, notes), options, notes)
    if format != "LEAF JSON":
        return [data]
    files = {k: files_in(v, ".json") if v.is_dir() else [v] for k, v in split_folders(data).items()}
    read = [read_leaf(each, split) for split, each in files.items() if each]
    return Named(origin, {name: array for each in read for name, array in each.items()})


def _features(
    origin: str, splits: list[Examples], options: ReadOptions, notes: list[str]
) -> Named | Tabular:
    """Return a database's one long feature as `x`, or else its single values as tables."""
    names = list(splits[0].columns)
    if list(splits[-1].columns) != names:
        raise InputError(f"{origin}: the training and test splits have different features.")
    dropped = options.listed("drop_columns", origin, names)
    long = [n for n in names if splits[0].columns[n].shape[1] != 1 and n not in dropped]
    if not long:
        return list(splits)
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
    for split, each, x in zip(SPLITS, splits, xs, strict=False):
        arrays[f"x_{split}"] = x.astype(np.uint8) if is_pixels else x
        arrays[f"client_{split}"] = each.clients
        arrays |= {f"y_{split}": each.columns[label]} if label else {}
    return Named(origin, arrays)
