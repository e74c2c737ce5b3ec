"""A `torch.nn.Module` as a pure function of named weights."""

import contextlib
import copy
import functools
import inspect
import math
import threading
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fedreg import InputError
from fedreg.protocol import Adapter, Array, DataSpec, Kind, Tensors, Tree
from fedreg_standard.models.own_network import Layer, Network, Pass
from fedreg_standard.models.probing import fits
from fedreg_torch import autodiff, operators, precision, randomness
from fedreg_torch.adapters import adapters_in
from fedreg_torch.module_checks import RefusingCheckpoints, require_plain_step, require_purity


class ModuleNetwork(Network):
    """Its weights have the names of the module's `state_dict`."""

    separator = "."

    def __init__(self, module: Any, data: DataSpec, put: Callable[[Tree], Tree]) -> None:
        self._put, self._device, self._data = put, put(np.zeros(0, np.float32)).device, data
        if isinstance(module, torch.jit.ScriptModule):
            raise InputError("fedreg can't train a scripted module. Give the plain one.")
        self._module = module.to(self._device).float()
        for each in module.modules():
            if isinstance(each, torch.nn.TransformerEncoder):
                each.use_nested_tensor = False  # It would score padding otherwise than in training.
        self._takes_mask = _takes_mask(module)
        self._module_pad = getattr(getattr(module, "config", None), "pad_token_id", None)
        self.input_shape, self.vocab_size = data.image_shape, data.vocab_size
        self._form = self._input_form()
        statistics = self._watch()
        self.weights, self.kinds, self.tied = _weights_of(module, statistics)
        self._original = ModuleCopy(module, self.weights, self.tied)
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
        self, borrowed: "ModuleCopy", weights: Tensors, x: Array, is_training: bool, tap: Hashable
    ) -> Pass:
        # A module changes these in place.
        changing = {k: weights[k].clone() for k, v in self.kinds.items() if v == "statistic"}
        with borrowed.holding({**weights, **changing}):
            module = borrowed.in_mode(is_training)
            tapped = [] if tap is None else [module.get_submodule(tap)]
            marks = {name: _mark(borrowed.current(name)) for name in self._constants}
            with _calls(tapped) as calls:
                outputs = self._outputs(module, self._put(x) if isinstance(x, np.ndarray) else x)
            for name, mark in marks.items():
                if _mark(borrowed.current(name)) != mark:
                    raise InputError(
                        f"The module changes its buffer {name} in only some steps, so it was taken "
                        "for a constant. Write to it in every step, as with torch.where."
                    )
            statistics = {name: borrowed.current(name) for name in changing}
        return Pass(outputs, statistics, tapped=calls[-1][1] if calls else None)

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

    def _outputs(self, module: Any, x: Array, form: Callable[[Array], Array] | None = None) -> Any:
        x, more = (form or self._form)(x).clone(), {}  # It may change its input in place.
        if self._takes_mask and self._data.vocab_size:
            more["attention_mask"] = (x != self._data.pad_id).long()
        if self._data.vocab_size and self._module_pad not in (None, self._data.pad_id):
            # The module finds a text's end by its own pad id.
            x = x.masked_fill(x == self._data.pad_id, self._module_pad)
        with operators.natively():
            outputs = module(x, **more)
        outputs = getattr(outputs, "logits", outputs)  # As Hugging Face's models give them.
        is_squeezed = len(x) == 1 and outputs.shape[:1] != (1,)
        return outputs[None] if is_squeezed else outputs

    def _input_form(self) -> Callable[[Array], Array]:
        """Return the first way of giving a batch that the module takes. Lazy layers get built."""
        data, x = self._data, self._put(self.probe_inputs())
        shapes = data.input_shape, (math.prod(data.input_shape),)
        forms: list[Callable[[Array], Array]] = [functools.partial(_shaped, s) for s in shapes]
        if len(data.input_shape) in (2, 3):
            # Two axes may as well be a sequence, and a dense layer takes an extra one in silence.
            convolves = any(isinstance(each, torch.nn.Conv2d) for each in self._module.modules())
            place = 0 if convolves or len(data.input_shape) == 3 else 1
            forms[place:place] = _channels_first, _planar
        forms = [*([] if self.vocab_size else forms), functools.partial(_ids, data.input_shape)]
        running, failures = [], []
        for form in forms:
            try:
                with torch.no_grad():
                    outputs = self._outputs(self._module.eval(), x, form)
            except (RuntimeError, ValueError, IndexError, AssertionError) as error:
                failures.append((tuple(form(x).shape), error))
                continue
            if fits(getattr(outputs, "shape", ()), len(x), data):
                return form
            running.append(form)
        if running:
            return running[0]  # `wrap` will say what is wrong with its outputs.
        tried, cause = failures[forms[0] is _channels_first]
        raise InputError(
            f"The module fails on a batch of the shape {tried}: {str(cause).rstrip('.')}. Its "
            "function can take the arguments input_shape and classes; for fedreg check, use --set "
            "input_shape=32x32x3 --set classes=10."
        ) from cause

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
                stack.enter_context(randomness.globally_seeded(int(key), self._device))
            elif seed is not None and self._has_dropout:
                stack.enter_context(randomness.SeededDropout(seed))
            elif seed is None and self._draws_in_scoring:
                stack.enter_context(randomness.globally_seeded(0, self._device))
            yield

    @contextlib.contextmanager
    def _borrowed(self) -> Iterator["ModuleCopy"]:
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


class ModuleCopy:
    """A thread's copy of a module, into which any weights can be put for one call."""

    def __init__(self, module: Any, weights: Collection[str], tied: Mapping[str, str]) -> None:
        self._module, self._names = module, (weights, tied)
        self._is_training: bool | None = None
        self._places: dict[str, list[tuple[dict[str, Array], str]]] = {}
        for name in (*weights, *tied):
            path, _, key = name.rpartition(".")
            owner = module.get_submodule(path)
            holder = owner._parameters if key in owner._parameters else owner._buffers
            self._places.setdefault(tied.get(name, name), []).append((holder, key))

    def copied(self) -> "ModuleCopy":
        """Return a copy that shares the tensors."""
        module = self._module
        shared = {id(each): each for each in (*module.parameters(), *module.buffers())}
        # What a pass has left behind, as weight norm does, can't be copied with its gradient.
        left = (value for each in module.modules() for value in vars(each).values())
        shared |= {id(t): t.detach() for t in left if torch.is_tensor(t) and not t.is_leaf}
        return ModuleCopy(copy.deepcopy(module, shared), *self._names)

    def in_mode(self, is_training: bool) -> Any:
        """Return the module, in the mode for training or for scoring."""
        if is_training != self._is_training:
            self._module.train(is_training)
            self._is_training = is_training
        return self._module

    def current(self, name: str) -> Array:
        """Return what the module holds as a weight now."""
        holder, key = self._places[name][0]
        return holder[key]

    @contextlib.contextmanager
    def holding(self, weights: Tensors) -> Iterator[None]:
        """Put some weights in place of the module's own, for a block."""
        before = {name: self.current(name) for name in self._places}
        try:
            for name, original in before.items():
                given = weights[name]
                given = given if given.dtype is original.dtype else given.to(original.dtype)
                self._set(name, given)
            yield
        finally:
            for name, original in before.items():
                self._set(name, original)

    def _set(self, name: str, value: Array) -> None:
        for holder, key in self._places[name]:
            holder[key] = value


def _takes_mask(module: Any) -> bool:
    """A wrapper, such as peft's, passes any keywords on to the model inside it."""
    parameters = inspect.signature(module.forward).parameters
    passes_on = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    return "attention_mask" in parameters or (
        passes_on and any(map(_takes_mask, module.children()))
    )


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


def _channels_first(x: Array) -> Array:
    """The channels stay last in memory, where convolutions are faster, but `view` may fail."""
    return x.permute(0, 3, 1, 2)


def _planar(x: Array) -> Array:
    return _channels_first(x).clone(memory_format=torch.contiguous_format)


def _shaped(shape: tuple[int, ...], x: Array) -> Array:
    return x.reshape(-1, *shape)


def _ids(shape: tuple[int, ...], x: Array) -> Array:
    return (x if x.ndim == 2 == 1 + len(shape) else x.reshape(-1, *shape)).long()
