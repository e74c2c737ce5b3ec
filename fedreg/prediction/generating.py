"""Drawing a generator's samples, and taking them back to the data's own form."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedreg.data.axes import as_stored
from fedreg.data.checked_open import require_size
from fedreg.data.encoding import EncodedColumn, width_of
from fedreg.data.scaling import Scale
from fedreg.errors import InputError
from fedreg.prediction.saved_model import SavedModel
from fedreg.protocol import AdversarialModel
from fedreg.simulation.scoring.samples import draw_samples, generate
from fedreg.simulation.setup.build import require_seed


def samples_of(saved: SavedModel, count: int, seed: int) -> NDArray[Any] | dict[str, NDArray[Any]]:
    """Return an array, or a table's columns."""
    ctx, encoding = saved.ctx, saved.inputs["encoding"]
    if not isinstance(ctx.model, AdversarialModel):
        raise InputError(f"The run {saved.id} has no generator. Give it rows, as with --data.")
    if isinstance(count, int):
        require_size(f"Drawing {count:,} samples", 8 * count * math.prod(ctx.data.input_shape))
    call = saved.backend.uncompiled(functools.partial(generate, ctx, saved.blame))
    x = draw_samples(call, ctx.model, saved.weights, count, require_seed(seed)).astype(np.float64)
    if (scaling := encoding.get("scaling")) and scaling["default"]:
        Scale.from_json(scaling["default"], scaling["places"]).undo(x)
    x = as_stored(x, encoding["axes"]) if "axes" in encoding else x
    if ctx.data.is_scaled:
        return np.asarray(np.round(255 * x.clip(0, 1)), np.uint8)
    if (columns := encoding.get("columns")) and "shape" not in columns[0]:
        return dict(_decoded(x, columns))
    return x.astype(np.float32)


def _decoded(x: NDArray[Any], columns: Sequence[EncodedColumn]) -> Iterator[tuple[str, Any]]:
    """A row's category is the one whose feature is the largest."""
    for column in columns:
        width = width_of(column)
        values, x = x[:, :width], x[:, width:]
        if "categories" in column:
            yield column["name"], np.array(column["categories"])[values.argmax(axis=1)]
        elif "buckets" in column:
            yield column["name"], values.argmax(axis=1)
        else:
            numbers = values + column["offsets"]
            yield column["name"], numbers[:, 0] if width == 1 else numbers
