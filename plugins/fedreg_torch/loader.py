"""A client's rows as a `DataLoader`."""

import contextlib
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from fedreg import tree
from fedreg.protocol import Array, ClientRows, Context, Tensors
from fedreg_torch import batch_forms
from fedreg_torch.as_module import AsModule

IGNORED = -100
"""The label that PyTorch's cross-entropy leaves out."""


class Items(Dataset):  # type: ignore[misc]
    """A client's rows, in the form in which the user's Dataset gives them, or else as pairs."""

    def __init__(
        self,
        rows: ClientRows,
        ctx: Context,
        form: batch_forms.Form,
        is_planar: bool,
        on_read: Callable[[Array], None] | None,
        device: Any = "cpu",
    ) -> None:
        """`form` is that in which the model takes `x`. `on_read` is shown each `x`."""
        self.rows, self._data, self._on_read, self._device = rows, ctx.data, on_read, device
        self._input, self._is_planar = batch_forms.input_as_given(ctx.data) or form, is_planar
        shape = getattr(ctx.model, "shape", (ctx.data.outputs,))
        self._label = batch_forms.label_forms(ctx.data, shape)[0]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, place: int) -> Any:
        return self.__getitems__([place])[0]

    def __getitems__(self, places: Sequence[int]) -> list[Any]:
        batch = self.formed(self.rows.take([int(place) for place in places]))
        return [tree.map(operator.itemgetter(n), batch) for n in range(len(places))]

    def formed(self, batch: Tensors) -> Any:
        """Return a batch as `default_collate` would make it of the items."""
        data, x, y = self._data, torch.from_numpy(batch["x"]), torch.from_numpy(batch["y"])
        if self._on_read:
            self._on_read(x)
        if data.has_token_labels:
            y = y.long().masked_fill(y < 0, IGNORED)
        else:
            y = self._label(y if data.classes else (y - data.label_mean) / data.label_scale)
        given = self._input(x).contiguous() if self._is_planar else self._input(x)
        x, given, y = tree.map(lambda each: each.to(self._device), (x, given, y))
        if not (keys := (data.item_form or {}).get("keys")):
            return [given, y]
        return {keys[0]: given, keys[1]: y} | {mask: (x != data.pad_id).long() for mask in keys[2:]}


class Loader(DataLoader):  # type: ignore[misc]
    """It reads whole batches at once, in the order that the run has planned."""

    def __iter__(self) -> Iterator[Any]:
        return map(self.dataset.formed, self.dataset.rows.batches(self.batch_size))

    def __len__(self) -> int:
        return int(self.dataset.rows.count(self.batch_size))


def loader_of(ctx: Context, rows: ClientRows, size: int) -> Loader:
    """Return a `HostClient`'s rows in batches of a `size`, as a loop would get them."""
    form = getattr(getattr(ctx.model, "network", None), "form", None) or AsModule(ctx).form
    return Loader(Items(rows, ctx, form, True, None), size)


@contextlib.contextmanager
def without_workers() -> Iterator[None]:
    """Have any loader that a loop makes read in its own process, where rows are counted and seeded.

    Each core has a client already.
    """
    usual = DataLoader.__iter__

    def alone(loader: Any) -> Any:
        vars(loader).update(num_workers=0, pin_memory=False, persistent_workers=False, timeout=0)
        return usual(loader)

    DataLoader.__iter__ = alone
    try:
        yield
    finally:
        DataLoader.__iter__ = usual
