"""A module of Flax's Linen, as a pure function of named weights."""

import dataclasses
import functools
import inspect
from typing import Any

import jax
from flax import linen, traverse_util

from fedreg.protocol import Array, DataSpec, Tensors
from fedreg_jax.flax_network import FlaxNetwork, Watcher, mode_flags
from fedreg_standard.models.own_network import Layer


class LinenNetwork(FlaxNetwork):
    def __init__(self, module: Any, data: DataSpec, seed: int) -> None:
        self._module, self.input_shape, self.vocab_size = module, data.image_shape, data.vocab_size
        training, flags = self._in_mode(True)
        variables = jax.jit(lambda key, x: training.init(key, x, **flags))(
            jax.random.key(seed), self.probe_inputs()
        )
        # What a module sows is a tuple, and no state.
        flat = traverse_util.flatten_dict(linen.unbox(variables))
        flat = {path: value for path, value in flat.items() if not isinstance(value, tuple)}
        self._paths = {"/".join(path).removeprefix("params/"): path for path in flat}
        self._mutable = sorted({path[0] for path in flat} - {"params"})
        parameters = {name for name, path in self._paths.items() if path[0] == "params"}
        self.sort(module, {name: flat[path] for name, path in self._paths.items()}, parameters)

    def run(
        self, weights: Tensors, x: Array, key: Array | None, watch: Watcher | None, /, **more: bool
    ) -> tuple[Array, Tensors]:
        if watch:
            with linen.intercept_methods(functools.partial(self._intercept, watch)):
                return self.run(weights, x, key, None, **more)
        variables = traverse_util.unflatten_dict({p: weights[k] for k, p in self._paths.items()})
        module, flags = self._in_mode(key is not None)
        flags |= more
        if key is None:
            return module.apply(variables, x, **flags), {}
        # Any stream that isn't given, such as dropout's, is derived from this one.
        rngs = {"params": key}
        outputs, after = module.apply(variables, x, rngs=rngs, mutable=self._mutable, **flags)
        return outputs, traverse_util.flatten_dict(after, sep="/")

    def _intercept(self, watch: Watcher, call: Any, arguments: Any, keywords: Any, of: Any) -> Any:
        if of.method_name != "setup" and of.module.scope is not None:
            place = of.module.path
            own = [name for name, path in self._paths.items() if path[1:-1] == place]
            first = next(iter((*arguments, *keywords.values())), None)
            watch(Layer(place, own, isinstance(of.module, linen.BatchNorm)), first)
        return call(*arguments, **keywords)

    def _in_mode(self, training: bool) -> tuple[Any, dict[str, bool]]:
        fields = [field.name for field in dataclasses.fields(self._module)]
        flags = mode_flags(inspect.signature(self._module.__call__).parameters, training)
        return self._module.clone(**mode_flags(set(fields) - flags.keys(), training)), flags
