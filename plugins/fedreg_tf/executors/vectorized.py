"""The vectorized engine in TensorFlow."""

from collections.abc import Callable

import tensorflow as tf

from fedreg import tree
from fedreg.engine.executors.vectorized import VectorEngine
from fedreg.protocol import Array, Tree
from fedreg_tf import graphs
from fedreg_tf.executors.compiling import Compiling


class TensorFlowVectorEngine(Compiling, VectorEngine):
    def vectorize(self, function: Callable[..., Tree], *stacked: Tree) -> Tree:
        results = []

        def flat(leaves: list[Array]) -> list[Array]:
            results.append(function(*tree.unflatten(stacked, leaves)))
            return tree.leaves(results[-1])

        leaves, token = tree.leaves(stacked), graphs.is_vectorizing.set(True)
        # What it can't vectorize, it logs with a traceback before it raises.
        logger = tf.get_logger()
        was_disabled, logger.disabled = logger.disabled, True
        try:
            found = tf.vectorized_map(flat, leaves, fallback_to_while_loop=False, warn=False)
        finally:
            graphs.is_vectorizing.reset(token)
            logger.disabled = was_disabled
        count, shapes = leaves[0].shape[0], (each.shape for each in tree.leaves(results[-1]))
        shaped = [tf.ensure_shape(x, (count, *s)) for x, s in zip(found, shapes, strict=True)]
        return tree.unflatten(results[-1], shaped)

    def loop(self, count: Array, body: Callable[[Array, Tree], Tree], carry: Tree) -> Tree:
        return graphs.loop(tf.constant(0), count, body, carry)

    def compile_chunk(self, function: Callable[..., Tree], *specs: Tree) -> Callable[..., Tree]:
        return self._compile_clients(function, specs)

    def scatter_rows(self, stacked: Array, rows: Array, values: Array) -> Array:
        return tf.tensor_scatter_nd_update(stacked, rows[:, None], values)

    def is_out_of_memory(self, error: Exception) -> bool:
        return isinstance(error, tf.errors.ResourceExhaustedError)
