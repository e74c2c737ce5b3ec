import inspect

import numpy as np
import pytest

import fedreg
from fedreg.protocol import Model
from fedreg.simulation.state import State
from tests.toys import assert_close, examples, holding, random_task, run, task_of, toy

ALWAYS_CLASS_0 = {"dense0/kernel": [[0, 0]], "dense0/bias": [1, 0]}


def test_scores_by_example_and_by_client_have_different_names(quickest):
    test = examples([0] * 100, [0] + [1] * 99, ["a"] + ["b"] * 99)
    process = fedreg.get("fedavg", quickest, model="linear", init=ALWAYS_CLASS_0).build(
        task_of(test, test)
    )
    scores = process.evaluate(process.initialize())
    assert (scores["accuracy"], scores["accuracy_by_client"]) == (0.01, 0.5)


def test_every_test_row_counts_once_across_blocks_and_short_batches(quickest):
    test = examples([0] * 1100, [1] * 1099 + [0])
    process = fedreg.get("fedavg", quickest, model="linear", init=ALWAYS_CLASS_0).build(
        task_of(test, test)
    )
    loss = (1099 * np.log(1 + np.e) + np.log(1 + 1 / np.e)) / 1100
    assert process.evaluate(process.initialize()) == {
        "accuracy": 1 / 1100,
        "loss": pytest.approx(loss),
        "baseline_accuracy": 1099 / 1100,
        "balanced_accuracy": 0.5,
        "macro_f1": pytest.approx(1 / 1101),  # Class 0 has 2 / (1 + 1100), and class 1 has 0.
        "auroc": 0.5,
    }


def test_an_empty_test_set_gives_no_metric(quickest):
    task = task_of(examples([1, 2], [0, 1], [0, 0]), examples([]))
    process = fedreg.get("fedavg", quickest, model="linear").build(task)
    assert process.evaluate(run(process)[0]) == {}


def test_next_leaves_the_old_state_whole_and_repeats_itself(quickest):
    options = {"hidden": 4, "server_momentum": 0.9, "clients_per_round": 2, "batch_size": 2}
    process = fedreg.get("fedavg", quickest, **options).build(random_task([5, 6, 7, 8]))
    state, _ = run(process, 2)
    before = {name: np.asarray(value).copy() for name, value in state.weights.items()}
    one, _ = process.next(state)
    process.evaluate(one)
    assert_close(process.next(state)[0].weights, one.weights, 0)
    assert_close(state.weights, before, 0)
    assert (state.round, one.round, state.counters["num_rounds"]) == (2, 3, 2)


def test_client_ids_are_the_datas_own_and_never_positions(quickest):
    process = toy(quickest, task_of(examples([10, 20, 30], clients=[3, 1, 2])))
    assert process.client_ids == ("1", "2", "3")
    assert float(process.next(process.initialize(), [1])[0].weights["w"]) == 20
    for ids, message in (
        ([0], "No client has the id '0'"),
        ([1, "1"], "2 times"),
        ("12", "a list"),
    ):
        with pytest.raises(fedreg.InputError, match=message):
            process.next(process.initialize(), ids)


def test_a_default_cohort_shrinks_to_the_population_but_a_chosen_one_is_an_error(quickest):
    task = holding(a=[1], b=[2])
    assert (
        fedreg.get("fedavg", quickest, model="linear").build(task).options["clients_per_round"] == 2
    )
    with pytest.raises(fedreg.InputError, match="only 2 clients"):
        toy(quickest, task, clients_per_round=10)


def test_poisson_sampling_varies_the_cohort_and_survives_an_empty_one(quickest):
    task = holding(**{name: [1] for name in "abcdefgh"})
    state, _ = run(toy(quickest, task, sampling="poisson", clients_per_round=1), 60)
    empty = state.counters["num_empty_rounds"]
    assert 10 < empty < 32  # 60 * (7/8)^8 is about 21.
    assert float(state.weights["w"]) == 60 - empty


@pytest.mark.parametrize("seed", [-1, 0.5, "0", None])
def test_a_bad_seed_is_refused(quickest, seed):
    with pytest.raises(fedreg.InputError, match="seed="):
        toy(quickest, holding(a=[1]), seed=seed)


def test_a_seed_of_numpys_is_the_same_seed(quickest):
    algorithm, task = fedreg.get("fedavg", quickest, model="linear"), random_task([5, 6])
    one, other = (run(algorithm.build(task, seed=seed))[0] for seed in (3, np.int64(3)))
    assert_close(one.weights, other.weights, 0)


def test_a_weight_called_extras_is_downloaded_like_any_other(quickest):
    class Named(Model):
        def init(self, data, rng):
            return {"w": np.zeros(()), "extras": np.zeros(5)}

    _, metrics = run(toy(quickest, holding(a=[1], b=[2]), model=Named()))
    assert metrics["bytes_down"] == 2 * 4 * (1 + 5)


def test_the_class_of_a_state_can_be_inspected():
    assert "clients" in dict(inspect.getmembers(State))
