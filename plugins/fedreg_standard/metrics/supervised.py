"""The metrics of tasks with labels.

They equal scikit-learn's, which take a second to import and 25 ms for each small client.
"""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from fedreg.protocol import DataSpec, Metric
from fedreg_standard.metrics import bigram


class Accuracy(Metric):
    """The share of rows whose class is predicted right, as the model reports it."""

    task_kinds = ("classification", "ratings")
    bounds = (0, 1)


class BalancedAccuracy(Metric):
    """The mean recall of the classes that the rows have."""

    bounds = (0, 1)

    def compute(self, labels: NDArray[Any], predictions: NDArray[Any]) -> float:
        hits, actual, _ = _counts(labels, predictions)
        return float(np.mean(hits[actual > 0] / actual[actual > 0]))


class MacroF1(Metric):
    """The mean F1 score of the classes that the rows have or are predicted to have."""

    bounds = (0, 1)

    def compute(self, labels: NDArray[Any], predictions: NDArray[Any]) -> float:
        hits, actual, predicted = _counts(labels, predictions)
        both = actual + predicted
        return float(np.mean(2 * hits[both > 0] / both[both > 0]))


class Auroc(Metric):
    """The area under the ROC curve. With over two classes, the mean of each against the rest."""

    ranks = True

    bounds = (0, 1)

    def compute(self, labels: NDArray[Any], predictions: NDArray[Any]) -> float | None:
        if len(present := np.unique(labels)) < 2:
            return None
        classes = [1] if predictions.shape[1] == 2 else present
        return float(np.mean([_area(predictions[:, each], labels == each) for each in classes]))


class Loss(Metric):
    """The model's mean loss."""

    task_kinds = ("classification", "regression", "ratings")
    better = "lower"


class Perplexity(Metric):
    """The exponential of the mean loss of a token, where the tokens have labels."""

    better = "lower"
    checked_with: ClassVar = {"vocab_size": 12, "token_labels": True, "model": "lstm", "hidden": 4}

    def baselines(
        self, data: DataSpec, train: bigram.Columns, test: bigram.Columns
    ) -> dict[str, float]:
        is_text = data.has_token_labels and data.vocab_size
        return bigram.scores(train, test, data.classes) if is_text else {}


class Rmse(Metric):
    """The root of the mean squared error, as the model reports it."""

    task_kinds = ("regression", "ratings")
    better = "lower"


class Mae(Metric):
    """The mean absolute error, as the model reports it."""

    task_kinds = ("regression",)
    better = "lower"


def _counts(labels: NDArray[Any], predictions: NDArray[Any]) -> list[NDArray[Any]]:
    """Return, by class, the rows that are predicted right, that have it, and that are given it."""
    chosen = predictions.argmax(axis=1)
    columns = labels[labels == chosen], labels, chosen
    return [np.bincount(each, minlength=predictions.shape[1]) for each in columns]


def _area(scores: NDArray[Any], is_positive: NDArray[Any]) -> float:
    """Return the share of pairs in which the positive row scores higher. A tie counts half."""
    positives, negatives = scores[is_positive], np.sort(scores[~is_positive])
    below, up_to = negatives.searchsorted(positives), negatives.searchsorted(positives, "right")
    return float((below + up_to).mean() / (2 * len(negatives)))


BY_NAME = {
    "accuracy": Accuracy,
    "balanced_accuracy": BalancedAccuracy,
    "macro_f1": MacroF1,
    "auroc": Auroc,
    "loss": Loss,
    "perplexity": Perplexity,
    "rmse": Rmse,
    "mae": Mae,
}
