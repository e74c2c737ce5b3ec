import io

import numpy as np
import pytest
from matplotlib.image import imread

import fedreg
from fedreg.data.splits import with_test_data
from fedreg_standard.metrics.samples import compare, frechet_distance


def scorer_of(name, **options):
    task = fedreg.task(name, **options)
    dataset = with_test_data(task, task.dataset)
    return task.scorer(dataset), dataset


def test_one_mode_or_one_wide_gaussian_is_far_from_the_mixture():
    scorer, _ = scorer_of("gaussian-mixture")
    scores = scorer.scores(np.full((2000, 1), -1.0))
    assert scores["wasserstein"] == pytest.approx(3 / 2, abs=0.01)
    assert (scores["mode_share/-1"], scores["mode_share/2"], scores["samples"]) == (1, 0, 2000)
    wide = np.random.default_rng(0).normal(0.5, 1.5, (2000, 1))
    assert scorer.scores(wide)["wasserstein"] > 0.7
    assert scores["floor"] < 0.1


def test_a_shift_gives_the_sliced_distance_of_its_mean_projection():
    x = np.random.default_rng(0).normal(size=(50, 2))
    np.savez("points.npz", x_train=x[::-1], x_test=x)
    scorer, _ = scorer_of("generation", data="points.npz", keep_copies=True)
    assert scorer.scores(x + np.array([3, 4]))["wasserstein"] == pytest.approx(
        5 * 2 / np.pi, rel=0.1
    )


def test_frechet_distance_by_hand_with_a_dead_feature():
    square = np.array([[1.0, 1, 0], [1, -1, 0], [-1, 1, 0], [-1, -1, 0]]) * np.sqrt(3 / 4)
    other = square * [2, 4, 0] + [0, 0, 5]
    assert frechet_distance(square, other) == pytest.approx(25 + (2 - 1) ** 2 + (4 - 1) ** 2)


@pytest.mark.slow
def test_a_constant_or_a_single_class_is_far_from_the_digits():
    scorer, dataset = scorer_of("digits-gan")
    x, y = dataset.train.columns.values()
    constant = scorer.scores(np.repeat(x.mean(axis=0)[None], 100, axis=0))
    for scores in (constant, scorer.scores(x[y == 3])):
        assert scores["frechet_distance"] > 20 * scores["floor"]
    assert scorer_of("digits-gan")[0].scores(x) == scorer.scores(x)


@pytest.mark.parametrize("shape", [(1,), (5,), (4, 6), (4, 6, 1), (4, 6, 3), (4, 6, 2)])
def test_any_shape_has_a_picture_that_shows_its_samples(shape):
    real, one, other = np.random.default_rng(0).random((3, 9, *shape))
    first, second = (imread(io.BytesIO(compare(each, real))) for each in (one, other))
    assert first.shape == second.shape == (430, 800, 4)
    assert (first != second).any()
    if len(shape) > 1 and shape[-1] != 2:  # Images: only the left grid, the generated one, differs.
        assert (first[:, 400:] == second[:, 400:]).all()
