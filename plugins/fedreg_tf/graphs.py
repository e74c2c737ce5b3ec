"""Tracing functions of trees into TensorFlow graphs, and looping in them."""

import contextvars
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from fedreg import tree
from fedreg.protocol import Array, ArraySpec, Tree, spec_of

is_vectorizing = contextvars.ContextVar("is_vectorizing", default=False)
"""Whether `tf.vectorized_map` is tracing, which can't take every operation."""


def trace(function: Callable[..., Tree], arguments: Tree, xla: bool = False) -> tuple[Any, Tree]:
    """Return a graph from the arguments' leaves to the result's, and the result's specs."""
    specs = []

    def flat(*leaves: Any) -> list[Any]:
        result = tree.map(tf.convert_to_tensor, function(*tree.unflatten(arguments, leaves)))
        specs.append(tree.map(spec_of, result))
        return tree.leaves(result)

    signature = [tf.TensorSpec(leaf.shape, leaf.dtype) for leaf in tree.leaves(arguments)]
    traced = tf.function(flat, autograph=False, jit_compile=xla)
    return traced.get_concrete_function(*signature), specs[-1]


def compile_on(
    device: str,
    function: Callable[..., Tree],
    arguments: Tree,
    xla: bool = False,
    tf32: bool = False,
) -> Callable[..., Tree]:
    """Trace `function`, and call it once, since TensorFlow optimizes a graph at its first call."""
    with tf.device(device):
        graph, specs = trace(function, arguments, xla)

    def call(*arguments: Tree) -> Tree:
        if "GPU" in device:  # There is no setting for one graph alone.
            tf.config.experimental.enable_tensor_float_32_execution(tf32)
        with tf.device(device):
            leaves = [tf.convert_to_tensor(leaf) for leaf in tree.leaves(arguments)]
            return tree.unflatten(specs, graph(*leaves))

    def zeros(leaf: Any) -> Any:
        return np.zeros(leaf.shape, leaf.dtype) if isinstance(leaf, ArraySpec) else leaf

    call(*tree.map(zeros, arguments))
    return call


def operations(function: Callable[..., Tree], arguments: Tree) -> list[Any]:
    """Return the definitions of the operations in a function, and in those that it calls."""
    graph = trace(function, arguments)[0].graph
    written = graph.as_graph_def()
    nodes = [*written.node, *(node for each in written.library.function for node in each.node_def)]
    return [graph.op_def_for_type(name) for name in {node.op for node in nodes}]


def loop(first: Array, last: Array, body: Callable[[Array, Tree], Tree], carry: Tree) -> Tree:
    """Return the carry after `body(index, carry)` for each index from `first` to before `last`."""

    def keep_shape(old: Array, new: Array) -> Array:
        if isinstance(old, tf.TensorArray) or new.shape.is_fully_defined():
            return new
        return tf.ensure_shape(new, old.shape)

    def advance(index: Array, *leaves: Array) -> list[Array]:
        new = tree.leaves(body(index, tree.unflatten(carry, leaves)))
        return [index + 1, *map(keep_shape, leaves, new)]

    _, *leaves = tf.while_loop(
        lambda index, *_: index < last,
        advance,
        [first, *tree.leaves(carry)],
        parallel_iterations=1,
    )
    return tree.unflatten(carry, leaves)


def add_rows(table: Array, rows: Array, values: Array) -> Array:
    """Return `table` with `values[i]` added to its row `rows[i]`. Rows may repeat."""
    if is_vectorizing.get():
        return table + tf.math.unsorted_segment_sum(values, rows, table.shape[0])
    return tf.tensor_scatter_nd_add(table, rows[:, None], values)


def vectorized(function: Callable[..., Tree], stacked: Tree, may_loop: bool) -> Tree:
    """Apply a function to each row of some trees. Unless it `may_loop`, it raises if it must."""
    results = []

    def flat(leaves: list[Array]) -> list[Array]:
        results.append(function(*tree.unflatten(stacked, leaves)))
        return tree.leaves(results[-1])

    leaves, token = tree.leaves(stacked), is_vectorizing.set(True)
    # What it can't vectorize, it logs with a traceback.
    logger = tf.get_logger()
    was_disabled, logger.disabled = logger.disabled, True
    try:
        found = tf.vectorized_map(flat, leaves, fallback_to_while_loop=may_loop, warn=False)
    finally:
        is_vectorizing.reset(token)
        logger.disabled = was_disabled
    count, shapes = leaves[0].shape[0], (each.shape for each in tree.leaves(results[-1]))
    shaped = [tf.ensure_shape(x, (count, *s)) for x, s in zip(found, shapes, strict=True)]
    return tree.unflatten(results[-1], shaped)
