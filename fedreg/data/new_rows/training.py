"""One client's own file as training rows, in the encoding that a run has saved."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fedreg.data.new_rows.reading import read_rows
from fedreg.data.new_rows.rows import Inputs, as_trained
from fedreg.data.scaling import Scale
from fedreg.data.shards import TRAIN, whole_split
from fedreg.errors import InputError
from fedreg.printing import some
from fedreg.protocol import Tensors


def training_rows(
    path: Path, inputs: Inputs, options: Mapping[str, Any]
) -> tuple[Tensors, list[str]]:
    """Return the columns, scaled and with their labels, and notes on how they were read."""
    rows = read_rows(path, inputs, options)
    known = rows.known()
    if rows.is_one_split:
        raise InputError(f"{path} has several splits. Save the training rows apart, as x and y.")
    if len(known.get("labels", ())) != len(rows):
        label = inputs["encoding"].get("label") or "y"
        raise InputError(f"{path} must have a label for each row, under the name {label!r}.")
    is_used = ~rows.skipped & (known.get("splits", TRAIN) == TRAIN)
    if rows.clients is not None:  # A folder named test passes for a client.
        ids = np.unique(rows.clients).tolist()
        is_used &= np.isin(rows.clients, [id for id in ids if whole_split(id) in (None, TRAIN)])
        if len(ids) > 1 and inputs["clients"] == "own" and path.is_file():
            raise InputError(f"{path} has the rows of several clients: {some(ids)}. A node is one.")
    if not is_used.any():
        raise InputError(f"{path} has no row to train on.")
    columns = {name: each[is_used] for name, each in rows.columns.items()}
    labels = known["labels"][is_used]
    columns["y"] = as_trained(rows.origin, labels, inputs)
    columns["y"] = columns["y"].astype(inputs["arrays"]["y"][1])
    if scaling := inputs["encoding"].get("scaling"):
        x, everyone, places = columns["x"], np.arange(len(labels)), scaling["places"]
        if scaling["default"]:
            Scale.from_json(scaling["default"], places).apply(x, everyone)
        else:
            Scale.of(x, everyone, places, scaling["rescales"]).apply(x, everyone)
        x.reshape(len(x), -1)[:, np.array(scaling["unseen"], int)] = 0
    return columns, [*rows.notes, f"{len(labels):,} of the {len(rows):,} rows of {path} train."]
