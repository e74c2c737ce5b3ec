"""Reading the weights in a file of `torch.save`'s, without running any code from it."""

import pickle
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray

from fedreg import InputError

NAMES = ("state_dict", "model_state_dict", "model_state", "model", "net")
"""The keys under which a checkpoint may have the model, beside an optimizer and the like."""


def read_weights(path: Path) -> dict[str, NDArray[Any]]:
    """Return a `state_dict`, which may be one entry of a checkpoint."""
    remedy = "Save it with torch.save(model.state_dict(), FILE)."
    try:
        saved = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        if not (kind := re.search(r"GLOBAL (\S+)", str(error))):
            raise ValueError("it is no file of torch.save's") from error
        raise InputError(
            f"init={path} holds a {kind[1]}, and loading that could run any code. {remedy}"
        ) from error
    except (RuntimeError, KeyError, IndexError) as error:
        raise ValueError(str(error).partition(". ")[0]) from error
    if not _is_state_dict(saved):
        entries = saved.items() if isinstance(saved, Mapping) else ()
        found = {key: each for key, each in entries if _is_state_dict(each)}
        chosen = [key for key in NAMES if key in found][:1] or list(found)
        if len(chosen) != 1:
            held = " and ".join(map(repr, chosen)) or "no state_dict"
            raise InputError(f"init={path} holds {held}, but one state_dict is needed. {remedy}")
        saved = found[chosen[0]]
    widened = {k: v.float() if v.dtype is torch.bfloat16 else v for k, v in saved.items()}
    return {name: each.detach().numpy() for name, each in widened.items()}


def _is_state_dict(saved: Any) -> bool:
    is_named = isinstance(saved, Mapping) and all(isinstance(key, str) for key in saved)
    return is_named and bool(saved) and all(map(torch.is_tensor, saved.values()))
