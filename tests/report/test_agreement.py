"""Where the report compares two back ends' weights."""

import numpy as np
import pytest
from safetensors.numpy import save_file

from fedreg.report.comparison import report_of
from fedreg.report.formats import as_csv, as_text
from tests.records import record


@pytest.mark.parametrize(
    ("options", "fields", "in_text", "in_csv"),
    [
        ({"model": "mine"}, {"smooth": True}, True, True),
        ({"model": "linear"}, {}, True, True),  # As release 1 saved it.
        ({"model": "mlp"}, {"smooth": False}, False, True),
        ({"model": "mlp", "dropout": 0.5}, {"smooth": False}, False, False),
    ],
)
def test_only_a_smooth_model_gets_a_note_and_dropout_is_never_compared(
    options, fields, in_text, in_csv
):
    runs = []
    for backend, weight in (("jax", 1.0), ("tf", 1.375)):
        save_file({"w": np.float32([0, weight])}, backend)
        run = record(backend=backend, weights=backend, home=".", **fields)
        runs.append(run | {"options": run["options"] | options})
    summaries = report_of(runs)
    assert ("on tf differ from those on jax by at most 3.8e-01" in as_text(summaries)) == in_text
    assert (",0.375," in as_csv(summaries)) == in_csv
