"""Parquet files."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet

from fedreg.data.checked_open import reading, require_size
from fedreg.data.tables.table import Table, require_distinct, table_of_columns


def read_parquet(path: Path) -> Table:
    """Read a Parquet file."""
    with reading(path, "a Parquet"):
        try:
            with pyarrow.parquet.ParquetFile(path) as file:
                about = file.metadata
                groups = map(about.row_group, range(about.num_row_groups))
                unpacked = sum(group.total_byte_size for group in groups)
                require_size(path, max(unpacked, 4 * about.num_rows * about.num_columns))
                stored = file.read()
            stored.validate(full=True)
        except pa.ArrowException as error:
            raise ValueError(error) from error
    require_distinct(str(path), stored.column_names)
    return table_of_columns(
        str(path), dict(zip(stored.column_names, stored.columns, strict=True)), 1
    )
