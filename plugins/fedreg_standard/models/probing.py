"""Trying a user's network on made-up rows, to learn what it can be trusted with."""

import math
import re
import textwrap
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from fedreg import InputError
from fedreg.protocol import DataSpec, LinearHead, Tensors
from fedreg_standard.models.own_network import Network

ROUNDING, TRIALS = 1e-4, 16
Meaning = Literal["logits", "probabilities", "log-probabilities", "logit", "probability"]
"""What a network's outputs are. The last two are one number, for the second of two classes."""


def fits(shape: Sequence[int], rows: int, data: DataSpec) -> bool:
    """Return whether a network's outputs for so many rows have a shape that suits the data.

    One number can tell two classes apart, and a text may have only one token with a label.
    """
    shapes = [(data.outputs,), *([(), (1,)] if data.classes in (0, 2) else [])]
    shapes = [shapes[0], (*data.input_shape, data.outputs)] if data.has_token_labels else shapes
    return tuple(shape) in [(rows, *each) for each in shapes]


def meaning_of(network: Network, is_training: bool) -> Meaning:
    """Return what a classifier's outputs are. A softmax's, taken as logits, would train slowly."""
    rng, seed = np.random.default_rng(0), {"seed": np.zeros(2, np.int32)} if is_training else {}

    def outputs(weights: Tensors) -> NDArray[Any]:
        with network.eagerly():
            given = network.placed({"x": network.probe_inputs(), **seed})
            found = network(
                network.placed({**network.weights, **weights}), given["x"], given.get("seed")
            )
            return network.on_host(found.outputs).astype(np.float64)

    if (values := outputs({})).ndim == 1 or values.shape[-1] == 1:
        shapes = {
            k: network.weights[k].shape for k, kind in network.kinds.items() if kind == "trainable"
        }
        draws = (
            {k: rng.standard_normal(v, np.float32) for k, v in shapes.items()}
            for _ in range(TRIALS)
        )
        # A logit would stray from 0 to 1 with one of these weights.
        return "logit" if any((abs(outputs(w) - 0.5) > 0.5).any() for w in draws) else "probability"
    if (values >= 0).all() and np.allclose(values.sum(-1), 1, atol=0.01):
        return "probabilities"
    is_normal = (values <= 0).all() and np.allclose(np.exp(values).sum(-1), 1, atol=1e-4)
    return "log-probabilities" if is_normal else "logits"


def mixes_rows(network: Network) -> bool:
    """Return whether a row's output depends on the others, as under any kind of batch norm.

    Refuse a network whose training step depends on more than its weights, batch and seed.
    """
    x = network.probe_inputs()
    with network.eagerly():
        padded = np.concatenate([x[:2], x[:1].repeat(len(x) - 2, axis=0)])
        given = network.placed({"x": x, "padded": padded, "seed": np.zeros(2, np.int32)})
        weights = network.placed(network.unzeroed(np.random.default_rng(0)))
        one, again, other = (
            network.on_host(network(weights, given[name], given["seed"]).outputs)
            for name in ("x", "x", "padded")
        )
    if not _agree(one, again):
        raise InputError(
            "The model gives other outputs when a training step is repeated, so it keeps a state "
            "that isn't among its weights, or draws random numbers from outside its framework."
        )
    return not _agree(one[:2], other[:2])


def require_in_range(network: Network, x: NDArray[Any]) -> None:
    """Try the rows that hold each feature's least and greatest value. A text has one feature."""

    def finite(values: NDArray[Any]) -> NDArray[Any]:  # Anything else is no index.
        return np.asarray(np.nan_to_num(values, posinf=0, neginf=0))

    features = x.reshape(len(x), -1, 1 if network.vocab_size or x.ndim == 1 else x.shape[-1])
    rows = np.union1d(finite(features.min(1)).argmin(0), finite(features.max(1)).argmax(0))
    size = len(network.probe_inputs())
    for chosen in np.resize(rows, (math.ceil(len(rows) / size), size)):
        batch = finite(x[chosen]).reshape(size, *network.input_shape)
        try:
            is_finite = np.isfinite(np.asarray(network.probe(batch))).all()
            cause = None if is_finite else "its outputs are not finite"
        except Exception as error:
            plain = re.sub(r"\x1b\[\d+m", "", str(error))  # Keras writes in bold.
            cause = textwrap.shorten(plain, 300).rstrip(".")
        if cause:
            raise InputError(
                f"The model fails on rows with values from {batch.min():g} to {batch.max():g}: "
                f"{cause}. An embedding needs a row for every id."
            )


def require_blind_to_padding(network: Network, data: DataSpec) -> None:
    """Refuse a network that scores a text otherwise when padding follows it."""
    x = network.probe_inputs()
    length = (x.shape[1] + 1) // 2
    texts = np.where(x == data.pad_id, (data.pad_id + 1) % data.vocab_size, x)[:, :length]
    try:
        alone = np.asarray(network.probe(texts))
    except Exception:  # It takes rows of only one length, so no text is ever alone.
        return
    filled = np.pad(texts, ((0, 0), (0, x.shape[1] - length)), constant_values=data.pad_id)
    padded = np.asarray(network.probe(filled))
    padded = padded[:, :length] if padded.ndim == 3 else padded
    if alone.shape == padded.shape and not _agree(alone, padded):
        raise InputError(
            f"The model scores a text otherwise when it is padded with the id {data.pad_id}. It "
            "must leave those places out, as with an argument attention_mask, or x != "
            f"{data.pad_id}. To predict next tokens, it must not look ahead."
        )


def verified(network: Network, head: LinearHead, gives_probabilities: bool) -> LinearHead | None:
    """Return a head, with its matrix the right way round, if the outputs are just that layer's."""
    assert network.head is not None
    rng, weights = np.random.default_rng(0), dict(network.weights)
    weights |= {
        k: rng.normal(0, 0.1, weights[k].shape).astype(weights[k].dtype) for k in head.names
    }
    with network.eagerly():
        found = network(network.placed(weights), network.probe_inputs(), None, network.head.name)
        if not hasattr(found.tapped, "shape"):
            return None
        outputs, features = network.on_host(found.outputs), network.on_host(found.tapped)
    logits = np.log(outputs + 1e-30) if gives_probabilities else outputs
    for is_transposed in False, True:
        matrix = weights[head.matrix].T if is_transposed else weights[head.matrix]
        if matrix.shape == (features.shape[-1], logits.shape[-1]):
            linear = features @ matrix + (weights[head.bias] if head.bias else 0)
            # A log-softmax takes one number off all of a row's logits, which changes nothing.
            if linear.shape == logits.shape and _agree(np.diff(linear), np.diff(logits), 0.01):
                return head._replace(is_transposed=is_transposed)
    return None


def _agree(one: NDArray[Any], other: NDArray[Any], share: float = ROUNDING) -> bool:
    scale = np.abs(np.nan_to_num(one)).max()
    return bool(np.allclose(one, other, rtol=0, atol=share * scale, equal_nan=True))
