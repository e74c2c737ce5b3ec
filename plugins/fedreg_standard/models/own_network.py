"""A network of a framework's own library as a pure function, which each framework supplies."""

import contextlib
import functools
import itertools
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedreg.protocol import Adapter, Array, Kind, Tensors

BESIDE_THE_HEAD = 3
"""So many of the layers before the last may be branches of the head, as adapters are."""


class Pass(NamedTuple):
    """What one call of a network gives."""

    outputs: Array
    statistics: Tensors
    penalty: Array = 0.0
    """What its regularizers add to the training loss."""
    tapped: Array = None
    """The input of the layer that was asked for."""
    others: Sequence[Array] = ()
    """In training, the arrays that it returns beside its outputs, for a user's loss."""


class Layer(NamedTuple):
    """One of a network's layers."""

    name: Hashable
    """What stands for it in a call of the network."""
    weights: Sequence[str]
    """Its own, without those of the layers inside it."""
    is_batch_norm: bool


class Network(ABC):
    """A network as a pure function of named weights."""

    input_shape: tuple[int, ...]
    weights: Mapping[str, NDArray[Any]]
    kinds: Mapping[str, Kind]
    notes: Sequence[str] = ()
    tied: Mapping[str, str] = {}
    """As `Model.weight_aliases` gives them."""
    separator = "/"
    """In a weight's name, this stands between a layer and what is inside it."""
    vocab_size = 0
    """As in `DataSpec`."""
    heeds_mask = False
    """Whether it is known to leave a batch's padding out of its statistics."""

    @abstractmethod
    def __call__(
        self, weights: Tensors, x: Array, seed: Array | None, tap: Hashable = None
    ) -> Pass:
        """Run it: for training if there is a seed. `tap` names a layer whose input is wanted."""

    def masked(
        self, weights: Tensors, x: Array, seed: Array | None, tap: Hashable, mask: Array
    ) -> Pass:
        """Run it on a batch that may be padded. Only a network that `heeds_mask` looks at that."""
        return self(weights, x, seed, tap)

    @abstractmethod
    def layers(self) -> Sequence[Layer]:
        """Return the layers in the order in which they are called, a repeated one each time."""

    @abstractmethod
    def probe(self, x: NDArray[Any]) -> Any:
        """Return its outputs at the initial weights, now."""

    def adapters(self) -> Sequence[Adapter]:
        """As `Model.adapters`."""
        return ()

    def looks_up(self) -> bool:
        """Return whether compiled code may use its inputs as indices, and not check their range.

        `probe` must then raise, or give NaN, for an index that is out of range.
        """
        return False

    @abstractmethod
    def eagerly(self) -> AbstractContextManager[Any]:
        """Have the block compute values, even while a step is being traced."""

    def placed(self, weights: Tensors) -> Tensors:
        """Return NumPy's arrays as a call takes them."""
        return weights

    def on_host(self, outputs: Array) -> NDArray[Any]:
        """Return a call's outputs as NumPy's."""
        return np.asarray(outputs)

    def in_precision(self, asked: str) -> AbstractContextManager[Any]:
        """Have the calls in a block follow `ctx.precision`, unless the engine sees to that."""
        return contextlib.nullcontext()

    def probe_inputs(self) -> NDArray[Any]:
        """Return a few inputs on which to see what it does."""
        rng, shape = np.random.default_rng(0), (5, *self.input_shape)
        if self.vocab_size:
            return rng.integers(self.vocab_size, size=shape, dtype=np.int32)
        return rng.random(shape, np.float32)

    def unzeroed(self, rng: np.random.Generator) -> Tensors:
        """Return the weights. One of zeros, as an adapter has, would hide others, and is drawn."""
        return {
            k: v
            if v.any() or v.dtype.kind != "f" or self.kinds[k] != "trainable"
            else rng.normal(0, 0.1, v.shape).astype(v.dtype)
            for k, v in self.weights.items()
        }

    @functools.cached_property
    def head(self) -> Layer | None:
        """The last layer that the output depends on, with any adapters beside it.

        The network itself may use weights of its own after it. A scale or a bias then joins the
        head. A matrix is the true head, but is no layer, so then there is none.
        """
        called = self.layers()
        learnt = [
            n
            for n, kind in self.kinds.items()
            if kind == "trainable" or (kind == "frozen" and self.weights[n].ndim > 1)
        ]
        layers = [each for each in reversed(called) if set(each.weights) & set(learnt)]
        layers = list(itertools.dropwhile(lambda each: not self._sways(each.weights), layers))
        if not layers:
            return None
        last, *before = layers[: 1 + BESIDE_THE_HEAD]
        path = last.weights[0].split(self.separator)[:-1]

        def shared(name: str) -> list[str]:
            pairs = zip(path, name.split(self.separator)[:-1], strict=False)
            return [one for one, _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)]

        around = [n for n in learnt if len(shared(n)) == n.count(self.separator) < len(path)]
        near = [*around, *(name for each in before for name in each.weights if name in learnt)]
        beside = [
            name
            for name in dict.fromkeys(near)
            if name not in last.weights and not self._sways([name], last) and self._sways([name])
        ]
        if scopes := [shared(name) for name in beside if shared(name)]:
            scope = self.separator.join(min(scopes))
            whole = next((each for each in called if each.name == scope), last)
            inside = [name for name in self.kinds if name.startswith(scope + self.separator)]
            last = whole._replace(weights=inside)
        later = [name for name in beside if name in around and name not in last.weights]
        if any(self.weights[name].ndim > 1 for name in later):
            return None
        return last._replace(weights=[*last.weights, *later])

    def _sways(self, names: Sequence[str], layer: Layer | None = None) -> bool:
        """Return whether some weights have a say in a layer's input, or else in the outputs."""
        x, rng = self.probe_inputs(), np.random.default_rng(0)
        old = self.unzeroed(rng)
        nudged = {k: (old[k] + rng.random(old[k].shape)).astype(old[k].dtype) for k in names}
        with self.eagerly():
            passes = [
                self(self.placed(w), x, None, layer and layer.name) for w in (old, old | nudged)
            ]
            found = [each.tapped if layer else each.outputs for each in passes]
            return found[0] is None or not np.array_equal(
                self.on_host(found[0]), self.on_host(found[1])
            )
