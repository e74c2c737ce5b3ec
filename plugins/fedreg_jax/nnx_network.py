"""A module of Flax's NNX, as a pure function of named weights."""

import inspect
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from fedreg.protocol import Array, DataSpec, Tensors, warning
from fedreg_jax.flax_network import FlaxNetwork, Watcher, mode_flags
from fedreg_standard.models.own_network import Layer


class NnxNetwork(FlaxNetwork):
    def __init__(self, module: Any, data: DataSpec, got_seed: bool) -> None:
        self.input_shape, self.vocab_size = data.image_shape, data.vocab_size
        if not got_seed:
            self.notes = [
                warning(
                    "the model's function takes no seed, so all seeds may start from the same "
                    "weights. Give it the argument seed, for nnx.Rngs(seed)."
                )
            ]
        self._graph, self._random, self._state = nnx.split(module, nnx.RngState, ...)
        self.sort(module, _flat(self._state), _flat(nnx.state(module, nnx.Param)).keys())

    def run(
        self, weights: Tensors, x: Array, key: Array | None, watch: Watcher | None, /, **more: bool
    ) -> tuple[Array, Tensors]:
        values = [weights[name] for name in _flat(self._state)]
        state = jax.tree.unflatten(jax.tree.structure(self._state), values)
        streams, structure = jax.tree.flatten(self._random)
        if key is not None:
            streams = [_reseeded(old, jax.random.fold_in(key, i)) for i, old in enumerate(streams)]
        module = nnx.merge(self._graph, jax.tree.unflatten(structure, streams), state)
        (module.eval if key is None else module.train)()
        flags = mode_flags(inspect.signature(module.__call__).parameters, key is not None)
        if watch:
            _watch(module, list(weights), watch)
        outputs = module(x, **flags, **more)
        _, _, after = nnx.split(module, nnx.RngState, ...)
        return outputs, {name: value for name, value in _flat(after).items() if name in weights}


def _watch(module: Any, names: list[str], watch: Watcher) -> None:
    """Have a copy of a module tell of its layers' calls. NNX has no hook, so each is subclassed."""

    def watching(layer: Layer, plain: Any) -> Any:
        def call(self: Any, *arguments: Any, **keywords: Any) -> Any:
            watch(layer, next(iter((*arguments, *keywords.values())), None))
            return plain.__call__(self, *arguments, **keywords)

        return type(plain.__name__, (plain,), {"__call__": call})

    for path, each in list(nnx.iter_graph(module)):
        place = "/".join(map(str, path))
        own = [name for name in names if name.rpartition("/")[0] == place]
        if own and isinstance(each, nnx.Module) and callable(each):
            layer = Layer(place, own, isinstance(each, nnx.BatchNorm))
            object.__setattr__(each, "__class__", watching(layer, type(each)))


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
