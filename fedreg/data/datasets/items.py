"""What one item of a user's data set holds: an input and a label."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedreg.data import column_names
from fedreg.data.axes import MOST_CHANNELS
from fedreg.errors import InputError
from fedreg.printing import some

TOKENS, MASK = "input_ids", "attention_mask"
_INPUTS = (TOKENS, "pixel_values", "x", "input", "inputs", "features", "image", "img", "data")
_LABELS = (*(name for names in column_names.LABELS for name in names), "targets")


class Form(NamedTuple):
    """What all the items have in common with the first."""

    keys: tuple[Any, ...]
    """Those of the input and of the label, and for tokens of any mask."""
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    """These two are the input's."""
    is_image: bool
    """Whether that is one of Pillow's, and no tensor."""
    size: tuple[int, ...] | None
    """The height and the width to which such images are resized."""

    @property
    def has_tokens(self) -> bool:
        return bool(self.keys[0] == TOKENS)

    def has_channels_first(self, channels: str) -> bool:
        """Return whether it has, as PyTorch's images do unless they plainly don't."""
        if len(self.shape) != 3 or channels != "auto":
            return channels == "first" and len(self.shape) == 3
        return not self.is_image and not self.shape[2] <= MOST_CHANNELS < self.shape[0]

    def input_of(self, item: Any) -> NDArray[Any]:
        """Return an item's input. A token that its mask leaves out has its bits turned over."""
        x = item[self.keys[0]]
        if self.is_image:
            x = x.convert("RGB" if len(self.shape) == 3 else "L")
            x = x.resize(self.size[::-1]) if self.size else x
        x = array_of(x)
        return np.where(array_of(item[MASK]), x, ~x) if MASK in self.keys else x


def form_of(name: str, item: Any, label: str | None, size: tuple[int, ...] | None) -> Form:
    """Return the form of a data set's first item. `label` is the option `label_column`."""
    keys: tuple[Any, ...] = 0, 1
    if isinstance(item, Mapping):
        keys = _keys_of(name, item, label)
    elif not isinstance(item, tuple | list) or len(item) != 2:
        found = f"{len(item)} values" if isinstance(item, tuple | list) else type(item).__name__
        raise InputError(f"An item of {name} must be (input, label) or a dict, not {found}.")
    x = item[keys[0]]
    if hasattr(x, "getbands"):
        size = size and size[:2]
        shape = *(size or x.size[::-1]), *([] if x.mode in ("1", "L", "LA") else [3])
        if x.mode.startswith(("I", "F")):
            raise InputError(f"{name} has images of over 8 bits. Make them tensors.")
        return Form(keys, shape, np.dtype(np.uint8), True, size)
    if isinstance(x, Mapping) or (isinstance(x, tuple) and np.ndim(x[0])):
        raise InputError(f"An item of {name} has several inputs. Join them in one tensor.")
    array = array_of(x)
    if array.dtype.kind not in "biufU":
        raise InputError(f"An input of {name} is a {type(x).__name__}, and not a tensor.")
    return Form(keys, array.shape, array.dtype, False, None)


def array_of(value: Any) -> NDArray[Any]:
    """Return a tensor, an array, a number or a list of numbers as an array."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = (value.float() if "bfloat" in str(value.dtype) else value).numpy()
    return np.asarray(value)


def _keys_of(name: str, item: Mapping[Any, Any], label: str | None) -> tuple[Any, ...]:
    wanted = _LABELS if label == "auto" else [label]
    y = next(
        (key for each in wanted for key in item if str(key).lower() == str(each).lower()), None
    )
    others = [key for key in item if key not in (y, MASK)]
    x = next((key for each in _INPUTS for key in others if str(key).lower() == each), None)
    x = others[0] if len(others) == 1 else x
    if x is None or y is None:
        hint = "Name it with label_column." if y is None else "Return (input, label) instead."
        raise InputError(
            f"The items of {name} have the keys {some(list(item))}, and fedreg can't tell the "
            f"{'label' if y is None else 'input'}. {hint}"
        )
    return (x, y, MASK) if x == TOKENS and MASK in item else (x, y)
