"""Examples in arrays with the names `x_train`, `y_train` and the like, from any format."""

import difflib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedreg.data import column_names
from fedreg.data.checked_open import require_size
from fedreg.data.labels import labelled_dataset
from fedreg.data.read_options import ReadOptions
from fedreg.data.shards import TEST, TRAIN, VALIDATION, Shard, parse_split
from fedreg.errors import InputError
from fedreg.protocol import Dataset, Examples, TaskKind

NAMES = ("x_train", "y_train", "client_train", "x_test", "y_test", "client_test")
_ROLES = {
    **dict.fromkeys(["x", "images", "image", "imgs", "features", "inputs", "data", ""], "x"),
    **dict.fromkeys(["y", "labels", "label", "targets", "target"], "y"),
    **dict.fromkeys(["client", "clients", "clientid", "clientids"], "client"),
}


class Named(NamedTuple):
    """An array, and the name that its file gives it."""

    name: str
    values: NDArray[Any]


def role_of(name: str) -> tuple[str | None, str | None]:
    """Return the split that an array's name gives, and whether it is `x`, `y` or `client`."""
    split, rest = parse_split(name)
    return split, _ROLES.get(column_names.key(rest))


def shards_of_arrays(
    file: Shard, arrays: Mapping[str, NDArray[Any]], notes: list[str]
) -> list[Shard]:
    """Return a shard for each split. Its content maps `x`, `y` and `client` to `Named` arrays."""
    path, lower = file.origin, {name.lower() for name in arrays}
    if len(lower) < len(arrays):
        raise InputError(f"{path} holds arrays whose names differ only in case: {sorted(arrays)}.")
    splits: dict[str | None, dict[str, Named]] = {}
    has_train = any(role_of(name) == (TRAIN, "x") for name in arrays)
    for name in sorted(arrays, key=lambda name: name.lower() not in NAMES):
        split, role = role_of(name)
        is_spare = "x_train" in lower and split == VALIDATION
        if role and not is_spare and (split or not has_train):
            first = splits.setdefault(split, {}).setdefault(role, Named(name, arrays[name])).name
            if first != name and first.lower() not in NAMES:
                raise InputError(f"{path}: {first} and {name} could each be {role}. Remove one.")
    used = {each.name for split in splits.values() for each in split.values()}
    others = [name for name in arrays if name not in used]
    found = {f"{role}_{split or TRAIN}" for split, roles in splits.items() for role in roles}
    for name in (name for name in others if arrays[name].ndim):
        _refuse_misspelling(path, name, [each for each in NAMES if each not in found])
    if not splits:
        raise InputError(f"{path} needs x_train and y_train, but holds {sorted(arrays) or 'none'}.")
    if others:
        notes.append(f"Unused arrays in {path}: {', '.join(others)}.")
    return [file._replace(content=roles, split=split) for split, roles in splits.items()]


def _refuse_misspelling(path: str, name: str, missing: list[str]) -> None:
    """Passing over a misspelt client_train or x_test would quietly change the experiment."""
    reordered = "_".join(reversed(name.lower().split("_")))
    is_ids = name.lower().startswith("client") and TEST not in name.lower()
    of_clients = "client_train" if is_ids and "client_train" in missing else ""
    for spelling in (of_clients, name.lower(), reordered):
        if near := difflib.get_close_matches(spelling, missing, n=1, cutoff=0.75):
            raise InputError(f"{path} holds {name!r}. Did you mean {near[0]!r}? Rename it.")


def dataset_of_arrays(
    train: list[Shard], test: list[Shard], kind: TaskKind, options: ReadOptions, notes: list[str]
) -> Dataset:
    """Return the examples of some shards, joined."""
    labels = [each.content["y"].values.ravel() for each in train if "y" in each.content]
    has_labels = kind != "generation" or len(np.unique(np.concatenate(labels or [[]]))) > 1
    origin, shards = str(options.data), [*train, *test]
    require_size(origin, sum(a.values.nbytes for each in shards for a in each.content.values()))
    read = [_examples(each, kind if has_labels else None, notes) for each in shards]
    for shard, examples in zip(shards, read, strict=True):
        if len(examples) and len(read[0]):
            _require_alike(shard.origin, examples, shards[0].origin, read[0])
    trained = _joined(origin, train, read[: len(train)])
    if not len(trained):
        raise InputError(f"{origin}: {train[0].content['x'].name} has no rows.")
    if train[0].client and "client" not in train[0].content:
        notes.append(f"The names in {origin} give the clients.")
    x = trained.columns["x"]
    if x.dtype == np.uint8 and (x.ndim < 3 or x.max() < 128):
        notes.append(
            f"{train[0].content['x'].name} is uint8, so it is divided by 255 (its largest "
            f"value is {x.max()}). If these are not pixels, save them as floats."
        )
    tested = [_joined(origin, test, read[len(train) :])] if test else []
    return labelled_dataset(origin, [trained, *tested], kind, notes, options.public_classes)


def _joined(origin: str, shards: Sequence[Shard], read: Sequence[Examples]) -> Examples:
    if len({each.clients is None for each in read}) > 1:
        lacking = next(s for s, each in zip(shards, read, strict=True) if each.clients is None)
        raise InputError(f"{lacking.origin} names no clients, but other files of {origin} do.")
    read = [each for each in read if len(each)] or read[:1]
    if len(read) == 1:
        return read[0]
    columns = {name: np.concatenate([e.columns[name] for e in read]) for name in read[0].columns}
    ids = [each.clients for each in read if each.clients is not None]
    return Examples(columns, np.concatenate(ids) if ids else None)


def _examples(shard: Shard, kind: TaskKind | None, notes: list[str]) -> Examples:
    path, arrays = shard.origin, shard.content
    for role in ("x", "y") if kind else ("x",):
        if role not in arrays:
            held = ", ".join(each.name for each in arrays.values())
            raise InputError(f"{path} has no {role}_{shard.split or TRAIN} to go with {held}.")
    x = arrays["x"]
    for name, values in arrays.values():
        if (values.ndim == 0 and name != arrays.get("client", x).name) or not x.values.ndim:
            raise InputError(f"{path}: {name} is a single value, not one row an example.")
        if values.ndim and len(values) != len(x.values):
            raise InputError(
                f"{path}: {x.name} has {len(x.values)} rows, but {name} has {len(values)}."
            )
    columns = {"x": checked_features(f"{path}: {x.name}", x.values)}
    if kind:
        columns["y"] = checked_labels(path, arrays["y"], kind, notes)
    if "client" in arrays:
        name, ids = arrays["client"]
        ids = ids if ids.ndim else np.repeat(ids, len(x.values))
        return Examples(columns, _column(f"{path}: {name}", ids))
    return Examples(columns, np.repeat(shard.client, len(x.values)) if shard.client else None)


def checked_labels(path: str, y: Named, kind: TaskKind, notes: list[str]) -> NDArray[Any]:
    """Return one label a row: a float64 in regression, and otherwise an int64 or text."""
    where, labels = f"{path}: {y.name}", y.values
    if kind == "regression":
        if (shape := checked_features(where, labels).shape[1:]) != (1,):
            raise InputError(f"{where} must hold one number a row, not {shape}.")
        return labels.ravel().astype(np.float64)
    if labels.ndim == 2 and labels.shape[1] > 1 and np.isin(labels, [0, 1]).all():
        if (labels.sum(axis=1) != 1).any():
            raise InputError(
                f"{where} is multi-label: a row has none or several of {labels.shape[1]} labels. "
                "fedreg predicts one class a row. These lines make an NPZ for the first label:\n"
                f"  import numpy as np\n  d = np.load({path!r})\n"
                f"  labels = [n for n in d if d[n].shape[1:] == {labels.shape[1:]} and "
                "np.isin(d[n], [0, 1]).all()]\n"
                '  np.savez("data.npz", **{**d, **{n: d[n][:, 0] for n in labels}})'
            )
        notes.append(f"{y.name} is one-hot; each row's label is the position of its 1.")
        labels = labels.argmax(axis=1)
    return _column(where, labels, " To predict a number, use -t regression.")


def checked_features(where: str, values: NDArray[Any]) -> NDArray[Any]:
    """Return examples as uint8 or float32."""
    if values.dtype.kind not in "biuf":
        raise InputError(f"{where} must hold real numbers, not {values.dtype}.")
    if 0 in values.shape[1:]:
        raise InputError(f"{where} has no features: its shape is {values.shape}.")
    values = values[:, None] if values.ndim == 1 else values
    # Channels that lie last in memory already are moved there later without a copy.
    is_arranged = values.ndim == 4 and np.moveaxis(values, 1, -1).flags.c_contiguous
    dtype = np.uint8 if values.dtype == np.uint8 else np.float32
    with np.errstate(over="ignore"):
        features = values.astype(dtype, "K" if is_arranged else "C", copy=False)
    # The extremes show any NaN or infinity, and need no second array of the data's size.
    if not np.isfinite([features.min(initial=0), features.max(initial=0)]).all():
        row = next(n for n, each in enumerate(features) if not np.isfinite(each).all())
        place = (row, *np.argwhere(~np.isfinite(features[row]))[0].tolist())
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


def _require_alike(path: str, examples: Examples, first_path: str, first: Examples) -> None:
    x, other = examples.columns["x"], first.columns["x"]
    first_path = "a training row" if path == first_path else f"a row of {first_path}"
    if x.shape[1:] != other.shape[1:]:
        raise InputError(
            f"{path}: a row has the shape {x.shape[1:]}, but {first_path} {other.shape[1:]}."
        )
    if x.dtype != other.dtype:
        raise InputError(
            f"{path}: a row is {x.dtype}, but {first_path} {other.dtype}. Only uint8 is divided by "
            "255, so their scales would differ. Save both with one type."
        )
    if len({e.columns["y"].dtype.kind for e in (examples, first) if "y" in e.columns}) > 1:
        raise InputError(f"{path}: of a row and {first_path}, only one has text as its label.")
