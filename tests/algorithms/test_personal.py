"""The algorithms that give each client its own model, and FedDyn and MOON."""

import numpy as np
import pytest
from pytest import approx

import fedreg
from fedreg.errors import NotOnBackend
from fedreg.protocol import Model
from tests.toys import assert_close, examples, random_task, run, task_of


class Product(Model):
    """The loss is (body * head - x)^2 / 2. At the start, the body's gradient is 2 * (2 - x)."""

    def init(self, data, rng):
        return {"body/w": np.ones(()), "head/w": 2 * np.ones(())}

    def apply(self, ctx, weights, batch, training):
        return weights["body/w"] * weights["head/w"] - batch["x"][:, 0], {}

    def loss(self, ctx, outputs, batch):
        return outputs * outputs / 2

    def metrics(self, ctx):
        return {}


def by_hand(algorithm, backend, **options):
    """Client a holds a 4, and b two zeros. On its test row, a 0, each loses (body * head)^2 / 2."""
    train, test = examples([4, 0, 0], clients=[*"abb"]), examples([0, 0], clients=[*"ab"])
    options |= {"model": Product(), "client_lr": 0.1, "clients_per_round": "all"}
    return fedreg.get(algorithm, backend, **options).build(task_of(train, test))


def products(process, state):
    return [np.sqrt(2 * each["loss"]) for each in process.evaluate_clients(state).values()]


# One step takes a's body and head to 1.4 and 2.2, and b's to 0.6 and 1.8.


def test_in_local_only_nothing_is_sent(quickest):
    process = by_hand("local-only", quickest)
    state, metrics = run(process)
    assert (state.weights, metrics["bytes_up"], metrics["bytes_down"]) == ({}, 0, 0)
    assert products(process, state) == approx([1.4 * 2.2, 0.6 * 1.8])


def test_lg_fedavg_averages_the_head_alone(quickest):
    process = by_hand("lg-fedavg", quickest)
    state, metrics = run(process)
    head = (2.2 + 2 * 1.8) / 3
    assert_close(state.weights, {"head/w": head})
    assert (products(process, state), metrics["bytes_up"]) == (approx([1.4 * head, 0.6 * head]), 8)


def test_fedbabu_trains_the_body_and_then_finetunes_both(quickest):
    process = by_hand("fedbabu", quickest, finetune_epochs=1, finetune_lr=0.01)
    state, metrics = run(process)
    body = (1.4 + 2 * 0.6) / 3
    assert_close(state.weights, {"body/w": body, "head/w": 2})
    errors = [2 * body - 4, 2 * body]
    tuned = [(body - 0.01 * 2 * each) * (2 - 0.01 * body * each) for each in errors]
    assert (products(process, state), metrics["bytes_up"]) == (approx(tuned), 8)
    assert process.evaluate(state)["global_loss"] == approx((2 * body) ** 2 / 2)


def test_feddyn_takes_the_mean_drift_over_all_clients_and_not_over_the_cohort(quickest):
    process = by_hand("feddyn", quickest)
    state, _ = process.next(process.initialize(), ["a"])
    assert_close(state.weights, {"body/w": 1.4 + 0.4 / 2, "head/w": 2.2 + 0.2 / 2})


def test_a_client_that_never_trained_has_the_initial_weights_and_is_counted(quickest):
    process = by_hand("fedper", quickest)
    state, _ = process.next(process.initialize(), ["a"])
    assert products(process, state) == approx([1.4 * 2.2, 1.4 * 2])
    assert process.evaluate(state)["untrained_clients"] == 1


ONE_UNIT = {
    "dense0/kernel": [[1]],
    "dense0/bias": [0],
    "dense1/kernel": [[-1, 1]],
    "dense1/bias": [0, 0],
}


def test_fedbn_keeps_each_clients_own_statistics(quickest):
    rows = examples([1, 3, 10, 30], [0, 1, 0, 1], [*"aabb"])
    options = {"hidden": 1, "batch_norm": True, "client_lr": 0, "init": ONE_UNIT}
    process = fedreg.get("fedbn", quickest, **options).build(task_of(rows, rows))
    state, _ = run(process)
    assert state.weights.keys() == ONE_UNIT.keys()
    # The moving means go a tenth of the way from 0 and 1, to the batch's mean and variance.
    for id, (mean, variance, x) in {"a": (0.2, 1.0, [1, 3]), "b": (2, 10.9, [10, 30])}.items():
        own = {"norm0/mean": [mean], "norm0/variance": [variance]}
        assert_close(state.clients[id], own | {"norm0/scale": [1], "norm0/bias": [0]})
        low, high = 2 * (np.array(x) - mean) / np.sqrt(variance + 1e-5)
        loss = (np.logaddexp(0, low) + np.logaddexp(0, -high)) / 2
        assert process.evaluate_clients(state)[id]["loss"] == approx(loss, rel=1e-5)


def test_batch_norm_never_trains_on_a_tiny_last_batch(quickest):
    rows = examples([1, 3, 1, 3, 100], [0, 1, 0, 1, 0], [*"aaaaa"])
    fixed = {"hidden": 1, "batch_norm": True, "client_lr": 0, "batch_size": 4, "shuffle": False}
    fedbn = fedreg.get("fedbn", quickest, init=ONE_UNIT, **fixed, drop_last=False)
    process = fedbn.build(task_of(rows, rows))
    state, _ = run(process)
    assert state.clients["a"]["norm0/mean"] == approx([0.2])


@pytest.mark.parametrize(
    ("algorithm", "options", "message"),
    [
        ("fedbn", {}, "needs batch norm, but the model 'mlp' .* has none. Set batch_norm=true"),
        ("fedper", {"local": "head"}, "Did you mean @head"),
        ("fedper", {"local": "@heads"}, "Did you mean '@head'"),
        ("fedrep", {"local": None}, "needs local weights"),
    ],
)
def test_a_model_without_the_layer_is_refused(algorithm, options, message):
    with pytest.raises(fedreg.InputError, match=message):
        fedreg.get(algorithm, **options).build(random_task([3, 4]))


def test_local_names_another_head_and_a_note_says_what_a_group_stands_for():
    def built(**options):
        return fedreg.get("fedper", "torch", **options).build(random_task([3, 4]))

    assert "The local weights are dense2/kernel, dense2/bias." in built().notes
    assert [*built(local="dense1/*+dense2/*").initialize().weights] == [
        "dense0/bias",
        "dense0/kernel",
    ]
    with pytest.raises(NotOnBackend, match="is the whole model"):
        built(model="linear")


def test_the_head_is_the_last_layer_even_if_it_is_frozen():
    process = fedreg.get("fedbabu", "torch", frozen="@head").build(random_task([3, 4]))
    assert "The head is dense2/bias, dense2/kernel." in process.notes


@pytest.mark.parametrize(
    ("algorithm", "options", "reason"),
    [
        ("moon", {"model": "linear"}, "just be FedAvg"),
        ("fedbabu", {"model": "linear"}, "train nothing"),
        ("lg-fedavg", {"model": "linear"}, "no client has its own"),
        ("fedavg", {"aggregator": "bulyan"}, "Bulyan is the plain mean"),
        ("fedavg", {"aggregator": "median"}, "cuts nothing from 2"),
        ("local-only", {"aggregator": "dp"}, "send nothing"),
        ("feddyn", {"buffer": "fedbuff-buffer"}, "Behind a buffer"),
    ],
)
def test_a_method_that_cannot_act_is_skipped(algorithm, options, reason):
    with pytest.raises(NotOnBackend, match=reason):
        fedreg.get(algorithm, "torch", **options).build(random_task([3, 4]))


def test_moon_stays_finite_where_all_features_are_zero(quickest):
    init = {"dense0/kernel": np.zeros((4, 2)), "dense0/bias": -np.ones(2)}
    init |= {"dense1/kernel": np.ones((2, 3)), "dense1/bias": np.zeros(3)}
    options = {"hidden": 2, "init": init, "temperature": 0.001}
    _, metrics = run(fedreg.get("moon", quickest, **options).build(random_task([3, 4])), 2)
    assert (metrics["updates"], metrics["dropped"]) == (2, 0)


def test_local_only_runs_under_an_aggregator_that_compares_updates(quickest):
    process = fedreg.get("local-only", quickest, model="linear", aggregator="krum")
    assert run(process.build(random_task([2] * 6)))[1]["updates"] == 6
