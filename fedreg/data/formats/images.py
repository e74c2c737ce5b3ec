"""A folder of images, as a table."""

from collections.abc import Sequence

import pyarrow as pa

from fedreg.data.shards import Shard
from fedreg.data.tables.table import Source, Table


def table_of_images(origin: str, files: Sequence[Shard]) -> Table:
    """Return a row for each file, with the client and the label that its folders give.

    The images stay on the disk until they are decoded.
    """
    columns = {"image": pa.chunked_array([pa.nulls(len(files), pa.large_binary())])}
    for name, values in (
        ("client", [f.client for f in files]),
        ("label", [f.label for f in files]),
    ):
        if values[0] is not None:
            columns[name] = pa.chunked_array([values])
    return Table.of(origin, columns, Source(lambda row: str(files[row].content), is_files=True))
