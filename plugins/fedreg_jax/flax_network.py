"""What Linen and NNX modules share, as pure functions of named weights."""

import inspect
from abc import abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from fedreg.protocol import Array, Kind, Tensors
from fedreg_jax import convolution_rules
from fedreg_jax.layers import key_of
from fedreg_jax.rewriting import rewritten
from fedreg_standard.models.wrapped import Layer, Network, Pass

WHEN_TRAINING = {
    "train": True,
    "training": True,
    "is_train": True,
    "is_training": True,
    "deterministic": False,
    "use_running_average": False,
}
"""The flags by which modules commonly learn their mode."""
Watcher: TypeAlias = Callable[[Layer, Any], None]
"""Is told of each call of a module, with its first argument."""


class FlaxNetwork(Network):
    """A module of either of Flax's two interfaces."""

    @abstractmethod
    def run(
        self, weights: Tensors, x: Array, key: Array | None, watch: Watcher | None = None
    ) -> tuple[Array, Tensors]:
        """Return the outputs, and all that is no parameter. What didn't change is not copied."""

    def sort(self, module: Any, weights: Tensors, parameters: Collection[str]) -> None:
        """Keep the initial weights, and find out which of them training changes."""
        kinds: dict[str, Kind] = dict.fromkeys(weights, "trainable")

        def trace(weights: Tensors, x: Array) -> None:
            after = self.run(weights, x, jax.random.key(0))[1]
            for name in weights.keys() - parameters:
                kinds[name] = "frozen" if after[name] is weights[name] else "statistic"

        jax.eval_shape(trace, weights, self.probe_inputs())
        self.weights, self.kinds = jax.tree.map(np.asarray, weights), kinds
        self.notes = [*self.notes, *_doubts(module, kinds)]

    def __call__(
        self, weights: Tensors, x: Array, seed: Array | None, tap: Hashable = None
    ) -> Pass:
        def run(weights: Tensors, x: Array, key: Array | None) -> tuple[Array, Tensors, Array]:
            inputs = [None]

            def watch(layer: Layer, first: Any) -> None:
                if layer.name == tap:
                    inputs.append(first)

            return *self.run(weights, x, key, None if tap is None else watch), inputs[-1]

        rules = convolution_rules.of_a_model()
        fast = rewritten(run, *rules) if rules else run
        outputs, after, tapped = fast(weights, x, None if seed is None else key_of(seed))
        statistics = {k: v for k, v in after.items() if self.kinds[k] == "statistic"}
        return Pass(outputs, statistics, tapped=tapped)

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
        return jax.jit(lambda weights: self.run(weights, jnp.asarray(x), None)[0])(self.weights)


def _doubts(module: Any, kinds: Mapping[str, Kind]) -> Iterator[str]:
    """Warn of signs that a module never learns that it is training."""
    arguments = inspect.signature(module.__call__).parameters
    if WHEN_TRAINING.keys().isdisjoint(arguments):
        for name in (name for name, each in arguments.items() if isinstance(each.default, bool)):
            yield f"Warning: the model's argument {name} is never set. Name a mode train."
    if any(name.endswith("/var") and kind == "frozen" for name, kind in kinds.items()):
        yield "Warning: training doesn't change the statistics of some of the model's batch norms."


def mode_flags(among: Collection[str], training: bool) -> dict[str, bool]:
    """Return the values of those of some names that tell a module its mode."""
    return {name: value == training for name, value in WHEN_TRAINING.items() if name in among}
