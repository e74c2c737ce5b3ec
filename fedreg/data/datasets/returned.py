"""Calling a user's function for data, and telling the splits and clients in what it returns."""

import contextlib
import importlib.util
import json
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from fedreg.data.shards import TEST, TRAIN, Shard, whole_split
from fedreg.errors import InputError, Question
from fedreg.protocol import Arrays
from fedreg.registry import code_hashes, own_modules, single_file
from fedreg.registry.discovery import cause_of
from fedreg.streams import globally_seeded

_EXPECTED = "Return a Dataset, a tuple (train, test), or a list or dict with such for each client."


class Objects(Arrays):
    """Data sets that are given from Python, or a function that returns them."""

    def __init__(self, given: Any) -> None:
        self.given = given

    def __repr__(self) -> str:
        name = getattr(self.given, "__name__", type(self.given).__name__)
        return f"<{name} {id(self.given):x}>"


def as_data(value: Any) -> Any:
    """Return a value of the option `data` from Python, wrapped if it has data sets."""
    is_function = callable(value) and not isinstance(value, Arrays)
    return Objects(value) if is_function or _has_datasets(value) else value


def has_datasets(data: Any) -> bool:
    """Return whether the option `data` has data sets, or names a function that returns some."""
    is_named = isinstance(data, Path) and single_file.names_a_function(str(data))
    return isinstance(data, Objects) or (is_named and not data.is_dir())


def origin_of(data: Any) -> single_file.Origin | None:
    """Return the file's text, unless the data sets are from Python."""
    return None if isinstance(data, Objects) else single_file.read_function("data", str(data))


@contextlib.contextmanager
def running(name: str, origin: single_file.Origin | None, seed: int) -> Iterator[None]:
    """Run the user's code in a block: seeded, and with a fault named by its line."""
    try:
        with own_modules.unwatched(), contextlib.redirect_stdout(sys.stderr), globally_seeded(seed):
            yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(
            f"{name} failed: {cause_of(error, origin['file'] if origin else None)}"
        ) from error


def datasets_in(
    name: str, origin: single_file.Origin | None, given: Any, names_splits: bool
) -> list[Shard]:
    """Return each data set that is `given`, or that a file has, with any split and client."""
    texts = [origin["source"], *json.loads(origin["beside"]).values()] if origin else []
    for module in (each for text in texts for each in code_hashes.imports(text)):
        if module.startswith("torch") and importlib.util.find_spec(module):
            importlib.import_module(module)  # It can be seeded only once it is imported.
    with running(name, origin, 0):
        given = single_file.function_in(origin, "data") if origin else given
        is_function = isinstance(given, type) or (callable(given) and not _is_dataset(given))
        found = list(_walk(Shard(name, given() if is_function else given), names_splits))
    if not any(len(each.content) for each in found):
        raise InputError(f"{name} gives no rows. {_EXPECTED}")
    return found


def _walk(shard: Shard, names_splits: bool) -> Iterator[Shard]:
    name, value = shard.origin, shard.content
    if hasattr(value, "batch_sampler"):
        value = _of_loader(name, value)
    if _is_dataset(value) or (isinstance(value, list) and not _has_datasets(value)):
        yield shard._replace(content=value)
        return
    if not isinstance(value, Mapping | tuple | list) or not _has_datasets(value):
        is_stream = hasattr(value, "__iter__") and not hasattr(value, "__len__")
        hint = "Return list() of it, since fedreg must index it." if is_stream else _EXPECTED
        hint = "Put arrays in a TensorDataset." if isinstance(value, tuple | Mapping) else hint
        raise InputError(f"{name} gives a {type(value).__name__}, which is no Dataset. {hint}")
    keyed = dict(value) if isinstance(value, Mapping) else dict(enumerate(value))
    splits = {key: whole_split(str(key)) for key in keyed}
    if isinstance(value, tuple) and len(value) == 2 and not shard.split:
        splits = {0: TRAIN, 1: TEST}
    elif isinstance(value, tuple) and len(value) == 2 and not shard.client:
        raise InputError(f"{name} gives a pair of pairs. Put the clients in a list, not a tuple.")
    elif names_splits and not (shard.split or shard.client or isinstance(value, Mapping)):
        _require_clients(name, value)
    has_splits = any(splits.values()) and (names_splits or isinstance(value, tuple))
    if not has_splits and shard.client:
        raise InputError(
            f"{name} gives several data sets for the client {shard.client}. Return a tuple (train, "
            "test), or a dict with the keys train and test."
        )
    for key, each in keyed.items():
        if each is not None and (splits[key] or not has_splits):
            own = {"split": splits[key]} if has_splits else {"client": str(key)}
            yield from _walk(shard._replace(content=each, **own), names_splits)
        elif each is not None and TRAIN not in splits.values():
            yield from _walk(shard._replace(content=each, client=str(key)), names_splits)
        elif each is not None:  # It is no split that fedreg uses, which a note will say.
            yield from _walk(shard._replace(content=each, split=str(key)), names_splits)


def _require_clients(name: str, values: Any) -> None:
    """`random_split` returns a list too, whose first data set is the largest by far."""
    sizes = [len(getattr(e, "dataset", e) if hasattr(e, "batch_sampler") else e) for e in values]
    are_single = all(_is_dataset(each) or hasattr(each, "batch_sampler") for each in values)
    if are_single and len(sizes) in (2, 3) and (2 * sizes[0] > sum(sizes) or type(values) is tuple):
        raise Question(
            f"{name} gives {len(sizes)} data sets. If they are for training and testing, return a "
            "tuple of two, or a dict with the keys train, validation and test.",
            {"each is a client's": "split_names=false"},
        )


def _of_loader(name: str, loader: Any) -> Any:
    is_whole = type(loader.sampler).__name__ in ("SequentialSampler", "RandomSampler")
    if not is_whole or getattr(loader.collate_fn, "__name__", "") != "default_collate":
        raise InputError(
            f"{name} gives a DataLoader with its own sampler or collate_fn, which fedreg would "
            "pass over. Return a Dataset, or a Subset of one."
        )
    return loader.dataset


def _is_dataset(value: Any) -> bool:
    is_plain = isinstance(value, Mapping | tuple | list | str | bytes | type)
    is_array = hasattr(value, "__array__") or hasattr(value, "__arrow_c_stream__")
    is_indexed = hasattr(value, "__getitem__") and hasattr(value, "__len__")
    return is_indexed and not is_plain and (not is_array or hasattr(value, "with_format"))


def _has_datasets(value: Any) -> bool:
    """Return whether its first leaf is a data set, or a loader."""
    while isinstance(value, Mapping | tuple | list) and len(value):
        value = next(iter(value.values() if isinstance(value, Mapping) else value))
        if isinstance(value, list) and value and isinstance(value[0], tuple | Mapping):
            return True  # A list of items will do as one.
    return _is_dataset(value) or hasattr(value, "batch_sampler")
