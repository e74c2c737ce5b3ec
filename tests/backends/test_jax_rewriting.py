"""The fast forms that a user's JAX code is given must compute what that code does."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from hypothesis import given
from hypothesis import strategies as st

import fedreg
from fedreg.protocol import CohortAggregator, Combined
from fedreg_jax import convolution, layouts, outer_products, precision, sorting
from fedreg_jax import convolution_rules as rules
from fedreg_jax.rewriting import rewritten
from fedreg_standard import sorting_network
from tests.toys import aggregate_of, assert_close, random_task, run, sending


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def text(function, *arguments):
    return str(jax.make_jaxpr(function)(*arguments))


@given(st.integers(2, 130))
def test_the_network_sorts(length):
    values = normal(length, 50)
    for partner in sorting_network.partners(length):
        is_first = (partner > np.arange(length))[:, None]
        values = np.where(is_first, *(f(values, values[partner]) for f in (np.minimum, np.maximum)))
    np.testing.assert_array_equal(values, np.sort(normal(length, 50), axis=0))


@pytest.mark.parametrize(("shape", "axis"), [((7, 20_011), 0), ((3, 50, 1001), 1)])
def test_a_sort_orders_nan_infinities_and_ties_as_numpy_does(shape, axis):
    x = normal(*shape).round(1)
    x.flat[::11] = np.resize([np.nan, np.inf, -np.inf, -np.nan, 1e-30], len(x.flat[::11]))
    fast = rewritten(lambda x: jnp.sort(x, axis), sorting.by_network)
    assert " sort[" not in text(fast, x)
    np.testing.assert_array_equal(jax.jit(fast)(x), np.sort(x, axis))


class Second(CohortAggregator):
    def combine(self, ctx, state, cohort):
        return Combined({k: ctx.xp.sort(v, axis=0)[1] for k, v in cohort.updates.items()}, state)


def test_a_users_aggregator_gets_the_network(monkeypatch):
    rows, lengths = normal(5, 30_000), []

    def partners(length):
        lengths.append(length)
        return sorting_network.partners(length)

    monkeypatch.setattr(sorting, "partners", partners)
    found = aggregate_of(sending("jax", rows, aggregator=Second()))
    np.testing.assert_array_equal(found, np.sort(rows, axis=0)[1])
    assert 5 in lengths


def conv(x, kernel, stride=1, padding="SAME", **how):
    layout = "NHWC", "HWIO", "NHWC"
    return jax.lax.conv_general_dilated(
        x, kernel, (stride, stride), padding, dimension_numbers=layout, **how
    )


def pool(x):
    return nn.max_pool(x, (2, 2), (2, 2))


def with_skip(x, kernel):
    features = conv(x, kernel)
    return pool(features) + features.mean()


@jax.custom_jvp
def halves(x):
    return x / 2, x / 2


halves.defjvp(lambda primals, tangents: (halves(*primals), halves(*tangents)))
NETWORKS = {
    "pooled": lambda x, k: pool(nn.relu(conv(x, k) + k[:1, :1, :1])),
    "valid": lambda x, k: pool(conv(x, k, padding="VALID")),
    "not monotone": lambda x, k: pool(nn.gelu(conv(x, k))),
    "bias by place": lambda x, k: pool(conv(x, k) + x[:1, ..., :1]),
    "used twice": with_skip,
    "strided": lambda x, k: pool(conv(x, k, 2)),
    "dilated": lambda x, k: pool(conv(x, k, rhs_dilation=(2, 2))),
    "grouped": lambda x, k: conv(jnp.tile(x, 2), k, feature_group_count=2),
    "depthwise": lambda x, k: conv(x, k[..., :1].swapaxes(2, 3), 2, feature_group_count=k.shape[2]),
    "one pixel": lambda x, k: conv(x, k[:1, :1], 2),
    "wide strides": lambda x, k: conv(x, jnp.tile(k, (2, 2, 1, 1))[1:, 1:], 3, ((0, 1), (3, 2))),
    "few pixels": lambda x, k: conv(x[:, :4, :5], k.transpose(3, 2, 0, 1).transpose(2, 3, 1, 0), 2),
    "overlapping pools": lambda x, k: nn.avg_pool(
        nn.max_pool(nn.relu(conv(x, k)), (3, 2), (2, 1), "SAME"), (2, 3), (1, 2), "SAME"
    ),
    "in bands": lambda x, k: conv(jnp.tile(x, (1, 4, 1, 1))[:, :32], k, len(k[0, 0]) // 16 + 1),
    "recomputed": jax.checkpoint(lambda x, k: jnp.sin(pool(conv(x, k)))),
    "two results": lambda x, k: pool(halves(conv(x, k))[0]),
    "in a loop": lambda x, k: jax.lax.map(jax.jit(lambda x: pool(conv(x, k))), jnp.stack([x, -x])),
}


@pytest.mark.slow
@pytest.mark.parametrize("channels", [3, 16])
@pytest.mark.parametrize("name", NETWORKS)
def test_each_form_of_convolution_has_the_same_value_and_gradients(monkeypatch, name, channels):
    monkeypatch.setattr(layouts, "BAND_BYTES", 64)

    def outcome(network, *after):
        gradients = jax.value_and_grad(lambda x, k: jnp.sin(network(x, k)).sum(), (0, 1))
        return jax.tree.leaves(jax.jit(rewritten(gradients, *after))(x, kernel))

    x, kernel, plain = normal(2, 9, 10, channels), normal(3, 3, channels, 4) / 5, NETWORKS[name]
    expected = outcome(plain)
    for form in ("fused", "products"):
        with convolution.in_form(form):
            found = outcome(rules.in_present_form(plain), layouts.channels_last)
        for one, other in zip(found, expected, strict=True):
            np.testing.assert_allclose(one, other, atol=3e-4)


@pytest.mark.parametrize("product", ["bki,bkj->bij", "kib,jbk->bij", "ik,kj->ij"])
def test_a_long_sum_in_parts_is_the_same_sum(product):
    sizes = {"b": 2, "i": 3, "j": 5, "k": 2056}
    two = [normal(*map(sizes.get, each)) for each in product.partition("->")[0].split(",")]
    in_parts = rewritten(lambda *two: jnp.einsum(product, *two), layouts.long_sums_in_parts)
    assert "8,257" in text(in_parts, *two)
    np.testing.assert_allclose(in_parts(*two), np.einsum(product, *two), atol=1e-3)


@pytest.mark.parametrize(("size", "stride", "padding"), [(2, 2, "VALID"), (3, 2, "SAME")])
def test_a_pools_gradient_by_shifts_goes_to_the_first_of_equal_pixels(size, stride, padding):
    def pooled(x):
        return jnp.sin(nn.max_pool(x, (size, size), (stride, stride), padding)).sum()

    gradients, x = jax.vmap(jax.grad(pooled)), normal(3, 2, 7, 8, 2).round()
    shifted = rewritten(gradients, rules.pool_slopes_by_shifts)
    assert "select_and_scatter" not in text(shifted, x)
    np.testing.assert_allclose(*(jax.jit(f)(x) for f in (shifted, gradients)), atol=1e-6)


def test_the_rules_replace_what_they_are_for():
    arguments = normal(2, 8, 8, 3), normal(3, 3, 3, 4)
    for name in ("pooled", "recomputed", "in a loop"):
        fused = text(rewritten(NETWORKS[name], rules.pooled), *arguments)
        assert "conv_general" not in fused
        assert "reduce_window" not in fused
    assert "conv_general" not in text(rewritten(NETWORKS["strided"], rules.as_products), *arguments)
    gradient = jax.grad(lambda x, k: NETWORKS["recomputed"](x, k).sum(), 1)
    rounded = text(rewritten(gradient, *precision.rules("tf32", "cpu")), *arguments)
    assert rounded.count("reduce_precision") == 2 * rounded.count("conv_general") > 2


class Net(nn.Module):
    groups: int = 1

    @nn.compact
    def __call__(self, x):
        x = pool(nn.relu(nn.Conv(4, (3, 3))(x)))
        x = x + nn.Conv(4, (3, 3), feature_group_count=self.groups)(x)
        return nn.Dense(3)(x.reshape(len(x), -1))


@pytest.mark.slow
@pytest.mark.parametrize(("groups", "loop"), [(1, "compiled"), (2, "stepwise")])
def test_a_flax_network_trains_as_it_would_unchanged(monkeypatch, groups, loop):
    algorithm = fedreg.get("fedavg", model=lambda: Net(groups), batch_size=4, client_momentum=0.5)
    task = random_task([9, 6, 3], shape=(8, 8))
    fast = algorithm.build(task)
    found = run(fast, 2)[0].weights
    monkeypatch.setattr("fedreg_jax.rewriting._swapped", lambda traced, rules: None)
    plain = algorithm.build(task)
    assert (fast.runtime["loop"], plain.runtime["loop"]) == (loop, "stepwise")
    assert_close(found, run(plain, 2)[0].weights)


def test_no_example_of_a_dense_layer_gets_a_gradient_of_its_own():
    def clipped_sum(kernel, x):
        each = jax.vmap(jax.grad(lambda k, row: jnp.tanh(row[None] @ k).sum()), (None, 0))(
            kernel, x
        )
        lengths = jnp.sqrt(jnp.square(each).sum((1, 2)))
        finite = jnp.where(jnp.isfinite(lengths)[:, None, None], each, 0.0)
        return jnp.tensordot(jnp.nan_to_num(1 / lengths), finite, axes=1)

    rng = np.random.default_rng(0)
    arguments = np.float32(rng.normal(size=(7, 5)) / 3), np.float32(rng.normal(size=(11, 7)))
    arguments[1][3, 2] = np.nan
    swapped = jax.jit(
        rewritten(clipped_sum, outer_products.squared_norms, outer_products.weighted_sums)
    )
    np.testing.assert_allclose(swapped(*arguments), clipped_sum(*arguments), 0, 1e-5, False)
    assert not re.search("11x(7x5|5x7)", swapped.lower(*arguments).as_text())


def test_dp_sgd_has_the_form_that_those_rules_know(monkeypatch):
    shapes, plain = set(), outer_products._weighted_sum

    def watched(*arguments):
        shapes.add(tuple(sorted((total := plain(*arguments)).shape)))
        return total

    monkeypatch.setattr(outer_products, "_weighted_sum", watched)
    fedreg.get("dp-sgd", "jax", model="mlp", hidden=7).build(random_task([5]))
    assert shapes == {(4, 7), (3, 7)}
