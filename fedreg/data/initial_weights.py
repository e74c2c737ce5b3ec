"""Starting weights from a user's file or dict."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from fedreg.data.checked_open import load_arrays, reading
from fedreg.errors import InputError, suggest


def read_weights(path: Path) -> dict[str, NDArray[Any]]:
    """Read an .npz or .safetensors file."""
    if path.suffix.lower() == ".npz":
        return load_arrays(path)
    if path.suffix.lower() != ".safetensors":
        hint = " Save a state_dict with safetensors.torch.save_file."
        is_pickled = path.suffix.lower() in (".pt", ".pth", ".bin")
        raise InputError(f"init={path} must be an .npz or .safetensors file.{hint * is_pickled}")
    import ml_dtypes  # noqa: F401  It teaches NumPy bfloat16.

    with reading(path, "a safetensors"):
        try:
            return safetensors.numpy.load_file(path)
        except (safetensors.SafetensorError, TypeError) as error:
            raise ValueError(error) from error


def replace_weights(
    drawn: Mapping[str, NDArray[Any]], init: Path | Mapping[str, Any], aliases: Mapping[str, str]
) -> tuple[dict[str, NDArray[Any]], list[str]]:
    """Return `drawn` with the values of `init`, and the names that `init` lacks."""
    source = f"init={init}" if isinstance(init, Path) else "init"
    given = read_weights(init) if isinstance(init, Path) else init
    if not given:
        raise InputError(f"{source} holds no weights.")
    weights, taken = dict(drawn), set[str]()
    for stored, value in given.items():
        name = aliases.get(stored, stored)
        if name not in drawn:
            raise InputError(
                f"{source} holds {name!r}, which the model lacks. {suggest(name, drawn)}"
            )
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


def _widened(array: NDArray[Any]) -> NDArray[Any]:
    """Return bfloat16, which an NPZ keeps as two plain bytes, as float32."""
    if array.dtype.name not in ("bfloat16", "void16"):
        return array
    return np.asarray(array.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
