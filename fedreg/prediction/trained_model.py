"""The `TrainedModel` that a user calls from Python."""

import re
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg.errors import InputError
from fedreg.notes import Note
from fedreg.prediction.generating import samples_of
from fedreg.prediction.saved_model import SavedModel
from fedreg.prediction.scoring import RowScorer


class TrainedModel:
    """A run's model after its last round. Get one from `Results.model`. It runs on the CPU.

    `rows` are raw, as the training data was: a path, a DataFrame, a dict of columns, a list of
    dicts, or an array. `client` is every row's client, in place of any that they name. `options`
    say how to read them, as `missing="mean"` does, and by default are the run's.
    """

    def __init__(self, saved: SavedModel) -> None:
        self._saved = saved
        self._scorer = RowScorer(self._saved)

    def __repr__(self) -> str:
        return f"<the model {self._saved.description['name']} of the run {self._saved.id}>"

    @property
    def classes(self) -> tuple[str | int, ...]:
        """The classes' own names, numbers or booleans, in the order of `predict_proba`."""
        names = self._saved.inputs["class_names"]
        if [each.lower() for each in names] == ["false", "true"]:
            return False, True
        is_numbered = all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", each) for each in names)
        return tuple(map(int, names) if is_numbered else names)

    @property
    def weights(self) -> dict[str, NDArray[Any]]:
        """The server's weights by name, with any frozen ones."""
        return dict(self._saved.stored)

    def predict(self, rows: Any, client: str | int | None = None, **options: Any) -> NDArray[Any]:
        """Return each row's class, or its number in the label's units.

        A row that is skipped, as under `missing="drop"`, gets None or NaN.
        """
        predictions = self._predictions(rows, client, options)
        if not self.classes:
            return predictions
        labels = np.array(self.classes)[predictions.argmax(1)]
        is_skipped = np.isnan(predictions[:, 0])
        return np.where(is_skipped, np.array(None), labels) if is_skipped.any() else labels

    def predict_proba(
        self, rows: Any, client: str | int | None = None, **options: Any
    ) -> NDArray[Any]:
        """Return each row's probability of each of the `classes`."""
        if not self.classes:
            raise InputError(f"The run {self._saved.id} has no classes, and so no probabilities.")
        return self._predictions(rows, client, options)

    def sample(self, count: int, seed: int = 0) -> NDArray[Any] | dict[str, NDArray[Any]]:
        """Return a generator's samples in the data's units: an array, or a table's columns."""
        return samples_of(self._saved, count, seed)

    def _predictions(
        self, rows: Any, client: str | int | None, options: Mapping[str, Any]
    ) -> NDArray[Any]:
        scored = self._scorer.score(rows, client, options)
        for note in map(Note.parse, dict.fromkeys(scored.rows.notes)):
            if note.severity == "warning":
                warnings.warn(note.text, stacklevel=3)
        return scored.predictions
