import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fedreg.protocol import Phase
from fedreg.simulation.batching import lay_out
from fedreg.simulation.sampling import sample_cohort
from tests.toys import SendMean, holding, toy


@given(st.integers(0, 40), st.integers(1, 9), st.integers(1, 3), st.none() | st.integers(1, 8))
def test_a_layout_is_the_epochs_batches_cut_to_the_cap(size, width, epochs, steps):
    batches = [
        [epoch * size + row for row in range(start, min(start + width, size))]
        for epoch in range(epochs)
        for start in range(0, size, width)
    ][:steps]
    layout = lay_out(Phase("train", width, epochs, steps), size, width)
    assert layout.sizes.tolist() == [len(batch) for batch in batches]
    assert layout.places.tolist() == [b + b[:1] * (width - len(b)) for b in batches]


class Split(SendMean):
    def phases(self, ctx):
        halves = (lambda count: range(0, count, 2), lambda count: range(1, count, 2))
        return [Phase(str(index), 5, epochs=2, select=half) for index, half in enumerate(halves)]


def test_shuffling_changes_with_epoch_round_and_client_but_never_mixes_two_phases(backend):
    planner = toy(
        backend, holding(a=[0] * 40, b=[0] * 40), client_update=Split()
    )._simulation.training.planner

    def rows(round, *clients):
        return [
            phase.rows.reshape(-1, 20) for phase in planner.work(round, np.array(clients)).phases
        ]

    support, query = rows(1, 0)
    assert sorted([*support[0], *query[0]]) == list(range(40))
    assert sorted(support[0]) == sorted(support[1])
    assert support[0].tolist() != support[1].tolist()
    assert support.tolist() != rows(2, 0)[0].tolist()
    assert support.tolist() != (rows(1, 1)[0] - 40).tolist()
    assert support.tolist() == rows(1, 1, 0)[0][2:].tolist()


def test_fixed_cohorts_have_no_repeats_and_favour_no_client():
    cohorts = np.array([sample_cohort(0, round, 20, 5, False) for round in range(2000)])
    assert (np.diff(cohorts, axis=1) > 0).all()
    assert np.abs(np.bincount(cohorts.ravel()) / 2000 - 0.25).max() < 0.04


def test_poisson_cohorts_have_the_binomial_mean_and_variance():
    sizes = np.array([len(sample_cohort(0, round, 100, 20, True)) for round in range(2000)])
    assert abs(sizes.mean() - 20) < 0.4
    assert abs(sizes.var() - 16) < 2
