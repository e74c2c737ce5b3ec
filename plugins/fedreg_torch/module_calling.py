"""How a user's module is called: the form of its input, and the place of its scores."""

import inspect
from typing import Any

import torch

from fedreg import InputError
from fedreg.engine import globally_seeded
from fedreg.protocol import Array, DataSpec
from fedreg_standard.models.probing import fits
from fedreg_torch import operators
from fedreg_torch.batch_forms import Convolutions, Form, channels_first, input_forms
from fedreg_torch.module_outputs import Structure, structure_of


class Calling:
    """One module's habits, which are found by trying it on a made-up batch `x`."""

    def __init__(self, module: Any, data: DataSpec, x: Array) -> None:
        self._data, self._takes_mask = data, _takes_mask(module)
        self._module_pad = getattr(getattr(module, "config", None), "pad_token_id", None)
        self._form = form = self._input_form(module, x)
        with Convolutions() as convolutions:
            self.structures = self._structures_by_mode(module, x)
        self.is_planar = convolutions.need_planar
        if self.is_planar:
            self._form = lambda x: form(x).contiguous()

    def formed(self, x: Array) -> Array:
        """Return a batch's `x` as the module takes it."""
        return self._padded(self._form(x))

    def split(self, module: Any, x: Array) -> tuple[Any, list[Array]]:
        """Call the module, or a copy. Return its scores, and the other tensors that it gives."""
        outputs, others = self.structures[module.training].split(self._returned(module, x))
        is_squeezed = len(x) == 1 and outputs.shape[:1] != (1,)
        return outputs[None] if is_squeezed else outputs, others

    def _returned(self, module: Any, x: Array, form: Form | None = None) -> Any:
        x, more = (form or self._form)(x).clone(), {}  # It may change its input in place.
        if self._takes_mask and self._data.vocab_size:
            more["attention_mask"] = (x != self._data.pad_id).long()
        with operators.natively():
            return module(self._padded(x), **more)

    def _padded(self, x: Array) -> Array:
        """The module may find a text's end by its own pad id."""
        if self._data.vocab_size and self._module_pad not in (None, self._data.pad_id):
            return x.masked_fill(x == self._data.pad_id, self._module_pad)
        return x

    def _structures_by_mode(self, module: Any, x: Array) -> dict[bool, Structure]:
        """Without dropout and batch norm, the scores of training are nearly those of scoring."""
        with torch.no_grad(), globally_seeded(0):
            scoring = structure_of(self._returned(module.eval(), x), len(x), self._data)
            before = {name: each.clone() for name, each in module.named_buffers()}
            for each in module.train().modules():
                each.training &= not type(each).__module__.endswith((".batchnorm", ".dropout"))
            returned = self._returned(module, x)
            for name, each in module.eval().named_buffers():
                each.copy_(before.get(name, each))
        near = scoring.leaves[scoring.place]
        return {False: scoring, True: structure_of(returned, len(x), self._data, near)}

    def _input_form(self, module: Any, x: Array) -> Form:
        """Return the first way of giving a batch that the module takes. Lazy layers get built."""
        data = self._data
        forms = input_forms(module, data)
        running, failures = [], []
        for form in forms:
            try:
                with torch.no_grad():
                    returned = self._returned(module.eval(), x, form)
            except (RuntimeError, ValueError, IndexError, AssertionError) as error:
                failures.append((tuple(form(x).shape), error))
                continue
            _, leaves, place = structure_of(returned, len(x), data)
            if fits(getattr(leaves[place], "shape", ()), len(x), data):
                return form
            running.append(form)
        if running:
            return running[0]  # `wrap` will say what is wrong with its outputs.
        tried, cause = failures[forms[0] is channels_first]
        raise InputError(
            f"The module fails on a batch of the shape {tried}: {str(cause).rstrip('.')}. Its "
            "function can take the arguments input_shape and classes; for fedreg check, use --set "
            "input_shape=32x32x3 --set classes=10."
        ) from cause


def _takes_mask(module: Any) -> bool:
    """A wrapper, such as peft's, passes any keywords on to the model inside it."""
    parameters = inspect.signature(module.forward).parameters
    passes_on = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    return "attention_mask" in parameters or (
        passes_on and any(map(_takes_mask, module.children()))
    )
