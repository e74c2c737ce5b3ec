"""What Linen and NNX modules share, as pure functions of named weights."""

import functools
import inspect
from abc import abstractmethod
from collections.abc import Callable, Collection, Hashable, Mapping
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from fedreg import InputError
from fedreg.protocol import Array, Kind, Tensors, warning
from fedreg_jax import convolution_rules
from fedreg_jax.layers import key_of
from fedreg_standard.models.own_network import Layer, Network, Pass

WHEN_TRAINING = {
    "train": True,
    "training": True,
    "is_train": True,
    "is_training": True,
    "deterministic": False,
    "use_running_average": False,
}
"""The flags by which modules commonly learn their mode."""
STILL_STATISTICS = warning("training doesn't change the statistics of some batch norms.")
Watcher: TypeAlias = Callable[[Layer, Any], None]
"""Is told of each call of a module, with its first argument."""


class FlaxNetwork(Network):
    """A module of either of Flax's two interfaces."""

    @abstractmethod
    def run(
        self, weights: Tensors, x: Array, key: Array | None, watch: Watcher | None, /, **more: bool
    ) -> tuple[Array, Tensors]:
        """Return the outputs, and all that is no parameter. What didn't change is not copied.

        `more` are further arguments for the module.
        """

    def sort(self, module: Any, weights: Tensors, parameters: Collection[str]) -> None:
        """Keep the initial weights, and find out which of them training changes."""
        changed, graph = self._traced(weights, {})
        for name, default in _unknown_flags(module).items():
            try:
                other, flipped = self._traced(weights, {name: not default})
            except Exception:  # Then it is no mode.
                continue
            if other != changed or _draws(flipped) != _draws(graph):
                raise InputError(
                    f"The model's argument {name} switches its dropout or its statistics, but "
                    "fedreg never sets it. If it means that the model is training, name it train. "
                    "Otherwise make it an attribute."
                )
        kinds: dict[str, Kind] = dict.fromkeys(weights, "frozen")
        kinds |= dict.fromkeys(changed, "statistic")
        kinds |= dict.fromkeys(parameters, "trainable")
        self._gathers = "gather" in str(graph)
        self.weights, self.kinds = jax.tree.map(np.asarray, weights), kinds
        if any(name.endswith("/var") and kind == "frozen" for name, kind in kinds.items()):
            self.notes = [*self.notes, STILL_STATISTICS]

    def _traced(self, weights: Tensors, more: Mapping[str, bool]) -> tuple[set[str], Any]:
        """Return the weights that a pass of training replaces, and its graph."""
        changed: set[str] = set()

        def trace(weights: Tensors, x: Array, key: Array) -> Array:
            outputs, after = self.run(weights, x, key, None, **more)
            changed.update(name for name in after if after[name] is not weights.get(name))
            return outputs

        graph = jax.make_jaxpr(trace)(weights, self.probe_inputs(), jax.random.key(0))
        return changed & weights.keys(), graph

    def __call__(
        self, weights: Tensors, x: Array, seed: Array | None, tap: Hashable = None
    ) -> Pass:
        def run(weights: Tensors, x: Array, key: Array | None) -> tuple[Array, Tensors, Array]:
            inputs = [None]

            def watch(layer: Layer, first: Any) -> None:
                if layer.name == tap:
                    inputs.append(first)

            return *self.run(weights, x, key, None if tap is None else watch), inputs[-1]

        fast = convolution_rules.in_present_form(run)
        outputs, after, tapped = fast(weights, x, None if seed is None else key_of(seed))
        statistics = {k: v for k, v in after.items() if self.kinds[k] == "statistic"}
        return Pass(outputs, statistics, tapped=tapped)

    def looks_up(self) -> bool:
        return self._gathers

    def eagerly(self) -> Any:
        return jax.ensure_compile_time_eval()

    def layers(self) -> list[Layer]:
        called: list[Layer] = []

        def trace(weights: Tensors, x: Array) -> None:
            self.run(weights, x, None, lambda layer, _: called.append(layer))

        jax.eval_shape(trace, self.weights, self.probe_inputs())
        return called

    def placed(self, weights: Tensors) -> Tensors:
        return {name: jnp.asarray(value) for name, value in weights.items()}

    def probe(self, x: NDArray[Any]) -> Any:
        return self._scored(self.weights, x)

    @functools.cached_property
    def _scored(self) -> Callable[..., Any]:
        return jax.jit(lambda weights, x: self.run(weights, x, None, None)[0])


def _draws(graph: Any) -> bool:
    return "random_bits" in str(graph)


def _unknown_flags(module: Any) -> dict[str, bool]:
    """Return a module's boolean arguments and their defaults, unless one is known as its mode."""
    arguments = inspect.signature(module.__call__).parameters
    flags = {name: e.default for name, e in arguments.items() if isinstance(e.default, bool)}
    return flags if WHEN_TRAINING.keys().isdisjoint(arguments) else {}


def mode_flags(among: Collection[str], training: bool) -> dict[str, bool]:
    """Return the values of those of some names that tell a module its mode."""
    return {name: value == training for name, value in WHEN_TRAINING.items() if name in among}
