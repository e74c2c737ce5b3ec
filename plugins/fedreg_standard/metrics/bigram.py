"""The bigram model, which predicts a token's label from that token alone, by counting pairs."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Columns = Callable[[str], NDArray[Any]]


def scores(train: Columns, test: Columns, classes: int) -> dict[str, float]:
    """Return its accuracy and perplexity on some test rows, after counting all the training rows.

    Each token is taken to have had one more label, which is spread as all the labels are. Those
    count one more of each class, so that no label has a probability of 0.
    """
    (seen, known), (tokens, labels) = _pairs(train), _pairs(test)
    size = int(max(seen.max(), tokens.max())) + 1
    overall = (np.bincount(known, minlength=classes) + 1) / (len(known) + classes)
    pairs, counts = np.unique(seen * classes + known, return_counts=True)
    # The last in this order is the likeliest. A tie goes to the commoner label, then to the first.
    order = np.lexsort((-(pairs % classes), overall[pairs % classes], counts, pairs // classes))
    lasts = pairs[order][np.append(np.diff(pairs[order] // classes) > 0, True)]
    likeliest = np.full(size, overall.argmax())
    likeliest[lasts // classes] = lasts % classes
    asked = tokens * classes + labels
    places = pairs.searchsorted(asked).clip(max=len(pairs) - 1)
    times = np.where(pairs[places] == asked, counts[places], 0)
    chances = (times + overall[labels]) / (np.bincount(seen, minlength=size)[tokens] + 1)
    return {
        "bigram_accuracy": float(np.mean(likeliest[tokens] == labels)),
        "bigram_perplexity": float(np.exp(-np.log(chances).mean())),
    }


def _pairs(column: Columns) -> tuple[NDArray[Any], NDArray[Any]]:
    x, y = column("x"), column("y")
    return x[y >= 0].astype(np.int64), y[y >= 0].astype(np.int64)
