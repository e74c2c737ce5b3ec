"""From fedreg's batches to the shapes and types that a user's PyTorch code takes."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from fedreg.protocol import Array, DataSpec

Form = Callable[[Array], Array]


def input_forms(module: Any, data: DataSpec) -> list[Form]:
    """Return the ways in which a module may take a batch's `x`, the likeliest first."""
    ids: Form = functools.partial(_ids, data.input_shape)
    if data.vocab_size:
        return [ids]
    shapes = data.input_shape, (math.prod(data.input_shape),)
    forms: list[Form] = [functools.partial(_shaped, shape) for shape in shapes]
    if len(data.input_shape) in (2, 3):
        # Two axes may as well be a sequence, and a dense layer takes an extra one in silence.
        convolves = any(isinstance(each, torch.nn.Conv2d) for each in module.modules())
        place = 0 if convolves or len(data.input_shape) == 3 else 1
        forms[place:place] = channels_first, _planar
    if own := input_as_given(data):
        forms[:0] = own, lambda x: own(x).contiguous()
    return [*forms, ids]


def input_as_given(data: DataSpec) -> Form | None:
    """Return the form of `x` in the user's Dataset, if the data is from one."""
    form = data.item_form
    return functools.partial(_as_given, form, data.is_scaled) if form and form["x"] else None


def label_forms(data: DataSpec, outputs: Sequence[int]) -> list[Form]:
    """Return those of `y`, for a model that gives `outputs` of this shape for each example."""
    forms = [(outputs, "float32"), ((), "float32"), ((1,), "float32")]
    if data.classes:
        forms = [((), "int64"), *forms[: 3 if math.prod(outputs) == 1 else 1]]
    if data.item_form:
        forms.insert(0, data.item_form["y"])
    values = (data.item_form or {}).get("labels")
    return [functools.partial(_label, *form, values) for form in forms]


def channels_first(x: Array) -> Array:
    """The channels stay last in memory, where convolutions are faster, but `view` may fail."""
    return x.permute(0, 3, 1, 2)


def breaks_with_channels_last(kernel: Array, stride: Any) -> bool:
    """Return whether a convolution is one whose gradient oneDNN then gets wrong on a CPU.

    It writes past a buffer if a strided 1x1 kernel has fewer channels than a vector register.
    """
    return kernel.shape[2:] == (1, 1) and kernel.shape[1] < 16 and bool(np.max(stride) > 1)


class Convolutions(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Notes whether any that is called meanwhile needs its channels first in memory."""

    need_planar = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (torch.conv2d, torch.conv_transpose2d):
            given = dict(zip(("input", "weight", "bias", "stride"), args, strict=False))
            given |= kwargs or {}
            self.need_planar |= breaks_with_channels_last(given["weight"], given.get("stride", 1))
        return func(*args, **kwargs or {})


def _planar(x: Array) -> Array:
    return channels_first(x).clone(memory_format=torch.contiguous_format)


def _shaped(shape: tuple[int, ...], x: Array) -> Array:
    return x.reshape(-1, *shape)


def _ids(shape: tuple[int, ...], x: Array) -> Array:
    return (x if x.ndim == 2 == 1 + len(shape) else x.reshape(-1, *shape)).long()


def _as_given(form: Mapping[str, Any], is_scaled: bool, x: Array) -> Array:
    shape, dtype = form["x"]
    x = channels_first(x) if form["is_first"] else x.reshape(-1, *shape)
    if dtype.startswith("float"):
        return x
    return ((255 * x).round() if is_scaled else x).to(getattr(torch, dtype))


def _label(shape: Sequence[int], dtype: str, values: Sequence[int] | None, y: Array) -> Array:
    if (classes := math.prod(shape)) > 1:
        y = y[:, None] == torch.arange(classes, device=y.device)
    elif values:
        y = torch.tensor(values, device=y.device)[y]
    return y.reshape(-1, *shape).to(getattr(torch, dtype.replace("float64", "float32")))
