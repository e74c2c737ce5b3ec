"""A `torch.nn.Module` as a pure function of named weights."""

import contextlib
import functools
import math
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fedreg import InputError
from fedreg.engine import globally_seeded
from fedreg.protocol import Adapter, Array, DataSpec, Kind, Tensors, Tree
from fedreg_standard.models.own_network import Layer, Network, Pass
from fedreg_torch import autodiff, operators, precision, randomness
from fedreg_torch.adapters import adapters_in
from fedreg_torch.module_calling import Calling
from fedreg_torch.module_checks import RefusingCheckpoints, require_plain_step, require_purity
from fedreg_torch.module_copy import ModuleCopy


class ModuleNetwork(Network):
    """Its weights have the names of the module's `state_dict`."""

    separator = "."

    def __init__(self, module: Any, data: DataSpec, put: Callable[[Tree], Tree]) -> None:
        self._put, self._device = put, put(np.zeros(0, np.float32)).device
        if isinstance(module, torch.jit.ScriptModule):
            raise InputError("fedreg can't train a scripted module. Give the plain one.")
        self._module = module.to(self._device).float()
        for each in module.modules():
            if isinstance(each, torch.nn.TransformerEncoder):
                each.use_nested_tensor = False  # It would score padding otherwise than in training.
        self.input_shape, self.vocab_size = data.image_shape, data.vocab_size
        self._calling = Calling(module, data, put(self.probe_inputs()))
        self.is_planar = self._calling.is_planar
        statistics = self._watch()
        self.weights, self.kinds, self.tied = _weights_of(module, statistics)
        self._original = ModuleCopy(module, self.weights, self.tied)
        self.parameter_names = [name for name, _ in module.named_parameters() if name in self.kinds]
        self._constants = [n for n, _ in module.named_buffers() if self.kinds.get(n) == "frozen"]
        self._thread, self._turn = threading.local(), threading.Lock()
        self._is_copied = self._copy_works_alone()
        probe = put((dict(self.weights), self.probe_inputs(), np.zeros(2, np.int32)))
        require_purity(self, *probe)
        require_plain_step(self, module, self._plain_outputs, *probe)

    def __call__(
        self, weights: Tensors, x: Array, seed: Array | None, tap: Hashable = None
    ) -> Pass:
        with self._borrowed() as borrowed, self._drawing_from(seed):
            return self._pass(borrowed, weights, x, seed is not None, tap)

    def plainly(self) -> Callable[[Tensors, Array, bool, Hashable], Pass]:
        """Return a call of a copy that draws as PyTorch does. The third argument is the mode."""
        return functools.partial(
            self._pass, self._original.copied() if self._is_copied else self._original
        )

    def _pass(
        self, borrowed: ModuleCopy, weights: Tensors, x: Array, is_training: bool, tap: Hashable
    ) -> Pass:
        # A module changes these in place.
        changing = {k: weights[k].clone() for k, v in self.kinds.items() if v == "statistic"}
        with borrowed.holding({**weights, **changing}):
            module = borrowed.in_mode(is_training)
            tapped = [] if tap is None else [module.get_submodule(tap)]
            marks = {name: _mark(borrowed.current(name)) for name in self._constants}
            with _calls(tapped) as calls:
                x = self._put(x) if isinstance(x, np.ndarray) else x
                outputs, others = self._calling.split(module, x)
            for name, mark in marks.items():
                if _mark(borrowed.current(name)) != mark:
                    raise InputError(
                        f"The module changes its buffer {name} in only some steps, so it was taken "
                        "for a constant. Write to it in every step, as with torch.where."
                    )
            statistics = {name: borrowed.current(name) for name in changing}
        return Pass(
            outputs,
            statistics,
            tapped=calls[-1][1] if calls else None,
            others=others if is_training else (),
        )

    def layers(self) -> list[Layer]:
        names = {module: name for name, module in self._module.named_modules()}
        with self._turn, _calls(list(names)) as calls, torch.no_grad():
            self._outputs(self._original.in_mode(False), self._put(self.probe_inputs()))

        def own_weights(module: Any) -> list[str]:
            prefix = f"{names[module]}." if names[module] else ""
            found = (prefix + key for key in (*module._parameters, *module._buffers))
            return [self.tied.get(n, n) for n in found if self.tied.get(n, n) in self.weights]

        batch_norm = torch.nn.modules.batchnorm._BatchNorm
        return [Layer(names[m], own_weights(m), isinstance(m, batch_norm)) for m, _ in calls]

    def adapters(self) -> list[Adapter]:
        return self._adapters

    @functools.cached_property
    def _adapters(self) -> list[Adapter]:
        return list(adapters_in(self._module, self.tied))

    def probe(self, x: NDArray[Any]) -> Any:
        outputs = self(self._put(dict(self.weights)), x, None).outputs
        return outputs.detach().cpu() if isinstance(outputs, torch.Tensor) else outputs

    def eagerly(self) -> contextlib.AbstractContextManager[Any]:
        return operators.Portable()

    def placed(self, weights: Tensors) -> Tensors:
        return dict(self._put(weights))

    def on_host(self, outputs: Array) -> NDArray[Any]:
        return np.asarray(outputs.detach().cpu())

    def in_precision(self, asked: str) -> contextlib.AbstractContextManager[Any]:
        return precision.autocast(asked, self._device)

    def joined(self, scores: Array, others: Sequence[Array]) -> Any:
        """Return a `Pass`'s outputs and others as the module returns them in training."""
        return self._calling.structures[True].joined(scores, others)

    def sample_others(self, x: NDArray[Any] | None = None) -> list[Array]:
        """Return the `others` of a pass, by default over the `probe_inputs`."""
        x, seed = self._put((self.probe_inputs() if x is None else x, np.zeros(2, np.int32)))
        with torch.no_grad():
            return list(self(self._put(self.unzeroed(np.random.default_rng(0))), x, seed).others)

    def form(self, x: Array) -> Array:
        """Return a batch's `x` as the module takes it."""
        return self._calling.formed(x.reshape(-1, *self.input_shape))

    def tensors_of(self, module: Any) -> Tensors:
        """Return, by name, the parameters and buffers that a lent module has now."""
        tensors = dict(module.named_parameters(remove_duplicate=False))
        return tensors | dict(module.named_buffers(remove_duplicate=False))

    @contextlib.contextmanager
    def lent(self, weights: Tensors) -> Iterator[Any]:
        """Yield a module that has these tensors, for a user's loop to do with as it likes."""
        with self._turn:
            borrowed = self._original.copied() if self._is_copied else self._original
            with borrowed.holding(weights):
                borrowed.in_mode(False)  # So that the next call surely sets the mode.
                try:
                    yield borrowed.in_mode(True)
                finally:
                    borrowed.in_mode(False)

    def _outputs(self, module: Any, x: Array) -> Any:
        return self._calling.split(module, x)[0]

    def _watch(self) -> set[str]:
        """Run it in both modes, to see how it draws. Return the buffers that training changes."""
        module, device, x = self._module, self._device, self._put(self.probe_inputs())
        state = randomness.global_state(device)
        with torch.no_grad():
            self._outputs(module.eval(), x)
        self._draws_in_scoring = state != (state := randomness.global_state(device))
        before = {name: (each, each.clone()) for name, each in module.named_buffers()}
        marks = {name: _mark(each) for name, each in module.named_buffers()}
        seed = self._put(np.zeros(2, np.int32))
        with RefusingCheckpoints(), randomness.SeededDropout(seed) as mode, torch.no_grad():
            self._outputs(module.train(), x)
        self._has_dropout = mode.draws > 0
        self._draws_globally = randomness.global_state(device) != state
        changed = {
            name
            for name, now in module.named_buffers()
            if name in before and (_mark(now) != marks[name] or not now.equal(before[name][1]))
        }
        for name in changed:
            owner, _, key = name.rpartition(".")
            module.get_submodule(owner)._buffers[key] = before[name][0].copy_(before[name][1])
        return changed

    @contextlib.contextmanager
    def _drawing_from(self, seed: Array | None) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if seed is not None and self._draws_globally:
                if autodiff.is_vectorizing.get():
                    raise InputError("the module draws random numbers for more than plain dropout")
                first, second = seed.tolist()
                # The generator heeds only 32 bits.
                key = np.random.SeedSequence([first, second]).generate_state(1)[0]
                stack.enter_context(globally_seeded(int(key)))
            elif seed is not None and self._has_dropout:
                stack.enter_context(randomness.SeededDropout(seed))
            elif seed is None and self._draws_in_scoring:
                stack.enter_context(globally_seeded(0))
            yield

    @contextlib.contextmanager
    def _borrowed(self) -> Iterator[ModuleCopy]:
        """Yield a module that no other thread is using."""
        if not self._is_copied:
            with self._turn:
                yield self._original
            return
        if not hasattr(self._thread, "copy"):
            with self._turn:
                self._thread.copy = self._original.copied()
        yield self._thread.copy

    def _plain_outputs(self, weights: Tensors, x: Array, seed: Array) -> Array:
        """Run the module for training with its own parameters, which have any hooks."""
        own = {k: self._original.current(k) for k in self.weights}
        own |= {k: weights[k].clone() for k, kind in self.kinds.items() if kind == "statistic"}
        with self._original.holding(own), self._drawing_from(seed):
            return self._outputs(self._original.in_mode(True), x)

    def _copy_works_alone(self) -> bool:
        """A copy's lambdas and hooks may still call the original's layers, and miss the weights."""
        x, weights = self._put(self.probe_inputs()), self._put(dict(self.weights))
        spoilt = {
            name: each.new_full((), math.nan).expand(each.shape)
            for name, each in weights.items()
            if each.is_floating_point()
        }
        try:
            copied = self._original.copied()
            with self._original.holding(weights | spoilt), copied.holding(weights), torch.no_grad():
                return bool(self._outputs(copied.in_mode(False), x).isfinite().all())
        except Exception:  # The original will do, and shows any fault of its own.
            return False


def _weights_of(
    module: Any, statistics: set[str]
) -> tuple[dict[str, NDArray[Any]], dict[str, Kind], dict[str, str]]:
    """Return the weights and their kinds, and for each further name of a tied one its first."""
    tensors = dict(module.named_parameters(remove_duplicate=False))
    tensors |= module.named_buffers(remove_duplicate=False)
    saved = module.state_dict().keys()
    weights, kinds, tied, firsts = {}, dict[str, Kind](), {}, dict[int, str]()
    for name in dict.fromkeys([*(key for key in saved if key in tensors), *sorted(statistics)]):
        tensor = tensors[name]
        if firsts.setdefault(id(tensor), name) != name:
            tied[name] = firsts[id(tensor)]
            continue
        if tensor.is_complex():
            raise InputError(f"{name} is complex. Store it as real numbers, with view_as_complex.")
        weights[name] = tensor.detach().cpu().numpy()
        other: Kind = "statistic" if name in statistics else "frozen"
        kinds[name] = "trainable" if tensor.requires_grad else other
    return weights, kinds, tied


@contextlib.contextmanager
def _calls(modules: list[Any]) -> Iterator[list[tuple[Any, Any]]]:
    """Yield a list that gets each call of some modules meanwhile, with its first argument."""
    calls: list[tuple[Any, Any]] = []

    def watch(module: Any, arguments: Any, keywords: Any) -> None:
        calls.append((module, next(iter((*arguments, *keywords.values())), None)))

    with contextlib.ExitStack() as stack:
        for module in modules:
            stack.enter_context(module.register_forward_pre_hook(watch, with_kwargs=True))
        yield calls


def _mark(tensor: Array) -> tuple[int, int]:
    """Return what changes when a buffer is replaced or written to, even with the same values."""
    return id(tensor), tensor._version
