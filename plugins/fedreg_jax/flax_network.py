"""A Flax module, of Linen or of NNX, as a pure function of named weights."""

import dataclasses
import inspect
from abc import abstractmethod
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen, nnx, traverse_util
from numpy.typing import NDArray

from fedreg.protocol import Array, DataSpec, Kind, Tensors
from fedreg_jax.layers import key_of
from fedreg_standard.models.wrapped import Network, Pass, probe_inputs

WHEN_TRAINING = {
    "train": True,
    "training": True,
    "is_train": True,
    "is_training": True,
    "deterministic": False,
    "use_running_average": False,
}
"""The flags by which modules commonly learn their mode."""


def network_of(module: Any, data: DataSpec, seed: int, got_seed: bool) -> Network | None:
    """Return a module as a network, if it is Flax's."""
    if isinstance(module, linen.Module):
        return _Linen(module, data, seed)
    return _Nnx(module, data, got_seed) if isinstance(module, nnx.Module) else None


class _Flax(Network):
    @abstractmethod
    def run(self, weights: Tensors, x: Array, key: Array | None) -> tuple[Array, Tensors]:
        """Return the outputs, and all that is no parameter. What didn't change is not copied."""

    def sort(self, module: Any, weights: Tensors, parameters: Collection[str]) -> None:
        """Keep the initial weights, and find out which of them training changes."""
        kinds: dict[str, Kind] = dict.fromkeys(weights, "trainable")

        def trace(weights: Tensors, x: Array) -> None:
            after = self.run(weights, x, jax.random.key(0))[1]
            for name in weights.keys() - parameters:
                kinds[name] = "frozen" if after[name] is weights[name] else "statistic"

        jax.eval_shape(trace, weights, probe_inputs(self.input_shape))
        self.weights, self.kinds = jax.tree.map(np.asarray, weights), kinds
        self.notes = [*self.notes, *_doubts(module, kinds)]

    def __call__(self, weights: Tensors, x: Array, seed: Array | None) -> Pass:
        outputs, after = self.run(weights, x, None if seed is None else key_of(seed))
        return Pass(outputs, {k: v for k, v in after.items() if self.kinds[k] == "statistic"})

    def probe(self, x: NDArray[Any]) -> Any:
        return jax.jit(lambda weights: self.run(weights, jnp.asarray(x), None)[0])(self.weights)


class _Linen(_Flax):
    def __init__(self, module: Any, data: DataSpec, seed: int) -> None:
        self._module, self.input_shape = module, data.image_shape
        training, flags = self._in_mode(True)
        variables = jax.jit(lambda key, x: training.init(key, x, **flags))(
            jax.random.key(seed), probe_inputs(self.input_shape)
        )
        # What a module sows is a tuple, and no state.
        flat = traverse_util.flatten_dict(linen.unbox(variables))
        flat = {path: value for path, value in flat.items() if not isinstance(value, tuple)}
        self._paths = {"/".join(path).removeprefix("params/"): path for path in flat}
        self._mutable = sorted({path[0] for path in flat} - {"params"})
        parameters = {name for name, path in self._paths.items() if path[0] == "params"}
        self.sort(module, {name: flat[path] for name, path in self._paths.items()}, parameters)

    def run(self, weights: Tensors, x: Array, key: Array | None) -> tuple[Array, Tensors]:
        variables = traverse_util.unflatten_dict({p: weights[k] for k, p in self._paths.items()})
        module, flags = self._in_mode(key is not None)
        if key is None:
            return module.apply(variables, x, **flags), {}
        # Any stream that isn't given, such as dropout's, is derived from this one.
        rngs = {"params": key}
        outputs, after = module.apply(variables, x, rngs=rngs, mutable=self._mutable, **flags)
        return outputs, traverse_util.flatten_dict(after, sep="/")

    def _in_mode(self, training: bool) -> tuple[Any, dict[str, bool]]:
        fields = [field.name for field in dataclasses.fields(self._module)]
        flags = _flags(inspect.signature(self._module.__call__).parameters, training)
        return self._module.clone(**_flags(set(fields) - flags.keys(), training)), flags


class _Nnx(_Flax):
    def __init__(self, module: Any, data: DataSpec, got_seed: bool) -> None:
        self.input_shape = data.image_shape
        if not got_seed:
            self.notes = [
                "Warning: the model's function takes no seed, so all seeds may start from the same "
                "weights. Give it the argument seed, for nnx.Rngs(seed)."
            ]
        self._graph, self._random, self._state = nnx.split(module, nnx.RngState, ...)
        self.sort(module, _flat(self._state), _flat(nnx.state(module, nnx.Param)).keys())

    def run(self, weights: Tensors, x: Array, key: Array | None) -> tuple[Array, Tensors]:
        values = [weights[name] for name in _flat(self._state)]
        state = jax.tree.unflatten(jax.tree.structure(self._state), values)
        streams, structure = jax.tree.flatten(self._random)
        if key is not None:
            streams = [_reseeded(old, jax.random.fold_in(key, i)) for i, old in enumerate(streams)]
        module = nnx.merge(self._graph, jax.tree.unflatten(structure, streams), state)
        (module.eval if key is None else module.train)()
        outputs = module(
            x, **_flags(inspect.signature(module.__call__).parameters, key is not None)
        )
        _, _, after = nnx.split(module, nnx.RngState, ...)
        return outputs, {name: value for name, value in _flat(after).items() if name in weights}


def _doubts(module: Any, kinds: Mapping[str, Kind]) -> Iterator[str]:
    """Warn of signs that a module never learns that it is training."""
    arguments = inspect.signature(module.__call__).parameters
    if WHEN_TRAINING.keys().isdisjoint(arguments):
        for name in (name for name, each in arguments.items() if isinstance(each.default, bool)):
            yield f"Warning: the model's argument {name} is never set. Name a mode train."
    if any(name.endswith("/var") and kind == "frozen" for name, kind in kinds.items()):
        yield "Warning: training doesn't change the statistics of some of the model's batch norms."


def _flags(among: Collection[str], training: bool) -> dict[str, bool]:
    return {name: value == training for name, value in WHEN_TRAINING.items() if name in among}


def _flat(state: Any) -> Tensors:
    """Return the arrays of an NNX state by name, in the order of its leaves."""
    return {
        "/".join(str(step.key) for step in path if hasattr(step, "key")): leaf
        for path, leaf in jax.tree.leaves_with_path(state)
    }


def _reseeded(old: Array, key: Array) -> Array:
    """Replace a stream's key, or keys. Its count stays."""
    if not jnp.issubdtype(old.dtype, jax.dtypes.prng_key):
        return old
    return jax.random.split(key, old.shape)
