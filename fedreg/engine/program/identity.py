"""What a client knows of itself. Each array is computed only if a part asks for it."""

import functools
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fedreg.engine.plan import Facts
from fedreg.engine.program.parts import Parts, with_values
from fedreg.engine.program.validation import as_arrays
from fedreg.errors import NotOnBackend
from fedreg.protocol import Array, ArraySpec, Client, ClientUpdate, Context, Tensors
from fedreg.protocol.options import as_number, options_of


def facts_spec(ctx: Context, parts: Parts) -> Facts:
    """Return the shapes of one client's facts."""
    values = ArraySpec((len(parts.differing),), np.dtype(np.float32)) if parts.differing else ()
    return Facts(ArraySpec((2 + ctx.data.classes,), np.dtype(np.int32)), values)


class Identity(Client):
    """One client, within one call of a program's function."""

    def __init__(
        self, ctx: Context, parts: Parts, weights: Mapping[str, ArraySpec], facts: Facts
    ) -> None:
        self._ctx, self._parts, self._weights, self._given = ctx, parts, weights, facts
        self.is_consulted = False
        """Whether anything has been asked that differs between clients."""

    @property
    def _facts(self) -> Facts:
        self.is_consulted = True
        return self._given

    @functools.cached_property
    def update(self) -> ClientUpdate:
        """The client update, with this client's own values."""
        part, names = self._parts.client_update, self._parts.differing
        if not names:
            return part
        return with_values(part, {name: self._facts.values[at] for at, name in enumerate(names)})

    @property
    def index(self) -> Array:
        return self._facts.counts[0]

    @property
    def size(self) -> Array:
        return self._as_floats(self._facts.counts[1])

    @property
    def class_counts(self) -> Array:
        if self._parts.protects("row"):
            raise NotOnBackend(
                "No row would have an epsilon, since a part reads ctx.client.class_counts."
            )
        return self._as_floats(self._facts.counts[2:])

    @functools.cached_property
    def options(self) -> Tensors:
        part = self.update
        names = (name for name, each in options_of(type(part)).items() if each.by_client)
        values = {name: getattr(part, name) for name in names}
        return {
            name: self._as_floats(value if hasattr(value, "shape") else as_number(value))
            for name, value in values.items()
        }

    @functools.cached_property
    def holds(self) -> Tensors:
        ctx = replace(self._ctx, client=_OptionsOf(self))
        with self._parts.blame("client_update", "holds"):
            masks: Tensors = as_arrays(ctx.xp, self.update.holds(ctx, dict(self._weights)))
            for name, mask in masks.items():
                if name not in self._weights:
                    raise ValueError(f"{name!r} is no weight")
                shape = self._weights[name].shape
                if mask.dtype != ctx.xp.bool or np.broadcast_shapes(shape, mask.shape) != shape:
                    raise ValueError(f"{name} needs booleans that broadcast to {shape}")
        return masks

    def restricted(self, tensors: Tensors) -> Tensors:
        """Return some weights, or an update, with 0 for every entry that it doesn't hold."""
        xp, held = self._ctx.xp, (name for name in self.holds if name in tensors)
        return tensors | {name: xp.where(self.holds[name], tensors[name], 0) for name in held}

    def _as_floats(self, value: Array) -> Array:
        xp = self._ctx.xp
        return xp.astype(xp.asarray(value), xp.float32)


class _OptionsOf:
    """The client in `holds`. Its bytes are counted once for all clients with the same options."""

    def __init__(self, client: Client) -> None:
        self._client = client

    def __getattr__(self, name: str) -> Tensors:
        if name != "options":
            raise AttributeError(f"it may read ctx.client.options, but not ctx.client.{name}")
        return self._client.options
