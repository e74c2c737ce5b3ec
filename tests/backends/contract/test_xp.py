"""Every back end's `xp` against NumPy's functions."""

import re
import statistics
from pathlib import Path

import numpy as np
import pytest

from fedreg.engine import Backend
from fedreg.protocol import Noise
from fedreg.registry import catalog

X = np.array([[1.5, -2.5, 0.25], [4.0, 0.0, 0.25]], np.float32)
COUNTS = np.array([2, 0, 1, 2], np.int32)
ODD = np.array([np.nan, np.inf, 1], np.float32)
NUMPY_NAMES = {"concat": "concatenate", "pow": "power", "permute_dims": "transpose"}

CASES = [
    *((name, (X,), {}) for name in "abs sign square exp sin cos tanh floor ceil round".split()),
    *((name, (X**2 + 1,), {}) for name in ("sqrt", "log")),
    *((name, (x,), {}) for name in ("isfinite", "isnan") for x in (ODD, COUNTS)),
    *((name, (X > 0, X < 1), {}) for name in ("logical_and", "logical_or")),
    *((name, (X,), {}) for name in ("zeros_like", "ones_like", "asarray", "sort", "argsort")),
    *((name, (shape,), {}) for name in ("zeros", "ones") for shape in (3, (), (2, 1))),
    *(
        (name, (x,), how)
        for name in "sum prod min max mean std".split()
        for x, how in [(X, {}), (X, {"axis": 0}), (X, {"axis": 1, "keepdims": True}), (COUNTS, {})]
    ),
    *((name, (X > 0,), {"axis": 0}) for name in ("all", "any", "sum", "mean")),
    *((name, (X,), how) for name in ("argmax", "argmin") for how in ({}, {"axis": 1})),
    *((name, (X,), {"axis": 0}) for name in ("sort", "argsort", "expand_dims")),
    *((name, pair, {}) for name in ("minimum", "maximum", "pow") for pair in ((X, 2), (2, X))),
    *((name, ([X, -X],), {"axis": 1}) for name in ("stack", "concat")),
    *(("where", (X > 0, a, b), {}) for a, b in ((X, 0), (0, X), (1, 0.5), (X, -X))),
    *(("arange", bounds, {}) for bounds in ((3,), (1, 7, 2))),
    ("logical_not", (X > 0,), {}),
    ("clip", (X, 0, 1), {}),
    ("clip", (X, None, 1), {}),
    ("take", (X, COUNTS), {"axis": 1}),
    ("take", (X, COUNTS), {}),
    ("reshape", (X, (-1, 2)), {}),
    ("permute_dims", (X, (1, 0)), {}),
    ("matmul", (X, X.T), {}),
    ("tensordot", (X[:, 0], X), {"axes": 1}),
    ("tensordot", (X[:, 0], X, 1), {}),
]


def test_it_agrees_with_numpy(xp):
    for name, arguments, keywords in CASES:
        expected = getattr(np, NUMPY_NAMES.get(name, name))(*arguments, **keywords)
        converted = [xp.asarray(a) if isinstance(a, np.ndarray) else a for a in arguments]
        found = np.asarray(getattr(xp, name)(*converted, **keywords))
        case = f"{name}{arguments} {keywords}"
        assert (found.shape, found.dtype.kind) == (expected.shape, expected.dtype.kind), case
        assert found.dtype.itemsize <= 4, case
        np.testing.assert_allclose(found, expected, rtol=1e-6, err_msg=case)


def test_svd_is_thin_and_vmap_takes_and_gives_trees(xp):
    left, values, right = map(np.asarray, xp.svd(xp.asarray(X)))
    np.testing.assert_allclose(values, np.linalg.svd(X)[1], rtol=1e-5)
    np.testing.assert_allclose(left * values @ right, X, atol=1e-5)
    rows = xp.asarray(X)
    found = xp.vmap(lambda one, more: {"dot": xp.sum(one * more["x"])})(rows, {"x": rows})
    np.testing.assert_allclose(found["dot"], (X * X).sum(axis=1), rtol=1e-6)


def test_noise_from_a_key_is_threefrys(backend):
    """For a key and a counter of 0, Random123's known answer is 6b200159 99ba4efe."""
    made = catalog.load().find("backend", backend).load()("cpu", False)
    key, share = made.put(np.zeros(4, np.int32)), ((0x6B200159 ^ 0x99BA4EFE ^ 2**31) >> 8) / 2**24
    assert float(made.draw_noise(Noise((), "uniform"), key)) == share
    normal = float(made.draw_noise(Noise(), key))
    assert normal == pytest.approx(statistics.NormalDist().inv_cdf(share), abs=1e-5)


def test_the_manual_lists_what_is_tested(xp):
    manual = (Path(__file__).parents[3] / "docs/reference/protocol.md").read_text()
    table = manual.partition("## xp")[2].partition("\n## ")[0]
    listed = set(re.findall(r"`(\w+)`", "".join(re.findall(r"^\|.*", table, re.M))))
    constants = {"float32", "int32", "bool", "inf", "nan", "pi", "astype", "svd", "vmap"}
    assert listed == {case[0] for case in CASES} | constants
    assert all(hasattr(xp, name) for name in listed)


def test_largest_is_exact_and_gives_a_tie_to_the_first(backend):
    made = catalog.load().find("backend", backend).load()("cpu", False)
    rng = np.random.default_rng(0)
    spread = rng.normal(size=300) * 10.0 ** rng.integers(-20, 20, 300)
    for values in map(np.float32, (spread, rng.integers(-3, 4, 300), np.zeros(300))):
        for count in (1, 77, 299):
            expected = np.isin(np.arange(300), np.argsort(-np.abs(values), kind="stable")[:count])
            for largest in (type(made).largest_entries, Backend.largest_entries):
                assert np.asarray(largest(made, made.put(values), count)).tolist() == [*expected]
