"""Random transforms: noticing one, and drawing it afresh for each batch."""

import pickle
import random
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedreg.data.datasets.items import Form, array_of, form_of
from fedreg.data.datasets.returned import datasets_in, running
from fedreg.data.shards import Shard, divided
from fedreg.errors import InputError
from fedreg.protocol.option_types import digest
from fedreg.registry.single_file import Origin
from fedreg.streams import Purpose, one_seed

FROZEN = {"one draw of each row should serve for the whole run": "random_transform=frozen"}
SAMPLE = 64
"""So many items are read again, to see whether they change."""


def generators_state() -> bytes:
    """Return what changes when anything draws from the global generators."""
    torch = sys.modules.get("torch")
    of_torch = torch and torch.get_rng_state().numpy().tobytes()
    return pickle.dumps((random.getstate(), np.random.get_state(), of_torch))  # noqa: NPY002


class Items:
    """The items of several data sets, one after another."""

    def __init__(self, shards: Sequence[Shard], form: Form, origin: Origin | None) -> None:
        self.shards, self.form, self.origin = shards, form, origin
        self.name = shards[0].origin
        self._starts = np.cumsum([0, *(len(each.content) for each in shards)])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __getitem__(self, place: int) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return an item's input and label."""
        owner = int(self._starts.searchsorted(place, "right")) - 1
        item = self.shards[owner].content[int(place - self._starts[owner])]
        if isinstance(item, tuple | list) and len(item) != 2:
            raise InputError(f"An item of {self.name} has {len(item)} values, and not 2.")
        return self.form.input_of(item), array_of(item[self.form.keys[1]])

    def sample(self, seed: int) -> tuple[str, str]:
        """Return hashes of the inputs and of the labels of some items, under a seed."""
        places = np.linspace(0, len(self) - 1, SAMPLE).astype(int)
        with running(self.name, self.origin, seed):
            columns = zip(*(map(np.array, self[place]) for place in places), strict=True)
            x, y = (digest({str(n): each for n, each in enumerate(own)}) for own in columns)
        return x, y


class Transformed(NamedTuple):
    """The training items, whose transform is random, and what it takes to read them again."""

    items: Items
    is_first: bool
    """Whether their first axis is moved to the end."""
    how: dict[str, Any]
    """The arguments with which a worker opens them."""

    @classmethod
    def opened(cls, origin: Origin, how: dict[str, Any]) -> "Transformed":
        """Call the user's function again, in a worker."""
        name = origin["data"]
        shards, _ = divided(datasets_in(name, origin, None, how["names_splits"]), [], [])
        shards = [each for each in shards if len(each.content)]
        with running(name, origin, 0):
            size = how["size"] and tuple(how["size"])
            form = form_of(name, shards[0].content[0], how["label"], size)
        items = Items(shards, form, origin)
        if [len(items), *items.sample(0)] != how["sample"]:
            raise InputError(
                f"{name} gives other rows when it is called again, as each worker must do to draw "
                "its random transform. Sort any set or list of files that it goes through."
            )
        return cls(items, how["is_first"], how)


class Redraw(NamedTuple):
    """The `redraw` of some `Clients`."""

    places: NDArray[Any]
    """By row, the item that it was read from."""
    transformed: Transformed

    def __call__(self, rows: NDArray[Any], seeds: Sequence[int]) -> NDArray[Any]:
        items, is_first, _ = self.transformed
        shape = items.form.shape
        x = np.empty((len(rows), *shape), np.uint8 if items.form.dtype == np.uint8 else np.float32)
        with running(items.name, items.origin, one_seed([*seeds, Purpose.TRANSFORM])):
            for row, place in enumerate(self.places[rows].tolist()):
                if (new := items[place][0]).shape != shape:
                    raise InputError(f"{items.name} gave an input of {new.shape}, not of {shape}.")
                x[row] = new
        return np.moveaxis(x, 1, -1) if is_first else x.reshape(len(x), *shape or (1,))
