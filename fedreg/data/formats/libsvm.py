"""LIBSVM's sparse rows, such as `+1 3:0.5 7:1`."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from fedreg.data.checked_open import reading, require_size, text_in
from fedreg.data.tables.table import Table, table_of_columns
from fedreg.errors import InputError


def read_libsvm(
    paths: Sequence[Path],
    encoding: str | None,
    notes: list[str],
    known: Sequence[int] | None = None,
) -> list[Table]:
    """Read files together, since a feature may be absent from some of them.

    `known` is the `Table.sparse` of training. It settles which features there are.
    """
    read = [_sparse(path, encoding, notes) for path in paths]
    first = 0 if any((x.indices == 0).any() for x, _ in read) else 1
    width = max(x.shape[1] for x, _ in read)
    if known and (first < known[0] or width > known[1]):
        raise InputError(
            f"{paths[0]} has the features {first} to {width - 1}, but training had {known[0]} to "
            f"{known[1] - 1}."
        )
    first, width = known or (first, width)
    rows = sum(len(y) for _, y in read)
    require_size(f"{paths[0]}, as {width - first:,} features,", 4 * rows * width)
    tables = []
    for path, (x, y) in zip(paths, read, strict=True):
        x.resize(len(y), width)
        features = pa.FixedSizeListArray.from_arrays(x[:, first:].toarray().ravel(), width - first)
        columns = [pa.chunked_array([y]), pa.chunked_array([features])]
        tables.append(table_of_columns(str(path), ["label", "features"], columns, 1))
        tables[-1].sparse = [first, width]
    return tables


def _sparse(path: Path, encoding: str | None, notes: list[str]) -> Any:
    from sklearn.datasets import load_svmlight_file  # It takes a second to import.

    with reading(path, "a LIBSVM"):
        content = io.BytesIO(text_in(path, encoding, notes).replace("\r", "\n").encode())
        x, labels = load_svmlight_file(content, dtype=np.float32, zero_based=True, multilabel=True)
        for row, each in enumerate(labels, 1):
            if len(each) != 1:
                raise ValueError(
                    f"row {row} has {len(each)} labels. fedreg doesn't do multi-label tasks: keep "
                    "one label a row."
                )
        if not x.nnz:
            raise ValueError("no row has a feature such as 3:0.5.")
        return x, np.ravel(labels)
