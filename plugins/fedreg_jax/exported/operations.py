"""The table of PyTorch's operations that JAX can run. PyTorch breaks any other into these.

Where a function has a kink or a tie, its gradient is PyTorch's.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from fedreg.protocol import Array
from fedreg_jax.exported import layers
from fedreg_jax.exported.values import Call, Image, last, moved, plain

Operation: TypeAlias = Callable[..., Any]
"""Takes a `Call` and then PyTorch's arguments, in which a tensor may be an `Image`."""


def _in_order(operation: Operation) -> Operation:
    """Give an operation its tensors with their axes in PyTorch's order."""

    def ordered(call: Call, *arguments: Any, **keywords: Any) -> Any:
        arguments, keywords = jax.tree.map(plain, (arguments, keywords))
        return operation(call, *arguments, **keywords)

    return ordered


def _simple(function: Callable[..., Any]) -> Operation:
    return _in_order(lambda call, *arguments, **keywords: function(*arguments, **keywords))


def _pointwise(function: Callable[..., Array]) -> Operation:
    """Images stay images, so that nothing is transposed between two convolutions."""

    def operation(call: Call, *arguments: Any, **keywords: Any) -> Any:
        axes = len(call.shape)
        if {each.last.ndim for each in arguments if isinstance(each, Image)} == {axes}:
            return Image(function(*(last(each, axes) for each in arguments), **keywords))
        return function(*map(plain, arguments), **keywords)

    return operation


def _reduction(function: Callable[..., Array]) -> Operation:
    def operation(call: Call, x: Any, dim: Any = None, keepdim: bool = False, **how: Any) -> Any:
        axes = () if dim is None else tuple(np.ravel(dim).tolist())
        if isinstance(x, Image) and axes:
            axes = tuple(moved(axis, x.last.ndim) for axis in axes)
            y = Image(function(x.last, axis=axes, keepdims=True, **how))
            return y if keepdim else plain(y).reshape(call.shape)
        return function(plain(x), axis=axes or None, keepdims=keepdim, **how)

    return operation


def _cat(call: Call, tensors: Sequence[Any], dim: int = 0) -> Any:
    if all(isinstance(each, Image) for each in tensors):
        return Image(jnp.concatenate([each.last for each in tensors], moved(dim, len(call.shape))))
    return jnp.concatenate([x for x in map(plain, tensors) if x.shape != (0,)], dim)


def _at(dim: int, index: Any, x: Array) -> tuple[Any, ...]:
    return *[slice(None)] * (dim % x.ndim), index


def _along(dim: int, index: Array) -> tuple[Any, ...]:
    """Return the index by which `gather` and `scatter` pick entries."""
    places: list[Any] = list(np.indices(index.shape, sparse=True))
    places[dim] = index
    return tuple(places)


def _indices(indices: Sequence[Array | None]) -> tuple[Any, ...]:
    return tuple(slice(None) if each is None else each for each in indices)


def _index_put(x: Array, indices: Sequence[Array], values: Array, accumulate: bool = False) -> Any:
    if len(indices) == 1 and indices[0].dtype == bool and not values.ndim:
        mask = indices[0].reshape(indices[0].shape + (1,) * (x.ndim - indices[0].ndim))
        return jnp.where(mask, values + x if accumulate else values, x)
    at = x.at[_indices(indices)]
    return at.add(values) if accumulate else at.set(values)


def _pad(x: Array, pad: Sequence[int], value: float = 0) -> Array:
    sides = [(before, after, 0) for before, after in zip(pad[::2], pad[1::2], strict=True)]
    sides += [(0, 0, 0)] * (x.ndim - len(sides))
    return jax.lax.pad(x, jnp.asarray(value, x.dtype), sides[::-1])


def _sort(x: Array, dim: int = -1, descending: bool = False, count: int | None = None) -> Any:
    order = jnp.argsort(x, dim, descending=descending)[_at(dim, slice(count), x)]
    return jnp.take_along_axis(x, order, dim), order


def _clamp(x: Array, min: Any = None, max: Any = None) -> Array:
    x = x if min is None else jnp.where(x < min, min, x)
    return x if max is None else jnp.where(x > max, max, x)


def _div(x: Array, y: Array, rounding_mode: str | None = None) -> Array:
    return {None: x / y, "floor": x // y, "trunc": jnp.trunc(x / y)}[rounding_mode]


def _abs(x: Array) -> Array:
    return x * jnp.sign(x)


def _root(x: Array, degree: float = 2) -> Array:
    """Its gradient at 0 is 0, as that of a norm is."""
    return jnp.where(x == 0, 0, jnp.where(x == 0, 1, x) ** (1 / degree))


def _norm(call: Call, x: Any, ord: float = 2, *more: Any, **how: Any) -> Any:
    def norm(x: Array, **where: Any) -> Array:
        if np.isinf(ord):
            return (jnp.max if ord > 0 else jnp.min)(_abs(x), **where)
        return _root(jnp.sum(_abs(x) ** ord, **where), ord)

    return _reduction(norm)(call, x, *more, **how)


def _var(x: Array, correction: Any = None, **where: Any) -> Array:
    return jnp.var(x, ddof=1 if correction is None else correction, **where)


def _elu(x: Array, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Array:
    return scale * jnp.where(x > 0, x, alpha * jnp.expm1(input_scale * jnp.where(x > 0, 0, x)))


def _softplus(x: Array, beta: float = 1, threshold: float = 20) -> Array:
    return jnp.where(x * beta > threshold, x, jax.nn.softplus(x * beta) / beta)


def _filled(call: Call, value: Any) -> Array:
    return jnp.full(call.shape, value, call.dtype)


def _normal(call: Call, *_: Any) -> Array:
    # Half a step keeps it off 0, whose quantile is infinite.
    return jax.scipy.special.ndtri(jnp.minimum(call.uniform(call.shape) + 2**-25, 1 - 2**-24))


def _rnn(cell: Callable[..., Sequence[Array]]) -> Operation:
    return _in_order(functools.partial(layers.recurrence, cell))


_UNARY = "exp expm1 log log1p log2 sqrt sin cos tanh floor ceil round sign isnan isinf reciprocal"
_COMPARISONS = "eq ne lt le gt ge"
_POINTWISE: dict[str, Callable[..., Array]] = {
    **{name: getattr(jnp, name) for name in _UNARY.split()},
    **{f"{n}.Tensor {n}.Scalar": getattr(operator, n) for n in _COMPARISONS.split()},
    **{f"logical_{n}": getattr(jnp, f"logical_{n}") for n in ("and", "or", "not")},
    "bitwise_and.Tensor bitwise_and.Scalar": operator.and_,
    "bitwise_or.Tensor bitwise_or.Scalar": operator.or_,
    "bitwise_not": operator.invert,
    "clone alias _to_copy": lambda x: x,
    "detach": jax.lax.stop_gradient,
    "add.Tensor add.Scalar": lambda x, y, alpha=1: x + (y if alpha == 1 else alpha * y),
    "sub.Tensor sub.Scalar": lambda x, y, alpha=1: x - (y if alpha == 1 else alpha * y),
    "mul.Tensor mul.Scalar": operator.mul,
    "div.Tensor div.Scalar div.Tensor_mode": _div,
    "fmod.Scalar": jnp.fmod,
    "remainder.Tensor remainder.Scalar": jnp.remainder,
    "pow.Tensor_Tensor pow.Tensor_Scalar pow.Scalar": jnp.power,
    "neg": operator.neg,
    "abs": _abs,
    "rsqrt": lambda x: jax.lax.rsqrt(x * 1.0),
    "erf": jax.scipy.special.erf,
    "maximum": jnp.maximum,
    "minimum": jnp.minimum,
    "clamp clamp.Tensor": _clamp,
    "where.self": jnp.where,
    "relu": jax.nn.relu,
    "leaky_relu": lambda x, slope=0.01: jnp.where(x > 0, x, slope * x),
    "hardtanh": lambda x, low=-1, high=1: jnp.where(x <= low, low, jnp.where(x >= high, high, x)),
    "sigmoid": jax.nn.sigmoid,
    "gelu": lambda x, approximate="none": jax.nn.gelu(x, approximate == "tanh"),
    "elu": _elu,
    "softplus": _softplus,
}
_REDUCTIONS: dict[str, Callable[..., Array]] = {
    "sum sum.dim_IntList": jnp.sum,
    "mean mean.dim": jnp.mean,
    "max amax": jnp.max,
    "min amin": jnp.min,
    "any any.dim any.dims": jnp.any,
    "var.correction": _var,
    "std.correction": lambda x, **how: _root(_var(x, **how)),
}
_SIMPLE: dict[str, Callable[..., Any]] = {
    "permute": jnp.transpose,
    "select.int": lambda x, dim, index: x[_at(dim, index, x)],
    "slice.Tensor": lambda x, dim=0, start=None, end=None, step=1: x[
        _at(dim, slice(start, end, step), x)
    ],
    "select_scatter": lambda x, new, dim, index: x.at[_at(dim, index, x)].set(new),
    "slice_scatter": lambda x, new, dim=0, start=None, end=None, step=1: x.at[
        _at(dim, slice(start, end, step), x)
    ].set(new),
    "split_with_sizes": lambda x, sizes, dim=0: jnp.split(x, np.cumsum(sizes)[:-1], dim),
    "index.Tensor": lambda x, indices: x.at[_indices(indices)].get(mode="fill"),
    "index_put": _index_put,
    "index_select": lambda x, dim, index: jnp.take(x, index, dim),
    "gather": lambda x, dim, index: x.at[_along(dim, index)].get(mode="fill"),
    "scatter.value": lambda x, dim, index, value: x.at[_along(dim, index)].set(value),
    "scatter.src": lambda x, dim, index, new: x.at[_along(dim, index)].set(
        new[tuple(map(slice, index.shape))]
    ),
    "copy": lambda x, new, non_blocking=False: jnp.broadcast_to(new, x.shape),
    "repeat": jnp.tile,
    "flip": jnp.flip,
    "constant_pad_nd": _pad,
    "mm bmm": jnp.matmul,
    "addmm": lambda bias, x, y, beta=1, alpha=1: beta * bias + alpha * (x @ y),
    "cumsum": jnp.cumsum,
    "argmax": lambda x, dim=None, keepdim=False: jnp.argmax(x, dim, keepdims=keepdim),
    "argmin": lambda x, dim=None, keepdim=False: jnp.argmin(x, dim, keepdims=keepdim),
    "max.dim": functools.partial(layers.extreme, jnp.argmax),
    "min.dim": functools.partial(layers.extreme, jnp.argmin),
    "sort": _sort,
    "topk": lambda x, k, dim=-1, largest=True, sorted=True: _sort(x, dim, largest, k),
    "_softmax": lambda x, dim, half_to_float: jax.nn.softmax(x, dim),
    "_log_softmax": lambda x, dim, half_to_float: jax.nn.log_softmax(x, dim),
    "linear": layers.linear,
    "layer_norm": layers.layer_norm,
    "embedding": layers.embedding,
}
_POOLS: dict[str, Callable[..., Array]] = {
    "max_pool{}d": layers.max_pool,
    "avg_pool{}d": layers.avg_pool,
    "adaptive_max_pool{}d": layers.adaptive_max_pool,
    "adaptive_avg_pool{}d": layers.resampled,
    "upsample_nearest{}d.vec": layers.resampled,
}
_ALL: dict[str, Operation] = {
    **{names: _pointwise(function) for names, function in _POINTWISE.items()},
    **{names: _reduction(function) for names, function in _REDUCTIONS.items()},
    **{names: _simple(function) for names, function in _SIMPLE.items()},
    **{k.format(n): layers.pooling(pool, n) for k, pool in _POOLS.items() for n in (1, 2, 3)},
    "upsample_bilinear2d.vec upsample_bicubic2d.vec": layers.pooling(layers.resampled, 2),
    "view _unsafe_view squeeze.dims unsqueeze": lambda call, x, _: plain(x).reshape(call.shape),
    "expand": lambda call, x, _, implicit=False: jnp.broadcast_to(plain(x), call.shape),
    "cat": _cat,
    "linalg_vector_norm": _norm,
    "full full_like": lambda call, like, value: _filled(call, value),
    "scalar_tensor": _filled,
    "empty.memory_format empty_permuted": lambda call, *_: _filled(call, 0),
    "arange.start_step": lambda call, start, end, step=1: start + step * jnp.arange(*call.shape),
    "rand rand_like": lambda call, _: call.uniform(call.shape),
    "randn randn_like": _normal,
    "bernoulli": _in_order(lambda call, share: call.keeps(call.shape, share)),
    "bernoulli.p": lambda call, _, share: call.keeps(call.shape, share),
    "native_dropout": _in_order(
        lambda call, x, rate, train: (layers.dropout(call, x, rate * (train is not False)), None)
    ),
    "convolution": layers.convolution,
    "group_norm": layers.by_groups,
    "_native_batch_norm_legit_functional": layers.batch_norm,
    "_native_batch_norm_legit_no_training": lambda call, x, weight, bias, mean, var, *more: (
        layers.batch_norm(call, x, weight, bias, mean, var, False, *more)[:3]
    ),
    "_native_batch_norm_legit.no_stats": lambda call, x, weight, bias, *more: layers.batch_norm(
        call, x, weight, bias, None, None, *more
    )[:3],
    "scaled_dot_product_attention": _in_order(layers.attention),
    "lstm.input": _rnn(layers.lstm_cell),
    "gru.input": _rnn(layers.gru_cell),
    "rnn_tanh.input": _rnn(lambda inputs, recurrent, _: [jnp.tanh(inputs + recurrent)]),
    "rnn_relu.input": _rnn(lambda inputs, recurrent, _: [jax.nn.relu(inputs + recurrent)]),
}
OPERATIONS = {
    f"aten.{name}" if "." in name else f"aten.{name}.default": operation
    for names, operation in _ALL.items()
    for name in names.split()
}
"""By the name that PyTorch prints."""
