"""Starting weights from a user's file or dict."""

import collections
import os
import pkgutil
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from fedreg.data.checked_open import load_arrays, reading
from fedreg.errors import InputError, suggest
from fedreg.printing import some
from fedreg.registry import catalog

_OF_WRAPPERS = re.compile(
    r"(?<![^.])(module|_orig_mod|base_layer|modules_to_save\.[^.]+)\."
    r"|(?<=lora_[AB])\.[^.]+(?=\.)|(?<=lora_embedding_[AB])\.[^.]+$"
    r"|(?<=lora_magnitude_vector)\..+"
)
"""What DataParallel, torch.compile and peft put into a weight's name."""


class Copied(dict[str, Any]):
    """The weights of a user's file, which a worker gets by another way."""

    file: object = None


def read_weights(path: Path) -> dict[str, NDArray[Any]]:
    """Read an .npz or .safetensors file, or one that a back end has a reader for."""
    if path.suffix.lower() == ".npz":
        return load_arrays(path)
    if path.suffix.lower() != ".safetensors":
        return _by_a_back_end(path)
    import ml_dtypes  # noqa: F401  It teaches NumPy bfloat16.

    with reading(path, "a safetensors"):
        try:
            return safetensors.numpy.load_file(path)
        except (safetensors.SafetensorError, TypeError) as error:
            raise ValueError(error) from error


def _by_a_back_end(path: Path) -> dict[str, NDArray[Any]]:
    known = catalog.load()
    for entry in (each.entry for each in known.entries("backend")):
        if reader := entry.weight_readers.get(path.suffix.lower()):
            if reason := known.missing(entry.name):
                raise InputError(f"Can't read init={path}. {reason}")
            with reading(path, f"a {entry.name}"):
                return dict(pkgutil.resolve_name(reader)(path))
    raise InputError(f"init={path} must be an .npz, .safetensors or .pt file.")


def replace_weights(
    drawn: Mapping[str, NDArray[Any]],
    init: Path | Mapping[str, Any],
    aliases: Mapping[str, str],
    notes: list[str],
) -> tuple[dict[str, NDArray[Any]], list[str]]:
    """Return `drawn` with the values of `init`, and the names that `init` lacks."""
    file = init if isinstance(init, Path) else getattr(init, "file", None)
    source = f"init={file}" if file else "init"
    given = read_weights(init) if isinstance(init, Path) else init
    if not given:
        raise InputError(f"{source} holds no weights.")
    weights, taken = dict(drawn), set[str]()
    names = _matched(source, list(given), [*drawn, *aliases])
    if renamed := [stored for stored in given if names[stored] != stored]:
        notes.append(
            f"{len(renamed):,} of init's weights have other names in the model. For example, "
            f"{renamed[0]} is {names[renamed[0]]}."
        )
    for stored, value in given.items():
        name = aliases.get(names[stored], names[stored])
        array = _widened(np.asarray(value))
        if array.shape != drawn[name].shape:
            raise InputError(
                f"{source}: {name} has the shape {array.shape}, but the model's has "
                f"{drawn[name].shape}. Check the options model and hidden, or leave it out of init."
            )
        if name in taken and not np.array_equal(array.astype(weights[name].dtype), weights[name]):
            raise InputError(
                f"{source}: {name} is tied to another weight, but their values differ."
            )
        taken.add(name)
        if array.dtype.kind in "biuf":
            with np.errstate(over="ignore", invalid="ignore"):
                weights[name] = array.astype(drawn[name].dtype)
        if array.dtype.kind not in "biuf" or not np.isfinite([array, weights[name]]).all():
            raise InputError(f"{source}: {name} must hold finite numbers only.")
    return weights, [name for name in drawn if name not in taken]


def _matched(source: str, stored: list[str], own: list[str]) -> dict[str, str]:
    """Return the model's name for each stored one. All may differ by wrappers, and by a prefix."""
    if not (unknown := sorted(set(stored) - set(own), key=stored.index)):
        return dict(zip(stored, stored, strict=True))
    theirs, ours = (
        [(*_OF_WRAPPERS.sub("", n).split("."),) for n in each] for each in (stored, own)
    )
    counts = collections.Counter(ours)
    by_path = {path: name for path, name in zip(ours, own, strict=True) if counts[path] == 1}
    prefixes = {path[:length] for path in by_path for length in range(len(path))}
    # A layer's own name stays, or its weights would fit any other layer.
    shared = os.path.commonprefix([path[:-2] for path in theirs])  # noqa: RUF071
    for cut in range(len(shared) + 1) if len(set(theirs)) == len(theirs) else ():
        fitting = [p for p in sorted(prefixes) if all(p + each[cut:] in by_path for each in theirs)]
        if len(fitting) == 1 or () in fitting:
            names = (by_path[fitting[0] + each[cut:]] for each in theirs)
            return dict(zip(stored, names, strict=True))
        if fitting:
            places = some([".".join(each) for each in fitting], longest=None)
            raise InputError(
                f"{source} fits several parts of the model: {places}. Add one to its names."
            )
    if len(unknown) == 1:
        hint = suggest(unknown[0], set(own) - set(stored))
        raise InputError(f"{source} holds {unknown[0]!r}, which the model lacks. {hint}")
    lacked = some([name for name in own if name not in stored], longest=None) or "no others"
    raise InputError(
        f"{source} holds {len(unknown):,} weights that the model lacks: "
        f"{some(unknown, longest=None)}. The model has {lacked}."
    )


def _widened(array: NDArray[Any]) -> NDArray[Any]:
    """Return bfloat16, which an NPZ keeps as two plain bytes, as float32."""
    if array.dtype.name not in ("bfloat16", "void16"):
        return array
    return np.asarray(array.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
