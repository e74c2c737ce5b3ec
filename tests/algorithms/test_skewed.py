"""What the reference files of pFedMe, FedProto, FedALA and their kin don't show."""

import numpy as np
import pytest
from pytest import approx

import fedreg
from fedreg import tree
from tests.toys import assert_close, examples, random_task, run, task_of

TASK = random_task([9, 4, 13, 7], shape=(5,))
MLP = {"hidden": 4, "batch_size": 4, "client_lr": 0.1, "shuffle": False}


def build(backend, name, task=TASK, **options):
    return fedreg.get(name, backend, **MLP | options).build(task)


@pytest.mark.parametrize(
    ("name", "own", "plain"),
    [
        ("fedsam", {"rho": 0}, {}),
        ("fedlc", {"calibration": 0}, {}),
        ("qfedavg", {"q": 0}, {"weighting": "uniform"}),
        ("apfl", {}, {}),
        ("fedala", {"ala_lr": 0}, {}),
        ("fednova", {"steps": 1}, {"steps": 1}),
    ],
)
def test_in_the_limit_its_weights_are_fedavgs_with_the_same_options(quickest, name, own, plain):
    shared = {"client_momentum": 0.5, "weight_decay": 0.1, "gradient_clip": 0.5}
    shared |= {"batch_norm": True, "clients_per_round": 3}
    found = run(build(quickest, name, **own | shared), 3)[0]
    assert_close(found.weights, run(build(quickest, "fedavg", **plain | shared), 3)[0].weights)


@pytest.mark.parametrize("name", ["pfedme", "fedala", "fedrod"])
def test_a_client_that_never_trained_is_scored_with_the_servers_model(quickest, name):
    process = build(quickest, name)
    state = process.next(process.initialize(), [0])[0]
    same = build(
        quickest, "fedavg", evaluation="personal", init=tree.map(np.asarray, state.weights)
    )
    found, expected = process.evaluate_clients(state), same.evaluate_clients(same.initialize())
    assert [found[id]["loss"] for id in "23"] == approx([expected[id]["loss"] for id in "23"])


def test_a_prototype_stays_without_holders_and_a_class_without_one_is_never_predicted(quickest):
    x = np.random.default_rng(0).normal(size=(8, 5))
    train = examples(x, [0, 0, 0, 0, 1, 1, 2, 2], [0, 0, 0, 0, 1, 1, 2, 2])
    process = build(quickest, "fedproto", task_of(train, train, classes=3))
    first = process.next(process.initialize(), [0])[0]
    second, costs = process.next(first, [1])
    before, after = (tree.map(np.asarray, each.server) for each in (first, second))
    assert (after["prototypes"][0] == before["prototypes"][0]).all()
    assert after["known"].tolist() == [1, 1, 0]
    assert costs["bytes_up"] == costs["bytes_down"] == 4 * 3 * (4 + 1)
    last = process.evaluate_clients(second)["2"]
    assert (last["accuracy"], 50 < last["loss"] < 1000) == (0, True)


def test_an_attack_on_the_update_reaches_the_prototypes(quickest):
    assert run(build(quickest, "fedproto", attack="nan", attackers=0.5))[1]["dropped"] == 2


def test_per_fedavg_warns_of_lone_batches_and_is_skipped_if_all_are(quickest):
    assert "some clients have fewer than 2 steps" in " ".join(build(quickest, "per-fedavg").notes)
    with pytest.raises(fedreg.InputError, match="Every client has fewer than 2 steps"):
        build(quickest, "per-fedavg", batch_size="all")


def square(input_shape, classes):
    from torch import nn

    return nn.Sequential(nn.Linear(5, 3), nn.Tanh(), nn.Linear(3, 3), nn.LogSoftmax(1))


def squashed(input_shape, classes):
    from torch import nn

    return nn.Sequential(nn.Linear(5, 3), nn.Linear(3, 3), nn.ReLU())


@pytest.mark.parametrize("backend", ["torch", "jax"])
def test_a_users_square_head_is_turned_the_right_way_for_the_prototypes(backend):
    process = fedreg.get("fedproto", backend, model=square, batch_size=4).build(TASK)
    state, test = run(process)[0], process._simulation.data.test
    id, rows = next(each for each in test.rows_by_id() if len(each[1]))
    own, prototypes = tree.map(np.asarray, (state.clients[id], state.server["prototypes"]))
    z = np.tanh(test.columns["x"][rows] @ own["0.weight"].T + own["0.bias"])
    logits = -((z[:, None] - prototypes) ** 2).mean(axis=2)
    losses = np.log(np.exp(logits).sum(1)) - logits[np.arange(len(rows)), test.columns["y"][rows]]
    assert process.evaluate_clients(state)[id]["loss"] == approx(losses.mean(), abs=1e-5)


@pytest.mark.parametrize(
    ("name", "options", "reason"),
    [
        ("fedproto", {"model": squashed}, "last layer that is linear"),
        ("fedrod", {"model": squashed}, "must end in a linear layer"),
        ("fedproto", {"model": "linear"}, "all head"),
        ("fedproto", {"aggregator": "median"}, "needs the aggregator mean"),
        ("qfedavg", {"aggregator": "median"}, "needs the aggregator mean"),
        ("fednova", {"client_optimizer": "adam"}, "not of adam"),
        ("fednova", {"aggregator": "dp"}, "No client would have an epsilon"),
        ("pfedme", {"client_momentum": 0.9}, "plain steps"),
        ("fedala", {"local": "@head"}, "no shared head"),
    ],
)
def test_where_it_would_be_another_method_it_is_skipped(name, options, reason):
    with pytest.raises(fedreg.InputError, match=reason):
        fedreg.get(name, "torch", **options).build(TASK)
