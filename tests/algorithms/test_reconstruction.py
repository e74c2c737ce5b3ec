import numpy as np
import pytest

import fedreg
from fedreg.protocol import CohortAggregator, Combined, StreamingAggregator
from fedreg_standard.models.factorization import MatrixFactorization
from tests.toys import assert_close, rated, ratings_task, run

ONES = {"factors": 1, "local_init": "zeros", "shuffle": False, "batch_size": 1, "recon_epochs": 1}
ONES |= {"eval_batch_size": 1, "recon_lr": 0.25, "init": {"items/embedding": np.ones((4, 1))}}


def test_a_round_by_hand(quickest):
    # Support (item 0): u = 0.25 * 2 * 4 = 2. Query (item 1): the error is 2 - 3, so it gains 0.4.
    task = ratings_task(rated(["a", "a", "one batch"], [0, 1, 2], [4, 3, 5]), items=4)
    options = ONES | {"client_lr": 0.1, "weighting": "uniform"}
    state, metrics = run(fedreg.get("reconstruction", quickest, **options).build(task))
    assert_close(state.weights, {"items/embedding": [[1], [1.4], [1], [1]]})
    assert (metrics["train_rmse"], metrics["updates"], metrics["bytes_up"]) == (1, 1, 2 * 16)
    assert (state.counters["num_empty_updates"], state.clients) == (1, {})


def test_a_split_of_the_users_own(quickest):
    task = ratings_task(rated(["a"] * 3, [0, 1, 2], [3, 3, 4]), items=4)
    options = ONES | {"client_lr": 0.1, "split": lambda n: (range(n)[-1:], range(n)[:1])}
    state, _ = run(fedreg.get("reconstruction", quickest, **options).build(task))
    assert_close(state.weights, {"items/embedding": [[1.4], [1], [1], [1]]})


@pytest.mark.parametrize("algorithm", ["reconstruction", "fedavg"])
def test_held_out_users_are_rebuilt_on_support_alone_and_scored_on_query(quickest, algorithm):
    # Each rebuilds u = 2 from its first rating. x's next support rating, 2, leaves that as it is.
    train = rated(["a", "a"], [0, 1], [3, 4])
    for query in (3, 5):
        test = rated(list("xxxxyy"), [0, 1, 2, 3, 0, 1], [4, query, 2, query, 4, 2])
        options = ONES | ({"split": False} if algorithm == "reconstruction" else {"batch_size": 9})
        process = fedreg.get(algorithm, quickest, **options).build(ratings_task(train, test, 4))
        scores, miss = process.evaluate(process.initialize()), query - 2
        assert scores["rmse"] == pytest.approx(np.sqrt(2 * miss**2 / 3))
        assert scores["rmse_by_client"] == pytest.approx(miss / 2)
        assert (scores["scored_examples"], scores["scored_clients"]) == (3, 2)
        assert "baseline_accuracy" not in scores  # Its accuracy is of ratings, not of classes.
        baseline = np.sqrt((2 * (query - 3.5) ** 2 + 1.5**2) / 3)
        assert (scores["baseline_rmse"], scores["accuracy"]) == pytest.approx((baseline, 1 / 3))


def test_drop_last_leaves_out_no_test_row(quickest):
    task = ratings_task(rated(["a"], [0], [3]), rated(["x"] * 3, [0, 1, 2], [4, 3, 2]), 4)
    options = ONES | {"eval_batch_size": 2, "drop_last": True}
    process = fedreg.get("reconstruction", quickest, **options).build(task)
    assert process.evaluate(process.initialize())["scored_examples"] == 1


def test_local_weights_start_afresh_within_their_range(quickest):
    # Without support steps, the query step moves item 1 by 0.5 * 2 * (1 - 0) * u.
    task = ratings_task(rated(["a", "a"], [0, 1], [1, 1]), items=2)
    options = {"factors": 500, "batch_size": 1, "recon_steps": 0, "client_lr": 0.5}
    options |= {"init": {"items/embedding": np.zeros((2, 500))}, "shuffle": False}
    process = fedreg.get("reconstruction", quickest, **options).build(task)
    start = process.initialize()
    first, second = (
        np.asarray(process.next(state)[0].weights["items/embedding"][1])
        for state in (start, process.next(start, [])[0])
    )
    assert (first.min(), first.max()) == pytest.approx((-0.05, 0.05), abs=0.001)
    assert not np.allclose(first, second)


class WholeTables(MatrixFactorization):
    def tables(self):
        return {}


class AddOne(StreamingAggregator):
    def transform(self, ctx, state, update, weight):
        return {name: value + 0.01 for name, value in update.items()}, weight


class Largest(CohortAggregator):
    def combine(self, ctx, state, cohort):
        return Combined({name: ctx.xp.max(v, axis=0) for name, v in cohort.updates.items()})


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [
        ("reconstruction", {"client_momentum": 0.5, "aggregator": AddOne()}),
        ("reconstruction", {"weight_decay": 0.1}),
        ("reconstruction", {"aggregator": "dp", "clip": 0.1, "local": "items/bias"}),
        ("fedavg", {"aggregator": Largest()}),
        ("flars", {"aggregator": "dp", "clip": 1}),
    ],
)
def test_rows_give_what_whole_tables_give(quickest, algorithm, options):
    rng = np.random.default_rng(0)
    items = rng.integers(30, size=60) * rng.integers(2, size=60)  # Item 0 repeats within batches.
    ratings = rated(rng.integers(5, size=60), items, rng.integers(1, 6, size=60))
    task, common = ratings_task(ratings, ratings, 40), {"client_lr": 0.02, "server_lr": 1}
    common["noise_seed"] = 0
    found = []
    for model in (MatrixFactorization, WholeTables):
        parts = {"model": model(factors=3, biases=True), **common, **options}
        process = fedreg.get(algorithm, quickest, **parts).build(task)
        state, _ = run(process, 2)
        found.append((state.weights, state.counters, process.evaluate(state)))
    for rows, whole in zip(*found, strict=True):
        assert_close(rows, whole)


@pytest.mark.slow
def test_any_models_weights_can_be_local(quickest):
    options = {"hidden": 32, "local": "dense1/k*+dense1/bias", "batch_size": 10}
    process = fedreg.get("reconstruction", quickest, **options).build("digits")
    state, metrics = run(process, 30)
    assert sorted(state.weights) == ["dense0/bias", "dense0/kernel"]
    assert metrics["bytes_up"] == 10 * 4 * 65 * 32
    before, after = process.evaluate(process.initialize()), process.evaluate(state)
    assert after["loss_by_client"] < before["loss_by_client"]
    with pytest.raises(fedreg.InputError, match=r"dense9/\* matches no weight.*dense1/bias"):
        fedreg.get("reconstruction", quickest, local="dense9/*").build("digits")
