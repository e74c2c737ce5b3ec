"""Scoring each client: with its own model, after fine-tuning, and by a chosen metric."""

import numpy as np
import pytest
from pytest import approx

import fedreg
from fedreg import tree
from fedreg.protocol import DataSpec, Metric, Model, StreamingAggregator
from fedreg_standard import LocalSGD
from tests.toys import Quadratic, examples, random_task, rated, ratings_task, run, task_of

SIGN = {"dense0/kernel": [[-1, 1]], "dense0/bias": [0, 0]}
"""A linear model that predicts class 1 for a positive number."""


def quadratic(backend, train, test, **options):
    options = {"model": Quadratic(), "clients_per_round": "all", "client_lr": 0.5} | options
    return fedreg.get("fedavg", backend, **options).build(task_of(train, test))


def column(process, state, name):
    return {id: each[name] for id, each in process.evaluate_clients(state).items()}


def test_finetuning_sees_the_training_rows_alone_and_a_new_client_gets_none(quickest):
    train, test = examples([8, 4, 2], clients=[*"abd"]), examples([0, 100, 6], clients=[*"abc"])
    process = quadratic(quickest, train, test, finetune_epochs=2)
    state = process.initialize()
    # Two steps take w three quarters of the way from 0: to 6 and to 3.
    assert column(process, state, "loss") == {"a": 18, "b": 97**2 / 2, "c": 18, "d": None}
    assert column(process, state, "train_examples") == {"a": 1, "b": 1, "c": 0, "d": 1}
    scores = process.evaluate(state)
    assert (process.options["evaluation"], scores["untrained_clients"]) == ("personal", 1)
    assert scores["global_loss"] == approx((100**2 + 6**2) / 6)


def test_evaluating_changes_no_state_and_no_later_round(quickest):
    options = {"hidden": 3, "finetune_epochs": 1, "dropout": 0.5}
    process = fedreg.get("ditto", quickest, **options).build(random_task([3, 9, 5]))

    def arrays(state):
        return [np.asarray(each).tobytes() for each in tree.leaves((state.weights, state.clients))]

    state, _ = run(process)
    before, unscored = arrays(state), arrays(process.next(state)[0])
    assert process.evaluate(state) == process.evaluate(state)
    assert (arrays(state), arrays(process.next(state)[0])) == (before, unscored)


def test_a_global_model_scores_the_same_on_the_dealt_rows(quickest):
    def scores(**options):
        process = fedreg.get("fedavg", quickest, model="linear", **options).build(
            random_task([3, 9])
        )
        return process.evaluate(run(process)[0])

    pooled, dealt = scores(), scores(evaluation="personal")
    del pooled["baseline_accuracy"], pooled["auroc"]  # These are taken within the clients.
    assert {name: dealt[name] for name in pooled} == approx(pooled)
    assert dealt["global_accuracy"] == dealt["accuracy"]


def test_under_a_baselines_mode_every_client_has_the_one_model(quickest):
    rows = examples([8, 4], clients=[*"ab"])
    process = quadratic(quickest, rows, rows, mode="central", local="@all")
    assert column(process, run(process)[0], "loss") == {"a": 5**2 / 2, "b": 1 / 2}


def test_local_weights_that_no_client_keeps_are_rebuilt_on_its_training_rows(quickest):
    task = ratings_task(rated([0, 1], [0, 0], [2, 4]), rated([0, 1], [1, 1], [0, 0]), items=2)
    options = {"factors": 1, "init": {"items/embedding": [[1], [3]]}, "local_init": "zeros"}
    options |= {"recon_lr": 0.25, "recon_epochs": 1, "evaluation": "personal"}
    process = fedreg.get("reconstruction", quickest, **options).build(task)
    # One step takes a user's factor to half of its rating, and the test item's factor is 3.
    assert column(process, process.initialize(), "rmse") == approx({"0": 3, "1": 6})


def test_test_rows_of_other_clients_alone_are_refused():
    with pytest.raises(fedreg.InputError, match="Set holdout=rows"):
        fedreg.get("ditto").build("synthetic-ratings")


class Keeper(LocalSGD):
    """Keeps a copy of the weights, or zeros, and doesn't say what for."""

    factor: float = 1.0

    def init(self, ctx, weights):
        return {name: self.factor * each for name, each in weights.items()}

    def begin(self, ctx, broadcast, state):
        return super().begin(ctx, broadcast, {})._replace(extra=state)

    def end(self, ctx, broadcast, carry):
        return super().end(ctx, broadcast, carry)._replace(state=carry.extra)


@pytest.mark.parametrize(
    ("algorithm", "options", "expected"),
    [
        ("fedavg", {"client_update": Keeper(), "evaluation": "personal"}, "This score doesn't use"),
        ("fedavg", {"local": "dense1/*"}, "Each client keeps its own dense1/"),
        ("ditto", {"evaluation": "test-set"}, "Each client keeps its own dense0/"),
        *((name, {}, None) for name in ("ditto", "scaffold", "moon")),
    ],
)
def test_a_run_says_if_its_score_passes_over_kept_weights(algorithm, options, expected, quickest):
    rows = examples([1, 2], [0, 1], [*"ab"])
    notes = fedreg.get(algorithm, quickest, hidden=2, **options).build(task_of(rows, rows)).notes
    found = [note[: len(expected or "")] for note in notes if "score doesn't use" in note]
    assert found == ([expected] if expected else [])


def test_fine_tuning_implies_the_personal_evaluation_unless_another_part_has_that_option():
    def evaluation(**options):
        return fedreg.get("fedavg", **options)._config.options()["evaluation"]

    assert [evaluation(finetune_epochs=n) for n in (0, 1)] == ["test-set", "personal"]
    body = {"__annotations__": {"finetune_epochs": int}, "finetune_epochs": 0}
    fedreg.register("theirs", type("Theirs", (StreamingAggregator,), body))
    assert evaluation(aggregator="theirs", finetune_epochs=3) == "test-set"


def test_a_metric_is_over_all_rows_and_is_missing_for_a_client_with_one_class(quickest):
    rows = examples([1, 2, 4, 3, 0], [0, 1, 0, 1, 1], [*"aabbc"])
    options = {"model": "linear", "init": SIGN, "metric": "auroc"}
    process = fedreg.get("fedavg", quickest, **options).build(task_of(rows, rows))
    state = process.initialize()
    assert column(process, state, "auroc") == {"a": 1, "b": 0, "c": None}
    scores = process.evaluate(state)
    assert [scores[f"auroc{end}"] for end in ("", "_by_client", "_worst_tenth")] == [2 / 6, 0.5, 0]


def test_sure_predictions_dont_tie(quickest):
    rows = examples([10, 11], [0, 1])  # Both are class 1 with the probability 1 in float32.
    process = fedreg.get("fedavg", quickest, model="linear", init=SIGN).build(
        task_of(rows, rows, clients=1)
    )
    assert process.evaluate(process.initialize())["auroc"] == 1


class LargestError(Metric):
    task_kinds = ("regression",)
    better = "lower"

    def compute(self, labels, predictions):
        return np.abs(labels - predictions).max()


def test_a_plugins_metric_gets_numbers_in_the_labels_units(quickest):
    y = 1e9 + np.array([0.0, 10, 50])
    data = {"x_train": np.zeros((3, 1)), "y_train": y, "x_test": np.zeros((3, 1)), "y_test": y}
    task = fedreg.task("regression", data=data, clients=1)
    process = fedreg.get("fedavg", quickest, model="linear", metric=LargestError()).build(task)
    assert process.evaluate(process.initialize())["LargestError"] == approx(30)


def test_a_model_whose_outputs_may_mean_anything_gets_no_metric_of_predictions(quickest):
    rows = examples([1, 2], [0, 1], [*"aa"])
    process = quadratic(quickest, rows, rows)
    assert "auroc" not in process.evaluate(process.initialize())
    for metric, cause in (("auroc", "needs this method too"), ("accuracy", "reports loss")):
        process = quadratic(quickest, rows, rows, metric=metric)
        with pytest.raises((fedreg.PartError, fedreg.InputError), match=cause):
            process.evaluate(process.initialize())


@pytest.mark.parametrize(
    ("options", "task", "message"),
    [
        ({"metric": "auroc"}, "synthetic-ratings", "auroc is for classification"),
        ({"class_weight": "balanced"}, "synthetic-ratings", "class_weight is for classification"),
        ({"metric": "auroc", "local": "dense0/bias"}, "digits", "a prediction for every test row"),
    ],
)
def test_what_doesnt_fit_is_refused(options, task, message):
    with pytest.raises(fedreg.InputError, match=message):
        fedreg.get("fedavg", **options).build(task)


def test_class_weight_goes_by_the_clients_own_rows_and_leaves_the_test_loss_alone(quickest):
    rows = examples([3, 3, 3, 9, 5], [0, 0, 0, 1, 1], [*"aaaab"])
    process = quadratic(quickest, rows, rows, class_weight="balanced", client_lr=1, batch_size=8)
    start = process.initialize()
    # In a, the factors are 4 / 6 and 4 / 2, so each class has half of the say.
    found = [float(process.next(start, [id])[0].weights["w"]) for id in "ab"]
    assert found == approx([(3 + 9) / 2, 5])
    assert process.evaluate(start)["loss"] == approx((3 * 9 + 81 + 25) / 10)


def test_outputs_that_are_probabilities_under_a_loss_of_ones_own_stay_as_they_are():
    class Hinge(Model):
        def loss(self, ctx, outputs, batch):
            raise NotImplementedError

    data = DataSpec((1,), 2)
    assert Hinge().predictions(data, [[0.25, 0.75]]).tolist() == [[0.25, 0.75]]
    assert Hinge().predictions(data, [[0, np.log(3)]])[0] == approx([0.25, 0.75])


def test_declaring_own_weights_implies_the_personal_evaluation(quickest):
    class Own(Keeper):
        def own_weights(self, ctx, weights, state):
            return {}

    rows = examples([1, 2], [0, 1], [*"ab"])
    for client, expected in ((Own(), "personal"), (Keeper(), "test-set")):
        process = fedreg.get("fedavg", quickest, client_update=client).build(task_of(rows, rows))
        assert process.options["evaluation"] == expected


def test_personal_models_gain_nothing_from_their_clients_shares_of_the_classes(quickest):
    # Each client has nine rows of its own class and one of the other, and no feature tells which.
    rows = examples([0] * 20, [0] * 9 + [1] * 10 + [0], [*"a" * 10, *"b" * 10])
    process = fedreg.get("local-only", quickest, model="linear").build(task_of(rows, rows))
    scores = process.evaluate(run(process)[0])
    assert [scores[k] for k in ("accuracy", "baseline_accuracy", "auroc")] == approx(
        [0.9, 0.9, 0.5]
    )


def test_attackers_are_marked_and_left_out_of_the_personal_scores(quickest):
    rows = examples([0] * 4, [1] * 4, [*"abcd"])
    options = {"model": "linear", "attack": "label-flip", "attackers": 0.25}
    process = fedreg.get("local-only", quickest, **options).build(task_of(rows, rows))
    state, _ = run(process)
    each, scores = process.evaluate_clients(state), process.evaluate(state)
    assert {
        id: (own["attacker"], own["accuracy"]) for id, own in each.items() if own["attacker"]
    } == {process.attacker_ids[0]: (1, 0)}
    assert [scores[f"accuracy{end}"] for end in ("", "_by_client", "_worst_tenth")] == [1, 1, 1]


class Wrapping(LocalSGD):
    """Keeps its local weights under a key."""

    key: str = "local"

    def init(self, ctx, weights):
        return {self.key: super().init(ctx, weights), "rounds": 0}

    def begin(self, ctx, broadcast, state):
        return super().begin(ctx, broadcast, state[self.key])

    def end(self, ctx, broadcast, carry):
        output = super().end(ctx, broadcast, carry)
        return output._replace(state={self.key: output.state, "rounds": 1})


@pytest.mark.parametrize("client", [LocalSGD(), Wrapping()], ids=["the state", "its entry"])
def test_by_default_a_clients_own_weights_are_its_state_or_its_entry_local(quickest, client):
    train, test = examples([8, 4], clients=[*"ab"]), examples([0, 0], clients=[*"ab"])
    process = quadratic(
        quickest, train, test, client_update=client, local="w", evaluation="personal"
    )
    # One step takes each client's w half of the way from 0 to its number.
    assert column(process, run(process)[0], "loss") == {"a": 4**2 / 2, "b": 2**2 / 2}


def test_local_weights_that_are_kept_elsewhere_need_own_weights(quickest):
    rows = examples([8, 4], clients=[*"ab"])
    options = {"client_update": Wrapping(key="mine"), "local": "w", "evaluation": "personal"}
    with pytest.raises(fedreg.PartError, match=r"Wrapping failed in own_weights.*must define"):
        process = quadratic(quickest, rows, rows, **options)
        process.evaluate(run(process)[0])
