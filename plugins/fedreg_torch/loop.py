"""A user's own training loop, `train(model, loader)`, as a client that runs on the host."""

import contextlib
import numbers
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
import torch

from fedreg import PartError
from fedreg.engine import globally_seeded
from fedreg.protocol import (
    Array,
    Broadcast,
    ClientRows,
    Context,
    HostClient,
    HostOutput,
    Tree,
)
from fedreg_standard import LOCAL
from fedreg_torch.as_module import AsModule
from fedreg_torch.loader import Items, Loader, without_workers
from fedreg_torch.module_network import ModuleNetwork

__tracebackhide__ = True


@dataclass
class Watch:
    """What a rehearsal has shown. Rows are known by their hashes."""

    given: set[int] = field(default_factory=set)
    """The loader's rows, as scoring would give them to the model."""
    got: set[int] = field(default_factory=set)
    """The rows that the loop gave to the model."""
    has_trained: bool = False


@dataclass
class Memory:
    """What a run learns of its loop."""

    function: Any = None
    """It is fetched at the first call, when the model's file has run for the last time."""
    watch: Watch | None = None
    """The present call's, during a rehearsal."""
    is_planar: bool = False
    """Whether it needs contiguous batches. With the channels last in memory, it is faster."""


class Loop(HostClient):
    """The base that runs a loop. The class that it is joined with has the function's options."""

    backend: ClassVar[Any]
    memory: ClassVar[Memory]

    def train(
        self, ctx: Context, broadcast: Broadcast, state: Tree, rows: ClientRows
    ) -> HostOutput:
        options: Any = self
        memory, watch = self.memory, self.memory.watch
        if memory.function is None:
            with globally_seeded(0):  # Running its file must not disturb this client's draws.
                memory.function = type(options).function()
        device, weights = self.backend.xp.device, {**broadcast.weights, **dict(state)}
        tensors = {k: torch.from_numpy(v).to(device) for k, v in weights.items()}
        network: Any = getattr(ctx.model, "network", None)
        if not isinstance(network, ModuleNetwork):
            round = self.backend.put(np.int32(ctx.round))
            network = AsModule(replace(ctx, xp=self.backend.xp, round=round))
        for name in network.parameter_names:
            is_free = ctx.kinds[name] in ("trainable", "local")
            tensors[name] = torch.nn.Parameter(tensors[name], requires_grad=is_free)
        size = options.value("batch_size")
        on_read = (lambda x: watch.given.update(_hashes(network.form(x)))) if watch else None
        items = Items(rows, ctx, network.form, memory.is_planar, on_read)
        loader = Loader(items, len(rows) if size in ("all", None) else size)
        with (
            network.lent(tensors) as module,
            _watched(module, watch),
            without_workers(),
            torch.enable_grad(),
        ):
            for keywords in options.calls(ctx, memory.function, {"device": device}):
                returned = memory.function(module, loader, **keywords)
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

    def notes(self, ctx: Context) -> list[str]:
        is_scaled = not ctx.data.classes and (ctx.data.label_mean, ctx.data.label_scale) != (0, 1)
        return [
            "The loop gets standardized labels. For their own units, set scaling=none."
        ] * is_scaled

    def rehearse(self, ctx: Context, train: Callable[[int], HostOutput]) -> None:
        seen: list[Watch] = []

        def watched(seed: int) -> HostOutput:
            self.memory.watch = watch = Watch()
            seen.append(watch)
            try:
                with warnings.catch_warnings():
                    warnings.filterwarnings("error", "Using a target size")
                    output = train(seed)
            finally:
                self.memory.watch = None
            if not watch.given:
                raise ValueError("it reads nothing from the loader that it is given")
            if not watch.has_trained:
                raise ValueError(
                    "no optimizer changes the model that it is given. Make the optimizer inside "
                    "the function, from that model's parameters"
                )
            return output

        try:
            super().rehearse(ctx, watched)
        except PartError as error:
            if "view size is not compatible" not in str(error):
                raise
            self.memory.is_planar = True
            seen.clear()
            super().rehearse(ctx, watched)
        if (first := seen[0]).got and first.got.isdisjoint(first.given):
            watched(1)  # An augmentation would now give other rows.
            if 4 * len(first.got & seen[-1].got) > len(first.got):
                raise ValueError(
                    "it changes each input before the model gets it, but the test rows would reach "
                    "the model unchanged. Move that step into the model's forward, or the Dataset"
                )


def _take_weights(module: Any, returned: Any) -> None:
    """A loop may train a copy, and return that or its `state_dict`."""
    if isinstance(returned, torch.nn.Module) and returned is not module:
        returned = returned.state_dict()
    if isinstance(returned, Mapping) and returned.keys() == module.state_dict().keys():
        own = module.state_dict()
        if any(returned[name].data_ptr() != each.data_ptr() for name, each in own.items()):
            module.load_state_dict(returned)


@contextlib.contextmanager
def _watched(module: Any, watch: Watch | None) -> Iterator[None]:
    """In a rehearsal, note what the model gets, and whether anything writes to its weights."""
    if not watch:
        yield
        return
    before = {each: (each._version, each.detach().clone()) for each in module.parameters()}

    def note(_: Any, arguments: Any, keywords: Any) -> None:
        x = next(iter(arguments), keywords.get("input_ids", next(iter(keywords.values()), None)))
        watch.got.update(_hashes(x) if torch.is_tensor(x) else ())

    with module.register_forward_pre_hook(note, with_kwargs=True):
        yield
    watch.has_trained = any(
        each._version != version or not each.cpu().equal(old.cpu())
        for each, (version, old) in before.items()
    )


def _hashes(x: Array) -> set[int]:
    """They are of rounded values, since there are several ways to divide by 255."""
    rows = x.detach().cpu().reshape(len(x), -1).to(torch.bfloat16).float().numpy()
    return {hash(row.tobytes()) for row in rows}
