import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedreg
from fedreg.protocol import Phase
from fedreg.simulation.setup import layouts
from fedreg.simulation.setup.batching import Batching, lay_out
from tests.toys import SendMean, holding, random_task, toy


@given(st.integers(0, 40), st.integers(1, 9), st.integers(1, 3), st.none() | st.integers(1, 8))
def test_a_layout_is_the_epochs_batches_cut_to_the_cap(size, width, epochs, steps):
    batches = [
        [epoch * size + row for row in range(start, min(start + width, size))]
        for epoch in range(epochs)
        for start in range(0, size, width)
    ][:steps]
    layout = lay_out(Phase("train", width, epochs, steps), size, width, Batching())
    assert layout.sizes.tolist() == [len(batch) for batch in batches]
    assert layout.places.tolist() == [b + b[:1] * (width - len(b)) for b in batches]


@pytest.mark.parametrize(
    ("size", "select", "batches"),
    [
        (7, None, [[0, 1, 2], [3, 4, 5], [7, 8, 9], [10, 11, 12]]),
        (6, None, [[0, 1, 2], [3, 4, 5], [6, 7, 8], [9, 10, 11]]),
        (2, None, [[0, 1, 0], [2, 3, 2]]),
        (7, lambda count: [count - 1], [[0, 1, 2], [3, 4, 5]]),
    ],
)
def test_drop_last_leaves_out_each_epochs_short_batch_but_never_the_only_one(size, select, batches):
    layout = lay_out(Phase("train", 3, epochs=2, select=select), size, 3, Batching(drop_last=True))
    assert layout.places.tolist() == batches
    assert select is None or layout.chosen.tolist() == [3, 4, 5]


class Split(SendMean):
    def phases(self, ctx):
        halves = (lambda count: range(0, count, 2), lambda count: range(1, count, 2))
        return [Phase(str(index), 5, epochs=2, select=half) for index, half in enumerate(halves)]


def test_shuffling_changes_with_epoch_round_and_client_but_never_mixes_two_phases(quickest):
    drawing = toy(
        quickest, holding(a=[0] * 40, b=[0] * 40), client_update=Split()
    )._simulation.training.planner

    def rows(round, *clients):
        return [
            phase.rows.reshape(-1, 20) for phase in drawing.work(round, np.array(clients)).phases
        ]

    support, query = rows(1, 0)
    assert sorted([*support[0], *query[0]]) == list(range(40))
    assert sorted(support[0]) == sorted(support[1])
    assert support[0].tolist() != support[1].tolist()
    assert support.tolist() != rows(2, 0)[0].tolist()
    assert support.tolist() != (rows(1, 1)[0] - 40).tolist()
    assert support.tolist() == rows(1, 1, 0)[0][2:].tolist()


@pytest.mark.parametrize(
    ("algorithm", "options", "cause"),
    [
        ("fedavg", {"epochs": 10**6}, "steps for a client in one round"),
        ("fedavg", {"epochs": 10**30}, "steps for a client in one round"),
        ("gan", {"steps": 10**7}, "10,000,000 steps for a client"),
        ("gan", {"generator_steps": 10**8}, "100,000,000 steps"),
    ],
)
def test_a_vast_plan_is_refused_before_it_is_laid_out(algorithm, options, cause, quickest):
    task = "gaussian-mixture" if algorithm == "gan" else holding(a=[0] * 400)
    with pytest.raises(fedreg.InputError, match=f"{cause}.*limit is 100,000,000"):
        fedreg.get(algorithm, quickest, clients_per_round=1, **options).build(task)


def test_the_limit_on_a_plan_spares_a_hundred_epochs_of_any_data(monkeypatch):
    def require_room(**length):
        groups = [(Phase("train", 10, **length), size, 10) for size in (1000, 10)]
        layouts._require_room(groups, [1, 2], {}, Batching())

    monkeypatch.setattr(layouts, "MOST_NUMBERS", 100)
    require_room(epochs=100)
    require_room(epochs=10**9, steps=2)
    # 10,100 + 2 * 101 steps, each of 10 rows, a size and two seeds.
    with pytest.raises(fedreg.InputError, match=r"10,100 steps.* 133,926 numbers"):
        require_room(epochs=101)


@pytest.mark.parametrize("options", [{}, {"steps": 2}, {"batch_size": "all", "epochs": 2}])
def test_a_central_run_sees_as_many_examples_as_the_federation_and_sends_nothing(quickest, options):
    def counters(mode):
        fixed = {"model": "linear", "batch_size": 3, "clients_per_round": 2, "mode": mode}
        process = fedreg.get("fedavg", quickest, **fixed | options).build(random_task([10] * 5))
        return process.run(process.initialize(), 3)[0].counters

    federated, central = counters("federated"), counters("central")
    assert central["num_train_examples"] == federated["num_train_examples"]
    assert (central["bytes_up"], central["bytes_down"]) == (0, 0)
