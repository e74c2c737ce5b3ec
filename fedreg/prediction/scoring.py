"""Scoring new rows: each with its client's scale and its client's model, where those differ."""

import functools
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedreg.data import cache
from fedreg.data.encoding import Scaling
from fedreg.data.new_rows.reading import read_rows
from fedreg.data.new_rows.rows import Rows
from fedreg.data.scaling import Scale
from fedreg.errors import InputError
from fedreg.notes import warning
from fedreg.prediction.saved_model import SavedModel
from fedreg.printing import some
from fedreg.protocol import Tensors
from fedreg.results.files import PERSONAL, WEIGHTS
from fedreg.simulation.inference import WIDEST, Inference, scoring_width
from fedreg.simulation.storage import personal_file

FEW_ROWS = 8
"""So many texts or large images are scored at once."""
FAR = 4
"""A value gets a warning if it is so many times the training rows' range outside that range."""


class Scored(NamedTuple):
    """Some rows, with the model's `predictions` for them. Those of a skipped row are NaN."""

    rows: Rows
    predictions: NDArray[Any]


class RowScorer:
    """Predicts with one run's model."""

    def __init__(self, saved: SavedModel) -> None:
        self._saved, self._inputs, self._id, ctx = saved, saved.inputs, saved.id, saved.ctx
        pads = saved.description["padding"] and ctx.model.allows_padding(ctx.kinds)
        uncompiled = saved.backend.uncompiled  # It isn't worth compiling for one use.
        self._inference = Inference(
            ctx,
            saved.blame,
            lambda _, call, __: uncompiled(call),
            pads,
            scoring_width(ctx.data, FEW_ROWS),
        )

    def score(self, given: Any, client: str | int | None, options: Mapping[str, Any]) -> Scored:
        """Read some rows, and predict. The arguments are those of `TrainedModel.predict`."""
        if self._inputs["kind"] == "generation":
            raise InputError(
                f"The run {self._id} is a generator, which predicts nothing. Draw samples."
            )
        if self._saved.ctx.data.has_token_labels:
            raise InputError(
                f"The run {self._id} predicts a label for each token, and fedreg predict gives "
                "only one for a row."
            )
        rows = read_rows(given, self._inputs, options)
        rows.notes[:0] = self._saved.notes
        if client is not None:
            rows.clients = np.repeat(str(client), len(rows))
        classes = self._saved.ctx.data.classes
        shape, dtype = self._inputs["arrays"].get("y", ((), "float32"))
        columns = {**rows.columns, "y": np.zeros((len(rows), *shape), dtype)}
        predictions = np.full((len(rows), classes) if classes else len(rows), np.nan)
        is_scored = ~rows.skipped
        groups = list(self._groups(rows, np.flatnonzero(is_scored), client is not None))
        most = min(WIDEST, max((len(places) for _, places in groups), default=1))
        # After a partition, the ids that the data has are not those of the clients that trained.
        is_foreign = client is None and self._inputs["clients"] == "replaced"
        for id, places in groups:
            self._scale(rows, id, places, is_foreign)
            weights = self._weights(rows, None if is_foreign else id)
            predictions[places] = self._inference.predictions(weights, columns, places, most)
        if (odd := is_scored & ~np.isfinite(predictions).reshape(len(rows), -1).all(1)).any():
            raise InputError(
                f"{rows.origin}: the model's output for row {odd.argmax() + 1:,} is not finite. "
                "Are its values far larger than those of training?"
            )
        if skipped := rows.skipped.sum():
            why = "an item that training lacked" if "item" in columns else "a missing value"
            rows.notes.append(warning(f"{skipped:,} row(s) with {why} have no prediction."))
        self._note_far_rows(rows)
        return Scored(rows, predictions)

    def _note_far_rows(self, rows: Rows) -> None:
        if span := self._inputs["range"]:
            x, margin = rows.columns["x"].reshape(len(rows), -1), FAR * (span[1] - span[0])
            is_far = ((x < span[0] - margin) | (x > span[1] + margin)).any(axis=1) & ~rows.skipped
            if is_far.any():
                rows.notes.append(
                    warning(
                        f"{is_far.sum():,} row(s), such as row {is_far.argmax() + 1:,}, have "
                        "a value far outside those of training. Are they in the same units?"
                    )
                )

    def _groups(
        self, rows: Rows, places: NDArray[Any], is_chosen: bool
    ) -> Iterator[tuple[str | None, NDArray[Any]]]:
        """Yield the rows by client, if the client makes a difference."""
        scaling = self._scaling
        matters = bool(
            self._personal[1] or (scaling and (scaling["clients"] or "rescales" in scaling))
        )
        if is_chosen and not matters:
            rows.notes.append("All clients share one model, so the client makes no difference.")
        if rows.clients is not None and matters:
            ids, owners = np.unique(rows.clients[places], return_inverse=True)
            pieces = np.split(
                places[np.argsort(owners, kind="stable")], np.bincount(owners).cumsum()
            )
            yield from zip([id or None for id in ids.tolist()], pieces, strict=False)
        elif len(places):
            yield None, places

    def _scale(self, rows: Rows, id: str | None, places: NDArray[Any], is_foreign: bool) -> None:
        if not (scaling := self._scaling):
            return
        known, default, x = scaling["clients"], scaling["default"], rows.columns["x"]
        if "rescales" in scaling:
            if scaling["rescales"] and len(places) < 2:
                raise InputError(
                    f"{rows.origin} has one row of a client, but with this model a client "
                    "is scaled by its own rows. Give all of them."
                )
            rows.notes.append(
                "The clients' scales are private, so each is scaled by the rows given."
            )
            Scale.of(x, places, scaling["places"], scaling["rescales"]).apply(x, places)
            return
        is_by_client = bool(known and next(iter(known.values()))["factor"])
        id = None if is_foreign and default else id  # Without a default, they scaled the test rows.
        if is_by_client and id not in known and (id is not None or not default):
            raise _no_such_client(rows, id, "scale", known)
        scale = known.get(id or "", default)
        assert scale is not None
        Scale.from_json(scale, scaling["places"]).apply(x, places)
        x.reshape(len(x), -1)[np.ix_(places, np.array(scaling["unseen"], int))] = 0

    def _weights(self, rows: Rows, id: str | None) -> Tensors:
        saved, (index, names) = self._saved, self._personal
        if names and id in index:
            own = personal_file.read_row(self._personal_file, names, index[id])
            return {**saved.weights, **saved.fitting(own)}
        needs_own = bool(saved.local) or not saved.description.get("has_global_model", True)
        if names and (id is not None or needs_own):
            raise _no_such_client(rows, id, "model", index)
        is_unsaved = saved.description["is_personal"] and not saved.has(PERSONAL)
        if needs_own or (is_unsaved and rows.clients is not None):
            raise InputError(
                f"The run {self._id} saved no client's own weights. Run it again with "
                "evaluation=personal and save_personal=true."
            )
        if names or is_unsaved:
            rows.notes.append(
                warning(
                    "for rows that name no training client, the global model is used, and not "
                    "the personal ones that the run was scored with."
                )
            )
        return saved.weights

    @functools.cached_property
    def _scaling(self) -> Scaling | None:
        """A private run's scales are known only to the user who trained it."""
        scaling = self._inputs["encoding"].get("scaling")
        if scaling and "rescales" in scaling:
            own = cache.recalled("scales", self._saved.checked(WEIGHTS).read_bytes())
            return json.loads(own) if own else scaling
        return scaling

    @functools.cached_property
    def _personal_file(self) -> Path:
        return self._saved.checked(PERSONAL)

    @functools.cached_property
    def _personal(self) -> tuple[dict[str, int], list[str]]:
        return (
            personal_file.index_of(self._personal_file) if self._saved.has(PERSONAL) else ({}, [])
        )


def _no_such_client(rows: Rows, id: str | None, what: str, known: Mapping[str, Any]) -> InputError:
    problem = "names no training client" if id is None else f"has the unknown client {id!r}"
    return InputError(
        f"{rows.origin} {problem}, but each client has its own {what}. Name one, in a column or "
        f"with --client: {some(list(known), most=12)}."
    )
