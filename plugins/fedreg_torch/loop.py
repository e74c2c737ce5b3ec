"""A user's own training loop, `train(model, loader)`, as a client that runs on the host."""

import contextlib
import functools
import numbers
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from fedreg import tree
from fedreg.protocol import (
    Array,
    Broadcast,
    ClientRows,
    Context,
    HostClient,
    HostOutput,
    Tensors,
    Tree,
)
from fedreg_standard import LOCAL
from fedreg_torch import batch_forms, operators
from fedreg_torch.module_network import ModuleNetwork


@dataclass
class Watch:
    """What a rehearsal has shown. Rows are known by their hashes."""

    given: set[int] = field(default_factory=set)
    """The loader's rows, as scoring would give them to the model."""
    got: set[int] = field(default_factory=set)
    """The rows that the loop gave to the model."""
    has_trained: bool = False


class Loop(HostClient):
    """The base that runs a loop. The class that it is joined with has the function's options."""

    backend: ClassVar[Any]
    loops: ClassVar[list[Callable[..., Any]]]
    """It gets the function at the first call, when the model's file has run for the last time."""
    watches: ClassVar[list[Watch]]
    """During a rehearsal, this has the present call's."""

    def train(
        self, ctx: Context, broadcast: Broadcast, state: Tree, rows: ClientRows
    ) -> HostOutput:
        options: Any = self
        self.loops[:] = (loop,) = self.loops or [type(options).function()]
        device, weights = self.backend.xp.device, {**broadcast.weights, **dict(state)}
        tensors = {k: torch.from_numpy(v).to(device) for k, v in weights.items()}
        network = getattr(ctx.model, "network", None)
        if not isinstance(network, ModuleNetwork):
            network = AsModule(
                replace(ctx, xp=self.backend.xp, round=self.backend.put(np.int32(ctx.round)))
            )
        for name in network.parameter_names:
            is_free = ctx.kinds[name] in ("trainable", "local")
            tensors[name] = torch.nn.Parameter(tensors[name], requires_grad=is_free)
        size = options.value("batch_size")
        items = Items(rows, ctx, network.form, self.watches)
        loader = Loader(items, len(rows) if size in ("all", None) else size)
        with network.lent(tensors) as module, _watched(module, self.watches), torch.enable_grad():
            for keywords in options.calls(ctx, loop, {"device": device}):
                returned = loop(module, loader, **keywords)
                _take_weights(module, returned)
            trained = network.tensors_of(module)
            new = {name: trained[name].detach().cpu().numpy() for name in weights}
        for name in ctx.select(tensors, "frozen"):
            if tensors[name].requires_grad:
                raise ValueError(f"it trains {name}, which is frozen, and so is never sent")
        kept = {name: new.pop(name).astype(weights[name].dtype) for name in ctx.select(new, *LOCAL)}
        loss: Any = returned.get("loss") if isinstance(returned, Mapping) else returned
        is_loss = isinstance(loss, numbers.Real) or (torch.is_tensor(loss) and not loss.ndim)
        metrics = {"loss": torch.as_tensor(loss).item()} if is_loss else {}
        return HostOutput(new, 1 if self.weighs_equally() else len(rows), metrics, kept or ())

    def rehearse(self, ctx: Context, train: Callable[[int], HostOutput]) -> None:
        seen = []

        def watched(seed: int) -> HostOutput:
            self.watches[:] = [watch := Watch()]
            seen.append(watch)
            try:
                with warnings.catch_warnings():
                    warnings.filterwarnings("error", "Using a target size")
                    output = train(seed)
            finally:
                self.watches.clear()
            if not watch.given:
                raise ValueError("it reads nothing from the loader that it is given")
            if not watch.has_trained:
                raise ValueError(
                    "no optimizer changes the model that it is given. Make the optimizer inside "
                    "the function, from that model's parameters"
                )
            return output

        super().rehearse(ctx, watched)
        if (first := seen[0]).got and first.got.isdisjoint(first.given):
            watched(1)  # An augmentation would now give other rows.
            if 4 * len(first.got & seen[-1].got) > len(first.got):
                raise ValueError(
                    "it changes each input before the model gets it, but the test rows would reach "
                    "the model unchanged. Move that step into the model's forward, or the Dataset"
                )


class Items(Dataset):  # type: ignore[misc]
    """A client's rows, in the form in which the user's Dataset gives them, or else as pairs."""

    def __init__(self, rows: ClientRows, ctx: Context, form: Any, watches: Sequence[Watch]) -> None:
        self.rows, self._data, self._scored, self._watches = rows, ctx.data, form, watches
        self._input = batch_forms.input_as_given(ctx.data) or form
        shape = getattr(ctx.model, "shape", (ctx.data.outputs,))
        self._label = batch_forms.label_forms(ctx.data, shape)[0]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, place: int) -> Any:
        return self.__getitems__([place])[0]

    def __getitems__(self, places: Sequence[int]) -> list[Any]:
        batch = self.formed(self.rows.take([int(place) for place in places]))
        return [tree.map(lambda column: column[n], batch) for n in range(len(places))]  # noqa: B023

    def formed(self, batch: Tensors) -> Any:
        """Return a batch as `default_collate` would make it of the items."""
        data, x, y = self._data, torch.from_numpy(batch["x"]), torch.from_numpy(batch["y"])
        for watch in self._watches:
            watch.given |= _hashes(self._scored(x))
        if data.has_token_labels:
            y = y.long().masked_fill(y < 0, IGNORED)
        else:
            y = self._label(y if data.classes else (y - data.label_mean) / data.label_scale)
        x = self._input(x).contiguous()
        if not (keys := (data.item_form or {}).get("keys")):
            return [x, y]
        return dict(zip(keys, [x, y, (x != data.pad_id).long()][: len(keys)], strict=True))


class Loader(DataLoader):  # type: ignore[misc]
    """It reads whole batches at once, in the order that the run has planned."""

    def __iter__(self) -> Iterator[Any]:
        return map(self.dataset.formed, self.dataset.rows.batches(self.batch_size))

    def __len__(self) -> int:
        return int(self.dataset.rows.count(self.batch_size))


class AsModule:
    """One of fedreg's own models, with what a loop needs of a `ModuleNetwork`."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self.parameter_names = list(ctx.select(ctx.kinds, "trainable", "local", "frozen"))

    def form(self, x: Array) -> Array:
        """Return a batch as the module takes it. Images have their channels first."""
        return (
            x.long()
            if self._ctx.data.vocab_size
            else batch_forms.channels_first(x)
            if x.ndim == 4
            else x
        )

    @contextlib.contextmanager
    def lent(self, weights: Tensors) -> Iterator[Any]:
        """As in `ModuleNetwork`."""
        yield _Module(self._ctx, weights)

    def tensors_of(self, module: Any) -> Tensors:
        """As in `ModuleNetwork`."""
        return dict(module.tensors())


class _Module(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, ctx: Context, weights: Tensors) -> None:
        super().__init__()
        self._apply_model, self._data = functools.partial(ctx.model.apply, ctx), ctx.data
        for name, each in weights.items():
            (self._parameters if isinstance(each, torch.nn.Parameter) else self._buffers)[name] = (
                each
            )

    def tensors(self) -> Tensors:
        return {**self._parameters, **self._buffers}

    def forward(self, x: Array) -> Array:
        shape, given = self._data.input_shape, self._data.item_form
        if x.ndim == 4 and (not given or not given["x"] or given["is_first"]):
            x = x.permute(0, 2, 3, 1)
        x = x.int() if self._data.vocab_size else x / 255 if x.dtype == torch.uint8 else x.float()
        seed = torch.randint(2**30, (2,), dtype=torch.int32).to(x.device)
        batch = {
            "x": x.reshape(-1, *shape),
            "mask": torch.ones(len(x), device=x.device),
            "seed": seed,
        }
        with operators.Portable():
            outputs, statistics = self._apply_model(self.tensors(), batch, self.training)
        if self.training:
            self._buffers.update({name: each.detach() for name, each in statistics.items()})
        return outputs


IGNORED = -100
"""The label that PyTorch's cross-entropy leaves out."""


def _take_weights(module: Any, returned: Any) -> None:
    """A loop may train a copy, and return that or its `state_dict`."""
    if isinstance(returned, torch.nn.Module) and returned is not module:
        returned = returned.state_dict()
    if isinstance(returned, Mapping) and returned.keys() == module.state_dict().keys():
        own = module.state_dict()
        if any(returned[name].data_ptr() != each.data_ptr() for name, each in own.items()):
            module.load_state_dict(returned)


@contextlib.contextmanager
def _watched(module: Any, watches: Sequence[Watch]) -> Iterator[None]:
    """In a rehearsal, note what the model gets, and whether anything writes to its weights."""
    if not watches:
        yield
        return
    got, before = (
        watches[0].got,
        {each: (each._version, each.detach().clone()) for each in module.parameters()},
    )

    def note(_: Any, arguments: Any, keywords: Any) -> None:
        x = next(iter(arguments), keywords.get("input_ids", next(iter(keywords.values()), None)))
        got.update(_hashes(x) if torch.is_tensor(x) else ())

    with module.register_forward_pre_hook(note, with_kwargs=True):
        yield
    watches[0].has_trained = any(
        each._version != version or not each.cpu().equal(old.cpu())
        for each, (version, old) in before.items()
    )


def _hashes(x: Array) -> set[int]:
    """They are of rounded values, since there are several ways to divide by 255."""
    rows = x.detach().cpu().reshape(len(x), -1).to(torch.bfloat16).float().numpy()
    return {hash(row.tobytes()) for row in rows}
