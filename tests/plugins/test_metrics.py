"""The metrics of predictions, against scikit-learn's."""

import numpy as np
import pytest
from pytest import approx
from sklearn import metrics

from fedreg_standard.metrics.supervised import Auroc, BalancedAccuracy, MacroF1


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
@pytest.mark.parametrize("classes", [2, 3, 7])
@pytest.mark.parametrize("rows", [9, 300])
def test_they_equal_scikit_learns_with_ties_and_absent_classes(classes, rows):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        odds = rng.integers(1, 5, (rows, classes))
        chances = odds / odds.sum(axis=1, keepdims=True)
        labels = np.append([0, 1], rng.integers(classes, size=rows - 2))
        chosen, present = chances.argmax(axis=1), np.unique(labels)
        areas = [metrics.roc_auc_score(labels == each, chances[:, each]) for each in present]
        if len(present) == classes > 2:
            areas = [metrics.roc_auc_score(labels, chances, multi_class="ovr")]
        assert [each().compute(labels, chances) for each in (BalancedAccuracy, MacroF1, Auroc)] == [
            approx(metrics.balanced_accuracy_score(labels, chosen), abs=1e-12),
            approx(metrics.f1_score(labels, chosen, average="macro"), abs=1e-12),
            approx(np.mean(areas), abs=1e-12),
        ]


def test_auroc_is_undefined_for_one_class():
    assert Auroc().compute(np.ones(2, int), np.eye(2)) is None
