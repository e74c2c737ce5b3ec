"""Each operation of an exported graph, against PyTorch's own: its values and its gradients."""

import functools
import operator

import jax
import numpy as np
import pytest
import torch
from torch.nn import functional as F

from fedreg_jax.exported.graph import Graph
from fedreg_jax.exported.operations import OPERATIONS

pytestmark = pytest.mark.slow
aten = torch.ops.aten
IDS = torch.tensor([[2, 0, 1], [1, 1, 3]])
UNARY = "exp expm1 sin cos tanh floor ceil round sign neg abs erf relu sigmoid isnan isinf clone"
OF_POSITIVES = "log log1p log2 sqrt rsqrt reciprocal"
COMPARISONS = [getattr(operator, name) for name in "eq ne lt le gt ge".split()]


def image(x):
    """Return the same tensor, which is now stored with its channels last."""
    return F.avg_pool2d(x, 1)


def without_gradient(x):
    with torch.no_grad():
        return x * 2


def assigned(x, y):
    z = x.clone()
    z[:, 1], z[..., 1::2] = y[:, 0], y[..., :2]
    z[IDS[0, 1:]] += 1
    z[x > 1] = 0.0
    return z


def recurrent(kind, gates, projects=False):
    """Return a case of two layers in both directions, and one of a single layer without biases."""
    wide, units = gates * 3, 2 if projects else 3

    def both(x, first, cell, *w):
        def states(count, rows):
            state = first[:count, :rows]
            return (state, cell[:count, :rows]) if kind is torch.lstm else state

        each = len(w) // 4
        return [
            kind(x, states(4, 2), w, True, 2, 0.0, True, True, True),
            kind(x[:, :2], states(1, 2), [*w[:2], *w[4:each]], False, 1, 0.0, False, False, False),
        ]

    rest = (wide, units), (wide,), (wide,), *[(units, 3)] * projects
    weights = [
        shape for inputs in (5, 5, 2 * units, 2 * units) for shape in ((wide, inputs), *rest)
    ]
    return both, (2, 4, 5), (4, 2, units), (4, 2, 3), *weights


def pools(axes):
    def pool(kind, *arguments, **keywords):
        return lambda x: getattr(F, f"{kind}_pool{axes}d")(x, *arguments, **keywords)

    forms = [
        pool("max", 2),
        pool("max", 3, 2, 1, ceil_mode=True),
        pool("avg", 2),
        pool("avg", 3, 2, 1, ceil_mode=True),
        pool("avg", 3, 2, 1, count_include_pad=False),
        *(pool(f"adaptive_{kind}", size) for kind in ("max", "avg") for size in (1, 3)),
    ]

    def every(x):
        return [*(f(x) for f in forms), forms[0](x[0]), F.interpolate(x, scale_factor=1.5)]

    return every, (2, 3, *(6, 5, 4)[:axes])


CASES = {
    "unary": (
        lambda x: [
            *(getattr(torch, name)(image(x)) for name in UNARY.split()),
            *(getattr(torch, name)(x * x + 1) for name in OF_POSITIVES.split()),
            *(x.detach() * x, without_gradient(x) * x, x[:], x.long(), x * torch.tensor([1.0] * 5)),
        ],
        (2, 3, 4, 5),
    ),
    "activations": (
        lambda x: [
            *(F.leaky_relu(x), F.leaky_relu(x, 0.3), F.relu6(3 * x), F.hardtanh(x), F.silu(x)),
            *(F.gelu(x), F.gelu(x, approximate="tanh"), F.elu(99 * x), F.selu(x), F.mish(x)),
            *(F.softplus(99 * x), F.softplus(x, 2, 1), x.clamp(-1, 0.5), x.clamp(min=0), F.glu(x)),
            *(F.hardswish(x), F.hardsigmoid(x), F.prelu(x, x[0]), x.softmax(0), x.log_softmax(1)),
        ],
        (7, 8),
    ),
    "binary": (
        lambda x, y: [
            *(f(image(x), other) for f in COMPARISONS for other in (y, 0.5)),
            *(image(x) + y, x.add(y, alpha=2), x - y, 1 - x, x * image(x), x / (y * y + 1)),
            *(f(x, 2.0) for f in (aten.add.Scalar, aten.sub.Scalar, aten.mul.Scalar)),
            *(aten.div.Scalar(x, 2.0), x % 0.75, x % (y * y + 1), x**2, 2**x, (x * x + 1) ** y),
            *(x.div(0.75, rounding_mode=mode) for mode in ("floor", "trunc")),
            *(
                x.clamp(y, y + 1),
                torch.maximum(x, y),
                torch.minimum(x, y),
                torch.where(x > 0, y, 2.0),
            ),
            *((x > 0) & (y > 0), (x > 0) | (y > 0), ~(x > 0), IDS & 1, IDS | 1, IDS / 2),
            *(torch.logical_and(x, y), torch.logical_or(x, y), torch.logical_not(x)),
        ],
        (2, 3, 4, 5),
        (3, 1, 5),
    ),
    "reductions": (
        lambda x: [
            *(f(x) for f in (torch.sum, torch.mean, torch.max, torch.min, torch.any, torch.argmax)),
            *(f(image(x), (1, -1)) for f in (torch.sum, torch.amax, torch.amin, torch.any)),
            *(image(x).mean((2, 3), True), x.any(1), x.var(1, correction=0), (0 * x).std(2)),
            *(image(x).std(1), x.max(1), x.min(-1, True), x.argmin(2), (x > 0).cumsum(1)),
            *(x.norm(dim=0), (0 * x).norm(), x.norm(1, 2), x.norm(np.inf, 1), F.normalize(x + 9)),
            *(x.exp().cumsum(-1).sort(descending=True), x.exp().cumsum(1).topk(2, 1)),
        ],
        (2, 3, 4, 5),
    ),
    "shapes": (
        lambda x, y: [
            *(image(x).flatten(1), x.mT.reshape(6, -1), x[:1].squeeze(), x[None], x[:, -1, 1::2]),
            *(y[:1].expand(3, -1, -1, -1), x.repeat(2, 1, 1, 1, 2), x.flip(1, 3), x.split(2, -1)),
            *(torch.cat([image(x), image(y)], 1), torch.cat([x, image(y)], -1), x.roll(1, 2)),
            *(F.pad(x, (1, -1, 0, 2), value=3), F.pad(x, (1, 2, 1, 0), "reflect"), x.tril()),
            *(x[IDS[0, 1:], :, IDS[1, :2]], x.index_select(2, IDS[0]), x[0, 0].gather(1, IDS)),
            *(x[0, 0].scatter(1, IDS[:1], 2.0), x[0, 0].scatter(1, IDS[:1], y[0, 0, :1, :3])),
            *(assigned(x, y), F.one_hot(IDS, 4), torch.arange(1, 8, 2), x.new_ones(2)),
            *(torch.zeros_like(x), torch.empty(2).fill_(1), torch.empty_like(x).copy_(y[0])),
            *(x.fmod(0.75), F.pixel_shuffle(x.transpose(1, 2), 2)),
        ],
        (2, 3, 4, 5),
        (2, 3, 4, 5),
    ),
    "products": (
        lambda x, w, b: [
            *(F.linear(x, w, b), F.linear(x, w), x[0] @ w.T, x @ x.mT),
            torch.addmm(b, x[0], w.T, beta=2, alpha=0.5),
            torch.einsum("bij,kj->bki", x, w),
            *(F.embedding(IDS, w), F.embedding(IDS, w, padding_idx=1)),
        ],
        (2, 3, 5),
        (4, 5),
        (4,),
    ),
    "convolutions": (
        lambda x, w, b: [
            *(F.conv2d(x, w, b), F.conv2d(x, w, None, (2, 1), (1, 2), (1, 2))),
            *(F.conv2d(x, w[:, :2], b, groups=2), F.conv2d(x, w, padding="same")),
            *(F.conv1d(x[..., 0], w[..., 0], b, 2, 1), F.conv2d(x[0], w)),
            F.conv3d(x[..., None], w[..., None], b, padding=1),
            F.conv_transpose2d(x, w[:, :2], b, 2, 1, 1, groups=2),
            F.conv_transpose1d(x[..., 0], w[..., 0], dilation=2),
            *(F.interpolate(x, (9, 4), mode=mode) for mode in ("bilinear", "bicubic")),
            F.avg_pool2d(x, 2, divisor_override=3),
        ],
        (2, 4, 7, 6),
        (4, 4, 3, 2),
        (4,),
    ),
    "norms": (
        lambda x, w, b: [
            F.batch_norm(x, mean := torch.ones(4), var := torch.ones(4), w, b, True, 0.3),
            *(mean, var, F.batch_norm(x[..., 0, 0], mean, var, w, b)),
            F.batch_norm(x[..., 0], None, None, training=True),
            *(F.instance_norm(x, weight=w, bias=b), F.local_response_norm(x, 2)),
            *(F.group_norm(x, 2, w, b), F.group_norm(x[..., 0], 4), F.group_norm(x[..., 0, 0], 1)),
            *(
                F.layer_norm(x, (4,), w, b),
                F.layer_norm(x, (5, 4), eps=0.1),
                F.rms_norm(x, (4,), w),
            ),
        ],
        (3, 4, 5, 4),
        (4,),
        (4,),
    ),
    "attention": (
        lambda q, k, v: (
            [
                F.scaled_dot_product_attention(q, k, v, **how)
                for how in (
                    {},
                    {"is_causal": True, "scale": 0.3},
                    {"attn_mask": torch.ones(3, 3).triu(1).bool()},
                    {"attn_mask": q[..., :3]},
                )
            ]
            + [F.scaled_dot_product_attention(q, k[:, :2], v[:, :2], enable_gqa=True)]
        ),
        *[(2, 4, 3, 5)] * 3,
    ),
    **{f"pools of {axes}": pools(axes) for axes in (1, 2, 3)},
    "lstm": recurrent(torch.lstm, 4),
    "lstm with projections": recurrent(torch.lstm, 4, projects=True),
    "gru": recurrent(torch.gru, 3),
    "tanh": recurrent(torch.rnn_tanh, 1),
    "relu": recurrent(torch.rnn_relu, 1),
}
DRAWS = {
    # Each has its mean and its variance, on ones.
    "dropout": (lambda x: F.dropout(x, 0.25), 1, 1 / 3),
    "dropout2d": (lambda x: F.dropout2d(x[..., None, None], 0.5), 1, 1),
    "bernoulli": (lambda x: torch.bernoulli(x / 4), 1 / 4, 3 / 16),
    "rand": (lambda x: torch.rand(x.shape) + torch.rand_like(x), 1, 1 / 6),
    "randn": (lambda x: torch.randn(x.shape) + torch.randn_like(x), 0, 2),
    "attention": (
        lambda x: F.scaled_dot_product_attention(*[x[..., None, None]] * 3, None, 0.5),
        1,
        1,
    ),
}


def flat(results):
    is_several = isinstance(results, list | tuple)
    return [leaf for each in results for leaf in flat(each)] if is_several else [results]


@functools.cache
def prepared(name):
    """Return a case's inputs and its graph. They are halves, so that kinks and ties occur."""
    (function, *shapes), rng = CASES[name], np.random.default_rng(0)
    inputs = [np.float32(rng.integers(-4, 5, shape) / 2) for shape in shapes]
    return inputs, Graph(lambda *x: flat(function(*x)), *map(torch.tensor, inputs))


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_are_pytorchs(name):
    (inputs, graph), rng = prepared(name), np.random.default_rng(1)
    tensors = [torch.tensor(each, requires_grad=True) for each in inputs]
    expected = flat(CASES[name][0](*tensors))
    slopes = [np.float32(rng.normal(size=each.shape)) for each in expected]
    sum((y * torch.tensor(s)).sum() for y, s in zip(expected, slopes, strict=True)).backward()

    def loss(inputs):
        found = graph(*inputs, mask=jax.numpy.ones(len(inputs[0])), seed=None)
        return sum((y * s).sum() for y, s in zip(found, slopes, strict=True)), found

    gradients, found = jax.jit(jax.grad(loss, has_aux=True))(inputs)
    pairs = zip([*found, *gradients], [*expected, *(x.grad for x in tensors)], strict=True)
    for place, (ours, theirs) in enumerate(pairs):
        theirs = np.zeros_like(ours) if theirs is None else theirs.detach().numpy()
        assert ours.dtype.kind == theirs.dtype.kind, place
        np.testing.assert_allclose(1.0 * ours, theirs, 1e-4, 1e-4, False, f"in result {place}")


@functools.cache
def drawing(name):
    return Graph(DRAWS[name][0], torch.ones(200, 100))


@pytest.mark.parametrize("name", DRAWS)
def test_a_draw_has_its_mean_and_its_variance_and_follows_the_seed(name):
    draw = jax.jit(lambda seed: drawing(name)(np.ones((200, 100)), mask=None, seed=seed).ravel())
    one, again, other = (np.array(draw(np.int32([0, seed]))) for seed in (0, 0, 1))
    assert (one.mean(), one.var()) == pytest.approx(DRAWS[name][1:], rel=0.03, abs=0.03)
    assert (one == again).all()
    assert abs(np.corrcoef(one, other)[0, 1]) < 0.03


def test_no_operation_is_left_out():
    graphs = [*(prepared(name)[1] for name in CASES), *map(drawing, DRAWS)]
    assert sorted(OPERATIONS.keys() - {str(n.target) for g in graphs for n in g.nodes}) == []
