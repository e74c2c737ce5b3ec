"""A user's own training loop, `train(model, loader)`, as a client that runs on the host."""

import contextlib
import functools
import math
import re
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
    Tensors,
    Tree,
)
from fedreg_standard import LOCAL
from fedreg_torch.as_module import AsModule
from fedreg_torch.loader import Items, Loader, without_workers
from fedreg_torch.module_network import ModuleNetwork

__tracebackhide__ = True
_ELSEWHERE = r"same device|torch\.cuda\.\w+Tensor"
"""PyTorch's words for tensors that are not all on the GPU."""


@dataclass
class Watch:
    """What a rehearsal has shown. Rows are known by their hashes."""

    given: set[int] = field(default_factory=set)
    """The loader's rows, as scoring would give them to the model."""
    got: set[int] = field(default_factory=set)
    """The rows that the loop gave to the model."""
    start: Tensors = field(default_factory=dict)
    """The parameters before the call."""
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
    batches_on: Any = field(default_factory=lambda: torch.device("cpu"))
    """A script that was written without a GPU doesn't move its batches, so it gets them there."""

    def adapts_to(self, error: PartError, device: Any) -> bool:
        """Return whether the batches now have another form, which may avoid a rehearsal's error."""
        if "view size is not compatible" in str(error) and not self.is_planar:
            self.is_planar = True
        elif re.search(_ELSEWHERE, str(error)) and self.batches_on != device:
            self.batches_on = device
        else:
            return False
        return True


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
        size, calls = options.calls(ctx, memory.function, len(rows), device)
        frozen = ctx.select(weights, "frozen")
        before = {name: each.copy() for name, each in frozen.items()} if watch else {}
        on_read = (lambda x: watch.given.update(_hashes(network.form(x)))) if watch else None
        is_planar = memory.is_planar or network.is_planar
        items = Items(rows, ctx, network.form, is_planar, on_read, memory.batches_on)
        loader = Loader(items, size)
        with (
            network.lent(tensors) as module,
            _watched(module, watch),
            without_workers(),
            torch.enable_grad(),
        ):
            for keywords in calls:
                metrics = _taken(module, memory.function(module, loader, **keywords), watch)
            trained = network.tensors_of(module)
            new = {name: trained[name].detach().cpu().numpy() for name in weights}
        for name in frozen:
            if tensors[name].requires_grad or (
                watch and not np.array_equal(new[name], before[name], True)
            ):
                raise ValueError(
                    f"it changes {name}, which is never sent. A parameter is sent if it requires a "
                    "gradient and isn't frozen, and a buffer if the module's forward changes it"
                )
        kept = {name: new.pop(name).astype(weights[name].dtype) for name in ctx.select(new, *LOCAL)}
        return HostOutput(new, 1 if self.weighs_equally() else len(rows), metrics, kept or ())

    def notes(self, ctx: Context) -> list[str]:
        is_scaled = not ctx.data.classes and (ctx.data.label_mean, ctx.data.label_scale) != (0, 1)
        return [
            "The loop gets standardized labels. For their own units, set scaling=none."
        ] * is_scaled

    def rehearse(self, ctx: Context, train: Callable[..., HostOutput]) -> None:
        seen: list[Watch] = []

        def watched(seed: int, round: int = 1) -> HostOutput:
            self.memory.watch = watch = Watch()
            seen.append(watch)
            try:
                with warnings.catch_warnings():
                    warnings.filterwarnings("error", "Using a target size")
                    output = train(seed, round)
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

        while True:
            try:
                super().rehearse(ctx, watched)
                break
            except PartError as error:
                if not self.memory.adapts_to(error, self.backend.xp.device):
                    raise
                seen.clear()
        if self.takes_round(self.memory.function):  # type: ignore[attr-defined]
            super().rehearse(ctx, functools.partial(train, round=2))
        if (first := seen[0]).got and first.got.isdisjoint(first.given):
            watched(1)  # An augmentation would now give other rows.
            if 4 * len(first.got & seen[-1].got) > len(first.got):
                raise ValueError(
                    "it changes each input before the model gets it, but the test rows would reach "
                    "the model unchanged. Move that step into the model's forward, or the Dataset"
                )


def _taken(module: Any, returned: Any, watch: Watch | None) -> dict[str, float]:
    """Load any weights that a loop returns, as of a copy that it trained. Return any loss."""
    values = list(returned) if isinstance(returned, tuple) else [returned]
    if isinstance(returned, Mapping) and not any(getattr(v, "ndim", 0) for v in returned.values()):
        values = [returned.get("loss"), *(v for v in returned.values() if _has_weights(v))]
    for each in filter(_has_weights, values):
        _load(module, each, watch)
    scalars = (v.item() if torch.is_tensor(v) and not v.ndim else v for v in values)
    losses = [float(each) for each in scalars if isinstance(each, float | np.floating)]
    # Of several numbers, any could be the loss.
    return {"loss": sum(losses)} if len(losses) == 1 or not math.isfinite(sum(losses)) else {}


def _has_weights(value: Any) -> bool:
    is_named = isinstance(value, Mapping) and any(getattr(v, "ndim", 0) for v in value.values())
    return is_named or isinstance(value, torch.nn.Module)


def _load(module: Any, given: Any, watch: Watch | None) -> None:
    """A module may be inside a wrapper, such as `AveragedModel`."""
    own = module.state_dict()
    inside = (
        (m.state_dict() for m in given.modules()) if isinstance(given, torch.nn.Module) else [given]
    )
    parameters = dict(module.named_parameters()).keys()
    if not (
        found := next((each for each in inside if parameters <= each.keys() <= own.keys()), None)
    ):
        raise ValueError("it returns a module or a dict of tensors that isn't the model's weights")
    new = {
        name: torch.as_tensor(each).detach().to(own[name].device) for name, each in found.items()
    }
    if watch:
        from_zero, from_start = (
            sum(float((new[k] - share * old).square().sum()) for k, old in watch.start.items())
            for share in (0, 1)
        )
        if from_zero < from_start / 2:
            raise ValueError("it seems to return changes or gradients. Return weights, or nothing")
    if any(each.data_ptr() != own[name].data_ptr() for name, each in new.items()):
        module.load_state_dict(new, strict=False)


@contextlib.contextmanager
def _watched(module: Any, watch: Watch | None) -> Iterator[None]:
    """In a rehearsal, note what the model gets, and whether anything writes to its weights."""
    if not watch:
        yield
        return
    versions = {name: (each, each._version) for name, each in module.named_parameters()}
    watch.start = {name: each.detach().clone() for name, each in module.named_parameters()}

    def note(_: Any, arguments: Any, keywords: Any) -> None:
        x = next(iter(arguments), keywords.get("input_ids", next(iter(keywords.values()), None)))
        watch.got.update(_hashes(x) if torch.is_tensor(x) else ())

    with module.register_forward_pre_hook(note, with_kwargs=True):
        yield
    watch.has_trained = any(
        each._version != version or not each.cpu().equal(watch.start[name].cpu())
        for name, (each, version) in versions.items()
    )


def _hashes(x: Array) -> set[int]:
    """They are of rounded values, since there are several ways to divide by 255."""
    rows = x.detach().cpu().reshape(len(x), -1).to(torch.bfloat16).float().numpy()
    return {hash(row.tobytes()) for row in rows}
