"""TensorFlow as a back end."""

import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

import tensorflow as tf

from fedreg import InputError, tree
from fedreg.engine import Backend
from fedreg.protocol import Array, DataSpec, Model, Tensors, Tree, warning
from fedreg_standard.models import wrapped
from fedreg_tf import executors, graphs, xp
from fedreg_tf.executors import device_name
from fedreg_tf.layers import TensorFlowLayers


class TensorFlowBackend(Backend):
    """TensorFlow, on the first CPU or GPU."""

    xp = xp
    shares_programs = True

    def __init__(self, device: Literal["auto", "cpu", "gpu"], owns_process: bool) -> None:
        self._gpus = [] if device == "cpu" else tf.config.list_physical_devices("GPU")[:1]
        cause = None if self._gpus or device == "cpu" else _why_no_gpu()
        if device == "gpu" and not self._gpus:
            missing = (
                "TensorFlow finds no GPU. It needs one, and its CUDA build (fedreg's extra "
                "'tf-cuda')."
            )
            raise InputError(f"{cause or missing} To run on the CPU, use --device cpu.")
        self.start_notes = [warning(f"it ran on the CPU. {cause}")] if cause else []
        self.draws_noise = bool(self._gpus)
        self.device = "gpu" if self._gpus else "cpu"
        # It reorders a + b + c differently in each graph, so that a seed wouldn't repeat. There is
        # no setting for one graph alone.
        tf.config.optimizer.set_experimental_options({"arithmetic_optimization": False})
        if owns_process:
            tf.config.set_visible_devices(self._gpus, "GPU")
            if self.device == "cpu":
                # With a lane on every core, splitting an operation costs more than it gains.
                tf.config.threading.set_intra_op_parallelism_threads(1)

    def describe(self) -> dict[str, Any]:
        name = "cpu"
        if self._gpus:
            name = tf.config.experimental.get_device_details(self._gpus[0]).get(
                "device_name", "gpu"
            )
        return {
            "device_name": name,
            "precision": "float32",
            "versions": {"tensorflow": tf.__version__},
        }

    def put(self, arrays: Tree) -> Tree:
        with tf.device(device_name(self)):
            return tree.map(tf.identity, arrays)

    def grad(
        self, function: Callable[[Tensors], tuple[Array, Tree]], at: Tensors
    ) -> tuple[Tensors, Tree]:
        # Copies, or the tape would also follow a use of the same tensors that `function` holds.
        at = tree.map(tf.identity, at)
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(at)
            value, rest = function(at)
        gradients = tape.gradient(value, at, unconnected_gradients="zero")
        # An embedding's gradient is a list of rows with repeats; making it dense adds them up.
        return tree.map(tf.convert_to_tensor, gradients), rest

    def add_rows(self, table: Array, rows: Array, values: Array) -> Array:
        return graphs.add_rows(table, rows, values)

    def largest_entries(self, values: Array, count: int) -> Array:
        places = tf.math.top_k(tf.abs(values), count, sorted=False).indices
        return graphs.add_rows(tf.zeros(values.shape), places, tf.ones(count)) > 0

    def while_loop(
        self, goes_on: Callable[[Tree], Array], step: Callable[[Tree], Tree], carry: Tree
    ) -> Tree:
        leaves = tf.while_loop(
            lambda *leaves: goes_on(tree.unflatten(carry, leaves)),
            lambda *leaves: tree.leaves(step(tree.unflatten(carry, leaves))),
            tree.leaves(carry),
        )
        return tree.unflatten(carry, leaves)

    def loop(
        self, count: Array, body: Callable[[Array, Tree], Tree], carry: Tree, most: int | None
    ) -> Tree:
        return graphs.loop(tf.constant(0), count, body, carry)

    def adopt(self, network: Any, data: DataSpec, seed: int, got_seed: bool) -> Model | None:
        keras = sys.modules.get("keras")
        if keras is None or not isinstance(network, getattr(keras, "Layer", ())):
            return None
        from fedreg_tf.keras_network import KerasNetwork  # Keras is slow to import.

        return wrapped.wrap(KerasNetwork(network, data), data)

    def shifted(self, bits: Array, places: int) -> Array:
        return tf.bitwise.right_shift(bits, places)

    def erfinv(self, values: Array) -> Array:
        return tf.math.erfinv(values)

    def precisions(self, model: Model) -> Sequence[str]:
        found = ["float32", "tf32"] if self._gpus else ["float32"]
        return [*found, "bfloat16"] if isinstance(model, TensorFlowLayers) else found

    def shapes(self, function: Callable[..., Tree], *arguments: Tree) -> Tree:
        return graphs.trace(function, arguments)[1]

    engine = executors.engine


def _why_no_gpu() -> str | None:
    """Return a sentence, if the machine has NVIDIA's driver and TensorFlow might have used it."""
    if not Path("/dev/nvidiactl").exists() or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    if not tf.test.is_built_with_cuda():
        return "This machine has a GPU, but this build of TensorFlow has no CUDA."
    return (
        "TensorFlow could not start this machine's GPU. It writes the cause to its log, and the "
        "usual one is that fedreg's extra 'tf-cuda' is not installed."
    )
