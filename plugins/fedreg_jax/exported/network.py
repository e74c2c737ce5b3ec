"""A PyTorch module as a pure function of named weights, in JAX."""

import contextlib
import functools
import math
import threading
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from numpy.typing import NDArray

from fedreg import InputError, tree
from fedreg.engine import NotOnBackend
from fedreg.protocol import Adapter, Array, DataSpec, Model, Tensors, Tree
from fedreg_jax import convolution_rules
from fedreg_jax.exported.comparison import ROWS, require_agreement
from fedreg_jax.exported.graph import Graph
from fedreg_jax.exported.structure import require_32_bits, require_alike
from fedreg_jax.exported.values import Unsupported, failure
from fedreg_standard.models import wrapped
from fedreg_standard.models.own_network import Layer, Network, Pass
from fedreg_torch.module_network import ModuleNetwork

MOST_PRODUCTS = 20_000_000
"""For one example, in convolutions and recurrent layers. Beyond, PyTorch is faster on a CPU."""
MANY_ROWS = 256
"""A second size of batch, which shows what depends on the size. Scoring mostly needs it anyway."""
exporting = threading.Lock()


def adopt(module: Any, data: DataSpec) -> Model:
    """Return a module as a model. Raise `Unsupported` unless it is the same here as in PyTorch."""
    original = ModuleNetwork(module, data, _on_cpu)
    model = wrapped.wrap(original, data)
    network = ExportedNetwork(original)
    try:
        dtype = original.probe_inputs().dtype
        training, scoring = (network.graph(ROWS, dtype, mode) for mode in (True, False))
        for mode in (True, False):  # Making these compares them with the first two.
            require_32_bits(network.graph(MANY_ROWS, dtype, mode))
        require_agreement(training, scoring, original, data)
    except InputError:
        raise
    except Exception as error:
        raise failure("on JAX", error) from error
    return replace(model, network=network, mixes_rows=False)


class ExportedNetwork(Network):
    """It has a graph for each mode and size of batch. The original answers all questions."""

    separator = ModuleNetwork.separator
    heeds_mask = True

    def __init__(self, original: ModuleNetwork) -> None:
        self._original, self._graphs = original, dict[Hashable, Graph]()
        self.weights, self.kinds, self.tied = original.weights, original.kinds, original.tied
        self.joined, self.sample_others = original.joined, original.sample_others
        self.form = original.form
        self.input_shape, self.vocab_size = original.input_shape, original.vocab_size

    def __call__(
        self, weights: Tensors, x: Array, seed: Array | None, tap: Hashable = None
    ) -> Pass:
        return self.masked(weights, x, seed, tap, None)

    def masked(
        self, weights: Tensors, x: Array, seed: Array | None, tap: Hashable, mask: Array
    ) -> Pass:
        try:
            graph = self.graph(len(x), x.dtype, seed is not None, tap)
        except Unsupported as error:
            raise NotOnBackend(
                f"On jax the module can't take batches of {len(x)}, since {error}. Use -b torch."
            ) from error
        mask = jnp.ones(len(x)) if mask is None else mask
        seed = jnp.zeros(2, jnp.int32) if seed is None else seed
        run = convolution_rules.in_present_form(functools.partial(graph, mask=mask, seed=seed))
        own = {name: weights[name] for name in self.weights}
        outputs, statistics, tapped, others = run(own, x)
        return Pass(outputs, statistics, tapped=tapped, others=others)

    def graph(self, rows: int, dtype: Any, is_training: bool, tap: Hashable = None) -> Graph:
        """Return the function from the weights and a batch to the outputs, statistics and rest."""
        key = rows, np.dtype(dtype), is_training, tap
        with exporting:
            if key not in self._graphs:
                call = self._original.plainly()

                def function(weights: Tensors, x: Array) -> Tree:
                    found = call(weights, x, is_training, tap)
                    tapped = found.tapped if isinstance(found.tapped, torch.Tensor) else None
                    return found.outputs, found.statistics, tapped, found.others

                x = np.zeros((rows, *self.input_shape), dtype)
                graph = Graph(function, *_on_cpu((dict(self.weights), x)))
                # A single row is never padded, and PyTorch takes short cuts for it.
                if rows > 1 and (compared := self._graphs.get((ROWS, *key[1:]))):
                    require_alike(compared, graph)
                self._graphs[key] = graph
        return self._graphs[key]

    @functools.cached_property
    def head(self) -> Layer | None:
        return self._original.head

    def layers(self) -> Sequence[Layer]:
        return self._original.layers()

    def adapters(self) -> Sequence[Adapter]:
        return self._original.adapters()

    def probe(self, x: NDArray[Any]) -> Any:
        return self._original.probe(x)

    def looks_up(self) -> bool:
        targets = {str(node.target) for graph in self._graphs.values() for node in graph.nodes}
        return any(word in each for each in targets for word in ("embedding", "index", "gather"))

    def is_faster_in_pytorch(self) -> bool:
        """Return whether a CPU's time goes to what PyTorch has the better kernels for."""
        products = 0
        for node in next(iter(self._graphs.values())).nodes:
            given = torch.fx.node.map_arg(node.args, lambda each: each.meta.get("val"))
            if "convolution" in str(node.target):
                kernel, groups = given[1].shape, given[-1]
                is_depthwise = kernel[:2] == (groups, 1)
                if groups > 1 and not is_depthwise:
                    return True
                if math.prod((made := node.meta["val"]).shape[2:]) > convolution_rules.FEW_PIXELS:
                    products += made.numel() * math.prod(kernel[1:])
            elif str(node.target).endswith(".input"):
                products += math.prod(given[0].shape[:2]) * sum(each.numel() for each in given[2])
        return bool(products > MOST_PRODUCTS * ROWS)

    def eagerly(self) -> contextlib.AbstractContextManager[Any]:
        return jax.ensure_compile_time_eval()


def _on_cpu(arrays: Tree) -> Tree:
    return tree.map(torch.as_tensor, arrays)
